"""Prints a command's results on stdout, and its notes and errors on stderr."""

from __future__ import annotations

import json
import os
import sys

from rota.model.terminal_text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TextIO


def note(*messages: str) -> None:
    for message in messages:
        for line in message.split("\n"):
            print(f"rota: {printable(line)}", file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_text(text: str) -> None:
    """Escapes the characters that the terminal's encoding lacks, instead of failing."""
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def print_result(
    result: object, view: Callable[[Any], str], *, as_json: bool, if_none: str | None = None
) -> None:
    """Prints JSON or the text of `view`. For an empty result, the note `if_none` is shown."""
    if as_json:
        print_json(result)
    elif result or if_none is None:
        print_text(view(result))
    else:
        note(if_none)


def writer(stream: TextIO) -> Callable[[bytes], None]:
    """Returns a function that writes a job's bytes to the stream unchanged and unbuffered."""

    def write(chunk: bytes) -> None:
        stream.buffer.write(chunk)
        stream.buffer.flush()

    return write


def discard_output() -> None:
    """Points a failed stdout at /dev/null, so that the flush at exit does not fail too."""
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())
