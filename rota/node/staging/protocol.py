"""What a courier and a porter say to each other. Each parcel starts with its own SHA-256."""

import os
from hashlib import sha256
from typing import Any

from msgspec import Struct, msgpack

from rota.model.errors import RotaError
from rota.model.jobs.job import Cause

LARGEST = 4 << 20  # bytes of files in one parcel
_DIGEST = 32


class Failed(RotaError):
    """A transfer cannot go on."""


class Corrupt(Failed):
    def __init__(self) -> None:
        super().__init__("a parcel does not match its checksum")


class Entry(Struct, frozen=True, array_like=True):
    name: bytes
    mode: int
    size: int
    modified: int  # in nanoseconds


class Span(Struct, frozen=True, array_like=True):
    entry: Entry
    offset: int
    length: int


class Piece(Struct, frozen=True, array_like=True):
    name: bytes
    offset: int
    content: bytes


class _Message(Struct, frozen=True, tag=True):
    pass


class List(_Message, frozen=True):
    with_checkpoint: bool
    is_first_run: bool = False  # so files of the names that rota chose for it are another job's


class Fetch(_Message, frozen=True):
    spans: list[Span]
    key: bytes  # to encrypt secret files to


class Discard(_Message, frozen=True):
    """Remove the task's draft."""


class Put(_Message, frozen=True):
    pieces: list[Piece]


class Commit(_Message, frozen=True):
    entries: list[Entry]
    is_checkpoint: bool = False  # so they replace the last one


class Append(_Message, frozen=True):
    stream: str
    piece: Piece
    attempt: int = 0
    position: int = 0  # among all that the attempt has written to this stream


class Recall(_Message, frozen=True):
    """Read the parcel at this place in the task's kept outputs."""

    position: int


class Forget(_Message, frozen=True):
    """Remove them."""


class Outcome(_Message, frozen=True):
    """The last of the kept parcels: how the task would have ended."""

    exit_code: int
    cause: Cause | None


Request = List | Fetch | Discard | Put | Commit | Append | Recall | Forget


class Reply(_Message, frozen=True, omit_defaults=True):
    entries: tuple[Entry, ...] = ()
    pieces: tuple[Piece, ...] = ()
    kept: bytes = b""
    problem: str | None = None
    was_corrupt: bool = False


class Terms(Struct, frozen=True):
    """What a porter may touch. It comes from the store, and never from the job."""

    id: str
    folder: bytes
    inputs: dict[bytes, bytes]  # by name, a path
    logs: dict[str, bytes]
    umask: int = 0o077
    secret: tuple[bytes, ...] = ()
    key: bytes = b""  # the owner's private one, which the porter's own gateway adds
    kept: str = ""
    named_by_rota: tuple[bytes, ...] = ()  # the paths of its log, result and checkpoint
    log_folders: tuple[bytes, ...] = ()  # to be made
    is_superseded: bool = False  # a later attempt has started, whose outputs must stand
    names_outputs: bool = True  # if it does not, nobody has agreed that a file may be replaced


def wrap(message: _Message) -> bytes:
    body = msgpack.encode(message)
    return sha256(body).digest() + body


def unwrap(parcel: bytes, kind: Any) -> Any:
    body = memoryview(parcel)[_DIGEST:]
    if sha256(body).digest() != parcel[:_DIGEST]:
        raise Corrupt
    return msgpack.decode(body, type=kind)


def reply_in(parcel: bytes) -> Reply:
    reply: Reply = unwrap(parcel, Reply)
    if reply.problem is not None:
        raise Corrupt if reply.was_corrupt else Failed(reply.problem)
    return reply


def described(error: OSError) -> str:
    name = error.filename2 or error.filename
    if isinstance(name, str | bytes | os.PathLike):
        return f"{os.fsencode(name).decode(errors='replace')}: {error.strerror}"
    return str(error.strerror or error)
