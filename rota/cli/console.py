"""Results go to stdout, and everything else to stderr."""

from __future__ import annotations

import json
import os
import sys

from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TextIO


def note(text: str) -> None:
    for line in text.split("\n"):
        print(f"rota: {printable(line)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_text(text: str) -> None:
    """Characters that the terminal's encoding lacks are escaped, and not an error."""
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def print_result(
    result: object, view: Callable[[Any], str], *, as_json: bool, if_none: str | None = None
) -> None:
    """`if_none` is told in place of the view of an empty result."""
    if as_json:
        print_json(result)
    elif result or if_none is None:
        print_text(view(result))
    else:
        note(if_none)


def writer(stream: TextIO) -> Callable[[bytes], None]:
    """Passes a job's bytes on unchanged, and at once."""

    def write(chunk: bytes) -> None:
        stream.buffer.write(chunk)
        stream.buffer.flush()

    return write


def discard_output() -> None:
    """After stdout has failed, so that the flush at exit does not fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
