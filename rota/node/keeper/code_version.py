"""Fingerprints the keeper's source code, so that a process can tell that rota was upgraded."""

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
    """Returns the fingerprint of the code that a keeper would run if it were started now."""
    installation = os.fsencode(f"{sys.prefix} {sys.version} {_PACKAGE.resolve()}")
    fingerprint = blake2b(installation, digest_size=8)
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        with suppress(OSError):  # An upgrade may be under way.
            found = path.stat()
            fingerprint.update(b"%d %d " % (found.st_size, found.st_mtime_ns))
    return fingerprint.hexdigest()


RUNNING = installed()
