"""Keeps one user's files of remote jobs on the head. A staging worker runs this as that user.

The user's folder has three parts. `contents` has each file that was uploaded, under its SHA-256.
`snapshots` has a list of names and digests for each folder that was sent. `jobs` has a folder for
each job, which gets only what that job writes.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct, msgpack

from rota.model import size_limits
from rota.model.files.staged_paths import for_display, stays_inside
from rota.node.staging.incoming_files import PREFIX as DRAFT_PREFIX
from rota.node.staging.protocol import MAX_CONTENT_BYTES, Entry, Message, TransferFailed
from rota.protocol.cluster_folder import replace_durably, sync

SNAPSHOTS, JOBS, _CONTENTS = b"snapshots", b"jobs", b"contents"

_UNUSED_CONTENT_KEPT = 86400.0
_DRAFT = b".part"


class SnapshotFile(Struct, frozen=True, array_like=True):
    digest: str
    mode: int
    modified: int  # in nanoseconds


class Snapshot(Message, frozen=True):
    """Asks for a snapshot. It is stored as it is, so its fields must not change."""

    files: dict[bytes, SnapshotFile]
    folders: list[bytes]


class Part(Struct, frozen=True, array_like=True):
    digest: str  # of the whole file
    offset: int
    content: bytes
    is_last: bool


class Upload(Message, frozen=True):
    parts: list[Part]


class MakeJobFolder(Message, frozen=True):
    name: bytes
    inner_folders: list[bytes]


class ListJobFiles(Message, frozen=True):
    folder: bytes


class ReadJobFile(Message, frozen=True):
    folder: bytes
    name: bytes
    inode: int
    offset: int


class Prune(Message, frozen=True):
    in_use: list[bytes]  # the paths of snapshots and of jobs' folders
    before: float


Request = Upload | Snapshot | MakeJobFolder | ListJobFiles | ReadJobFile | Prune


class Reply(Message, frozen=True, omit_defaults=True):
    snapshot: str | None = None
    missing: list[str] = []  # the digests that must be uploaded before there is a snapshot
    files: list[Entry] = []
    content: bytes = b""
    problem: str | None = None


def handle(root: bytes, request: Request) -> Reply:
    match request:
        case ListJobFiles():
            return Reply(files=sorted(_job_files(request.folder), key=lambda file: file.name))
        case ReadJobFile():
            return Reply(content=_read(request))
    _prepare(root)
    match request:
        case Upload():
            for part in request.parts:
                _add_part(os.path.join(root, _CONTENTS, part.digest.encode()), part)
        case Snapshot():
            return _make_snapshot(root, request)
        case MakeJobFolder():
            for inner in (b"", *request.inner_folders):
                os.makedirs(os.path.join(root, JOBS, request.name, inner), exist_ok=True)
            sync(os.path.join(root, JOBS))
        case Prune():
            _prune(root, request)
    return Reply()


def read_snapshot(path: bytes) -> Snapshot:
    if not os.path.exists(path):
        raise TransferFailed("the folder that was sent with it has been pruned; submit it again")
    return _read_snapshot(path)


@lru_cache(maxsize=4)  # A snapshot is named after its content, so it never changes.
def _read_snapshot(path: bytes) -> Snapshot:
    with open(path, "rb") as file:
        return msgpack.decode(file.read(), type=Snapshot)


def content_path(snapshot: bytes, digest: str) -> bytes:
    return os.path.join(os.path.dirname(os.path.dirname(snapshot)), _CONTENTS, digest.encode())


def walk(top: bytes, below: bytes = b"") -> Iterator[tuple[bytes, os.stat_result]]:
    """Yields the plain files and the folders that a job has left, but none that still arrive."""
    for entry in os.scandir(os.path.join(top, below)):
        with suppress(FileNotFoundError):  # Another task of the job may have moved it aside.
            name, status = os.path.join(below, entry.name), entry.stat(follow_symlinks=False)
            if stat.S_ISREG(status.st_mode):
                yield name, status
            elif stat.S_ISDIR(status.st_mode) and not entry.name.startswith(DRAFT_PREFIX):
                yield name, status
                yield from walk(top, name)


def _prepare(root: bytes) -> None:
    """The folder above may be one that all users can write to, so the owner is checked."""
    try:
        os.makedirs(root, 0o700, exist_ok=True)
    except OSError as error:
        problem = f"cannot make {for_display(root)} for your jobs' files: {error.strerror}"
        raise TransferFailed(f"{problem}; the site can set web.remote_folder") from None
    if os.lstat(root).st_uid != os.getuid():
        raise TransferFailed(f"{for_display(root)} belongs to another user")
    for part in (SNAPSHOTS, JOBS, _CONTENTS):
        os.makedirs(os.path.join(root, part), 0o700, exist_ok=True)


def _add_part(path: bytes, part: Part) -> None:
    """A part may come twice, and two clients may be sending the same file."""
    if os.path.exists(path):
        return
    with open(os.open(path + _DRAFT, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        if part.offset > os.fstat(file.fileno()).st_size:
            return  # The snapshot will name the file as missing.
        file.seek(part.offset)
        file.write(part.content)
        if not part.is_last:
            return
        file.truncate()
        file.seek(0)
        is_whole = hashlib.file_digest(file, "sha256").hexdigest() == part.digest
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        if is_whole:
            os.rename(path + _DRAFT, path)
        else:
            os.unlink(path + _DRAFT)


def _make_snapshot(root: bytes, snapshot: Snapshot) -> Reply:
    """It touches all that the snapshot needs, so that none is pruned before its job exists."""
    encoded = msgpack.encode(snapshot)
    name = hashlib.sha256(encoded).hexdigest()[:32]
    path = os.path.join(root, SNAPSHOTS, name.encode())
    missing, size = dict[str, None](), 0
    for file in snapshot.files.values():
        try:
            os.utime(content := content_path(path, file.digest))
            size += os.path.getsize(content)
        except FileNotFoundError:
            missing[file.digest] = None
    if size > size_limits.REMOTE_FOLDER.maximum:
        raise TransferFailed(size_limits.REMOTE_FOLDER.error_message("the job's folder"))
    if missing:
        return Reply(missing=list(missing))

    try:
        os.utime(path)
    except FileNotFoundError:  # A job that is accepted must find its files even after a power cut.
        sync(os.path.join(root, _CONTENTS))
        with open(b"%s.%d%s" % (path, os.getpid(), _DRAFT), "wb") as draft:
            draft.write(encoded)
        replace_durably(os.fsdecode(draft.name), os.fsdecode(path))
    return Reply(snapshot=name)


def entry_of(name: bytes, status: os.stat_result) -> Entry:
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    return Entry(name, status.st_mode, size, status.st_mtime_ns, status.st_ino)


def _job_files(folder: bytes) -> Iterator[Entry]:
    for name, status in walk(folder):
        if stat.S_ISREG(status.st_mode):
            yield entry_of(name, status)


def _read(request: ReadJobFile) -> bytes:
    if not stays_inside(request.name):
        raise TransferFailed(f"the name {for_display(request.name)} leads out of the job's folder")
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    with open(os.open(os.path.join(request.folder, request.name), flags), "rb") as file:
        if os.fstat(file.fileno()).st_ino != request.inode:
            raise TransferFailed(f"{for_display(request.name)} has just been replaced; try again")
        return os.pread(file.fileno(), MAX_CONTENT_BYTES, request.offset)


def _prune(root: bytes, request: Prune) -> None:
    """Removes only what can be sent again. A job's folder goes only if it is empty."""
    in_use = set(request.in_use)
    for part, remove in ((SNAPSHOTS, os.unlink), (JOBS, os.rmdir)):
        for path in _older(os.path.join(root, part), request.before):
            with suppress(OSError):
                if path not in in_use:
                    remove(path)

    for entry in os.scandir(os.path.join(root, SNAPSHOTS)):
        if not entry.name.endswith(_DRAFT):
            files = read_snapshot(entry.path).files.values()
            in_use.update(content_path(entry.path, file.digest) for file in files)
    for path in _older(os.path.join(root, _CONTENTS), time.time() - _UNUSED_CONTENT_KEPT):
        if path not in in_use:
            os.unlink(path)


def _older(folder: bytes, moment: float) -> Iterator[bytes]:
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            if os.stat(path := os.path.join(folder, name)).st_mtime < moment:
                yield path
