"""Keeps one user's files of remote jobs on the head. A staging worker runs this as that user.

The user's folder has three parts. `contents` has each file that was uploaded, under its SHA-256.
`snapshots` has the folders that jobs are staged from, made of hard links to those files. `jobs` has
a folder for each job, which gets only what that job writes.
"""

import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct, msgpack

from rota.model.files.staged_paths import for_display, stays_inside
from rota.node.staging.incoming_files import PREFIX as DRAFT_PREFIX
from rota.node.staging.outgoing_files import is_job_file
from rota.node.staging.protocol import MAX_CONTENT_BYTES, Message, TransferFailed

SNAPSHOTS, JOBS, _CONTENTS = b"snapshots", b"jobs", b"contents"

_UNUSED_CONTENT_KEPT = 86400.0


class SnapshotFile(Struct, frozen=True, array_like=True):
    name: bytes
    digest: str
    is_executable: bool


class Part(Struct, frozen=True, array_like=True):
    digest: str  # of the whole file
    offset: int
    content: bytes
    is_last: bool


class JobFile(Struct, frozen=True):
    name: bytes
    size: int
    modified: int  # in nanoseconds
    is_executable: bool
    inode: int


class Upload(Message, frozen=True):
    parts: list[Part]


class MakeSnapshot(Message, frozen=True):
    files: list[SnapshotFile]
    folders: list[bytes]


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


Request = Upload | MakeSnapshot | MakeJobFolder | ListJobFiles | ReadJobFile | Prune


class Reply(Message, frozen=True, omit_defaults=True):
    snapshot: str | None = None
    missing: list[str] = []  # the digests that must be uploaded before there is a snapshot
    files: list[JobFile] = []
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
        case MakeSnapshot():
            return _make_snapshot(root, request)
        case MakeJobFolder():
            for inner in (b"", *request.inner_folders):
                os.makedirs(os.path.join(root, JOBS, request.name, inner), exist_ok=True)
        case Prune():
            _prune(root, request)
    return Reply()


def with_earlier_results(
    inputs: dict[bytes, bytes], folders: Iterable[bytes]
) -> dict[bytes, bytes]:
    """Adds what earlier jobs wrote to the paths of a task's inputs, as in a shared folder.

    If the job names inputs besides its snapshot, it gets only those of the earlier jobs' files.
    """
    named = tuple(name + b"/" for name in inputs if name != b".")
    results = {
        file.name: os.path.join(folder, file.name)
        for folder in filter(os.path.isdir, folders)
        for file in _job_files(folder)
        if (file.name + b"/").startswith(named or b"")
        and not is_job_file(os.path.basename(file.name))
    }

    def is_only_a_result(name: bytes) -> bool:
        is_above = any(each.startswith(name + b"/") for each in results)
        return is_above and not os.path.exists(inputs[name])

    return {name: path for name, path in inputs.items() if not is_only_a_result(name)} | results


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
    draft = path + b".part"
    with open(os.open(draft, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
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
            os.rename(draft, path)
        else:
            os.unlink(draft)


def _make_snapshot(root: bytes, request: MakeSnapshot) -> Reply:
    name = hashlib.sha256(msgpack.encode(request)).hexdigest()[:32]
    snapshot = os.path.join(root, SNAPSHOTS, name.encode())
    with suppress(FileNotFoundError):
        os.utime(snapshot)  # This keeps it from being pruned before its job exists.
        return Reply(snapshot=name)
    contents = {
        file.digest: os.path.join(root, _CONTENTS, file.digest.encode()) for file in request.files
    }
    if missing := [digest for digest, path in contents.items() if not os.path.exists(path)]:
        return Reply(missing=missing)

    draft = tempfile.mkdtemp(prefix=b"draft-", dir=os.path.dirname(snapshot))
    try:
        for folder in {*request.folders, *(os.path.dirname(file.name) for file in request.files)}:
            os.makedirs(os.path.join(draft, folder), exist_ok=True)
        for file in request.files:
            _add_file(contents[file.digest], os.path.join(draft, file.name), file.is_executable)
        _sync_folders(draft)
        if not os.path.exists(snapshot):  # Another request may have made it meanwhile.
            os.rename(draft, snapshot)
        _sync(os.path.dirname(snapshot))
    except OSError:
        if not os.path.exists(snapshot):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Reply(snapshot=name)


def _add_file(content: bytes, path: bytes, is_executable: bool) -> None:
    """Links share their permissions, and a file system allows only so many to one empty file."""
    if is_executable or not os.path.getsize(content):
        shutil.copyfile(content, path)
        os.chmod(path, 0o755 if is_executable else 0o644)
        if is_executable:
            _sync(path)
    else:
        os.link(content, path)


def _sync_folders(top: bytes) -> None:
    """A job that has been accepted must find all its files, even after a power cut."""
    for folder, _, _ in os.walk(top):
        _sync(folder)


def _sync(path: bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _job_files(top: bytes, below: bytes = b"") -> Iterator[JobFile]:
    for entry in os.scandir(os.path.join(top, below)):
        if entry.name.startswith(DRAFT_PREFIX):  # These files are still arriving.
            continue
        name = os.path.join(below, entry.name)
        if entry.is_dir(follow_symlinks=False):
            yield from _job_files(top, name)
        elif entry.is_file(follow_symlinks=False):
            found = entry.stat()
            is_executable = bool(found.st_mode & stat.S_IXUSR)
            yield JobFile(name, found.st_size, found.st_mtime_ns, is_executable, found.st_ino)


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
    for part in (SNAPSHOTS, JOBS):
        for entry in list(os.scandir(os.path.join(root, part))):
            with suppress(OSError):
                if entry.path in in_use or entry.stat().st_mtime >= request.before:
                    continue
                if part == JOBS:
                    os.rmdir(entry.path)
                else:  # No job must find half of it.
                    os.rename(entry.path, doomed := entry.path + b".removed")
                    shutil.rmtree(doomed)
    for entry in list(os.scandir(os.path.join(root, _CONTENTS))):
        with suppress(FileNotFoundError):
            found = entry.stat()
            if found.st_nlink == 1 and found.st_ctime < time.time() - _UNUSED_CONTENT_KEPT:
                os.unlink(entry.path)
