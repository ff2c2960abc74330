"""Defines the messages between a staging client and worker. Each starts with its own SHA-256."""

import os
from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Struct, msgpack

from rota.model.errors import RotaError
from rota.model.jobs.job import Cause
from rota.model.jobs.kinds import RemoteFolder
from rota.model.units import Seconds

MAX_CONTENT_BYTES = 4 << 20  # the most bytes of file content in one message
STREAM_TIMEOUT: Seconds = 60.0  # A stream is closed if one message takes longer.
_DIGEST = 32


class TransferFailed(RotaError):
    """A transfer cannot go on."""


class Corrupt(TransferFailed):
    def __init__(self) -> None:
        super().__init__("a staging message does not match its checksum")


REQUEST_ERRORS = TransferFailed, OSError, DecodeError, RecursionError  # A worker survives these.


class Entry(Struct, frozen=True, array_like=True, omit_defaults=True):
    name: bytes
    mode: int
    size: int
    modified: int  # in nanoseconds
    inode: int = 0  # only for what a remote job has left on the head


class Span(Struct, frozen=True, array_like=True):
    entry: Entry
    offset: int
    length: int


class Piece(Struct, frozen=True, array_like=True):
    name: bytes
    offset: int
    content: bytes


class Message(Struct, frozen=True, tag=True):
    """Messages are stored with undelivered outputs, so their tags and fields must not change."""


class List(Message, frozen=True):
    with_checkpoint: bool
    is_first_run: bool = False  # If set, existing files with rota's names for it are another job's.
    is_rerun: bool = False


class Fetch(Message, frozen=True):
    spans: list[Span]
    key: bytes  # the public key to encrypt secret files to


class Discard(Message, frozen=True):
    """Removes the task's partly transferred files."""


class Put(Message, frozen=True):
    pieces: list[Piece]


class Commit(Message, frozen=True):
    entries: list[Entry]
    is_checkpoint: bool = False  # If set, the entries replace the last checkpoint.


class Append(Message, frozen=True):
    stream: str
    piece: Piece
    attempt: int = 0
    position: int = 0  # the offset in all that the attempt has written to this stream


class ReadUndelivered(Message, frozen=True, tag="Recall"):
    """Reads the message at this position in the task's undelivered outputs."""

    position: int


class RemoveUndelivered(Message, frozen=True, tag="Forget"):
    """Removes the task's undelivered outputs."""


class Outcome(Message, frozen=True):
    """Ends a file of undelivered outputs, and says how the task would have ended."""

    exit_code: int
    cause: Cause | None


Request = List | Fetch | Discard | Put | Commit | Append | ReadUndelivered | RemoveUndelivered


class Reply(Message, frozen=True, omit_defaults=True):
    entries: tuple[Entry, ...] = ()
    pieces: tuple[Piece, ...] = ()
    kept: bytes = b""
    problem: str | None = None
    was_corrupt: bool = False


class StreamOrder(Struct, frozen=True):
    """Tells a worker to serve one direct stream. The key and the certificate are in PEM format."""

    address: str
    is_for_outputs: bool
    private_key: str
    certificate: str
    password: bytes


class StreamAccess(Struct, frozen=True):
    """Tells a job where its stream is, how to recognise the worker, and how to identify itself."""

    address: str
    port: int
    certificate: str
    password: bytes


class AllowedPaths(Struct, frozen=True):
    """Lists what a staging worker may touch. It comes from the store, and never from the job."""

    id: str
    folder: bytes
    inputs: dict[bytes, bytes]  # the path of each input, by name
    logs: dict[str, bytes]
    umask: int = 0o077
    secret: tuple[bytes, ...] = ()
    key: bytes = b""  # the owner's private key, which the worker's own gateway adds
    kept: str = ""
    named_by_rota: tuple[bytes, ...] = ()  # the paths of its log, result and checkpoint
    log_folders: tuple[bytes, ...] = ()  # These are created if they are missing.
    is_superseded: bool = False  # If set, a later attempt has started, whose outputs must stay.
    names_outputs: bool = True  # If not set, the user has not agreed to replace any file.
    stream: StreamOrder | None = None  # If set, the requests come on a stream.
    is_remote_folder: bool = False  # If set, the request is one of `remote_folders`.
    draft: str = ""  # names the folder for arriving files, if several hosts of the task send some
    remote: RemoteFolder | None = None  # If set, the inputs come from there.


def wrap(message: Message) -> bytes:
    body = msgpack.encode(message)
    return sha256(body).digest() + body


def unwrap(encoded: bytes, kind: Any) -> Any:
    body = memoryview(encoded)[_DIGEST:]
    if sha256(body).digest() != encoded[:_DIGEST]:
        raise Corrupt
    return msgpack.decode(body, type=kind)


def unwrap_reply(encoded: bytes) -> Reply:
    reply: Reply = unwrap(encoded, Reply)
    if reply.problem is not None:
        raise Corrupt if reply.was_corrupt else TransferFailed(reply.problem)
    return reply


def describe_error(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    name = error.filename2 or error.filename
    if isinstance(name, str | bytes | os.PathLike):
        return f"{os.fsencode(name).decode(errors='replace')}: {error.strerror}"
    return str(error.strerror)
