"""The messages between a keeper and a shepherd: a length, then a value in `marshal` format.

`marshal` is built into the interpreter, so a shepherd needs no import for it. Both ends are
rota's own processes.
"""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NotRequired, TypedDict

    class Setting(TypedDict):
        """What the tasks of one launch have in common."""

        command: list[bytes]
        cwd: bytes
        environment: dict[bytes, bytes]
        umask: int

    class Output(TypedDict):
        path: str
        truncate: bool

    class Run(TypedDict):
        order: bytes  # kept for a later keeper; it means nothing to the shepherd
        setting: bytes | None  # a marshalled Setting; None if it is the same as last time
        variables: dict[bytes, bytes]
        stdout: Output
        stderr: Output | None
        time_limit: float | None
        kill_grace: float

    class Result(TypedDict):
        started_at: float
        ended_at: float
        exit_code: int | None
        signal: int | None
        reason: str | None
        detail: str
        user_cpu: float
        system_cpu: float
        max_rss: int

    class Status(TypedDict):
        """What a shepherd keeps on disk, for when it or its keeper dies."""

        shepherd: int
        boot: NotRequired[str]
        order: NotRequired[bytes]
        started_at: NotRequired[float]
        pid: NotRequired[int]
        since_boot: NotRequired[tuple[float, float]]  # the task's pid was born between these
        result: NotRequired[Result]


_FORMAT = 4  # fixed, so that a keeper under a newer Python can adopt older shepherds


def dump(value: Any) -> bytes:
    return marshal.dumps(value, _FORMAT)


def pack(value: object) -> bytes:
    body = dump(value)
    return len(body).to_bytes(4, "big") + body


def unpack(buffer: bytearray) -> list[Any]:
    """Take the whole messages off the front of a buffer."""
    return [marshal.loads(body) for body in take_frames(buffer)]


def first(content: bytes) -> Any:
    """The message that a file starts with, or None. What follows it is left over from before."""
    size = int.from_bytes(content[:4], "big")
    return marshal.loads(content[4 : 4 + size]) if 0 < size <= len(content) - 4 else None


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
