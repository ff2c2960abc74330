"""Encodes the messages between a keeper and a shepherd as a length and a `marshal` value.

`marshal` is built into the interpreter, so it costs a shepherd nothing to import. Both ends are
rota's own processes, but an upgrade can leave them of different releases. A shepherd runs a task
only for a keeper of its own `VERSION`. A keeper adopts the shepherds of any version up to its own.
"""

from __future__ import annotations

import errno
import marshal
import os
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 2  # A message or status without a version is of version 1.
STATUS_FILE_SIZE = 8192  # It is allocated up front, so that updates succeed on a full disk.

# A starter ignores the signals that are meant for its task, so its shepherd uses these two.
ENDING_SIGNAL, MIGRATE_SIGNAL = signal.SIGRTMIN + 1, signal.SIGRTMIN + 2
FAILURE_PIPE = 3  # A starter may write a reason code, a space and a message to this descriptor.

# This shell script appends the message in $0 to its stderr, on a line of its own.
LAST_LINE = """
[ -f /dev/stderr ] && [ -n "$(command -p tail -c 1 /dev/stderr)" ] && echo >&2
printf 'rota: %s\\n' "$0" >&2
"""
_MARSHAL_VERSION = 4  # It is fixed, so that a keeper on a newer Python can adopt old shepherds.


def dump(value: Any) -> bytes:
    return marshal.dumps(value, _MARSHAL_VERSION)


def pack(value: object) -> bytes:
    body = dump(value)
    return len(body).to_bytes(4, "big") + body


def unpack(buffer: bytearray) -> list[Any]:
    """Removes the complete messages from the front of a buffer, and returns them."""
    return [marshal.loads(body) for body in take_frames(buffer)]


def first(content: bytes) -> Any:
    """Returns the message at the start of a file, or None. Any bytes after it are stale."""
    size = int.from_bytes(content[:4], "big")
    return marshal.loads(content[4 : 4 + size]) if 0 < size <= len(content) - 4 else None


def write_whole(descriptor: int, content: bytes, position: int) -> int:
    """Returns the number of bytes written. A short write is raised as a full disk."""
    if os.pwrite(descriptor, content, position) < len(content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return len(content)


def take_frames(buffer: bytearray) -> list[bytes]:
    frames, position = [], 0
    while len(buffer) - position >= 4:
        end = position + 4 + int.from_bytes(buffer[position : position + 4], "big")
        if end > len(buffer):
            break
        frames.append(bytes(buffer[position + 4 : end]))
        position = end
    del buffer[:position]
    return frames
