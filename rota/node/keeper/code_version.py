"""Telling whether two processes run the same code, and whether that is still what is installed."""

import os
import sys
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_SOURCES = (
    "__init__.py",
    "model/**/*.py",
    "policies/**/*.py",
    "protocol/*.py",
    "node/**/*.py",
    "dialects/*/hooks/*.py",
)


def installed() -> str:
    """A mark of what a keeper would be made of, if it were started now."""
    mark = blake2b(os.fsencode(f"{sys.prefix} {sys.version} {_PACKAGE.resolve()}"), digest_size=8)
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        with suppress(OSError):  # an upgrade may be under way
            found = path.stat()
            mark.update(b"%d %d " % (found.st_size, found.st_mtime_ns))
    return mark.hexdigest()


RUNNING = installed()
