"""Lists and reads the inputs of a remote job's task, so that it finds what a shared folder has.

Those are its snapshot, what the jobs that it waits for have written, and on a rerun what it has
written itself. A staging worker on the head runs this as the job's owner.
"""

import glob
import os
import re
import stat
from collections.abc import Iterator

from rota.model.files.output_names import FILES_OF_RUNNING_JOBS
from rota.model.files.staged_paths import for_display, stays_inside
from rota.model.jobs.kinds import EarlierJob, RemoteFolder
from rota.node.staging import remote_folders
from rota.node.staging.outgoing_files import FileSource, Unreadable
from rota.node.staging.protocol import (
    MAX_CONTENT_BYTES,
    AllowedPaths,
    Entry,
    Piece,
    Span,
    TransferFailed,
)
from rota.node.staging.remote_folders import entry_of

# rota's own files, and the earlier versions of files that were written again
_NOT_PASSED_ON = re.compile(
    rf"(^|/)({FILES_OF_RUNNING_JOBS}|rota-[\d.]+\.result|[^/]*\.~\d+~)(/|$)".encode()
)
_FOLDER = stat.S_IFDIR | 0o755


class RemoteInputs:
    def __init__(
        self, allowed: AllowedPaths, remote: RemoteFolder, checkpoint: dict[bytes, bytes]
    ) -> None:
        """`checkpoint` has the path of the task's checkpoint by its name, if that is wanted."""
        self._allowed, self._remote, self._checkpoint = allowed, remote, checkpoint
        self._snapshot = remote_folders.read_snapshot(remote.snapshot)

    def entries(self, *, is_rerun: bool) -> list[Entry]:
        found = {name: Entry(name, _FOLDER, 0, 0) for name in self._snapshot.folders}
        for name, file in self._snapshot.files.items():
            size = os.path.getsize(self._content(name))
            found[name] = Entry(name, stat.S_IFREG | file.mode, size, file.modified)

        # A job that names inputs which it has not sent gets only those of the other jobs' files.
        wanted = tuple(name + b"/" for name in self._named() if not _has(found, name))
        results = [
            (job, *file) for job in self._remote.earlier_jobs for file in _results(job.results)
        ]
        for job, name, status in sorted(results, key=lambda result: result[2].st_ctime_ns):
            is_wanted = not wanted or name in found or (name + b"/").startswith(wanted)
            if is_wanted and not self._was_edited_since(job, name, status):
                found[name] = entry_of(name, status)
        if is_rerun:
            found |= {
                name: entry_of(name, status) for name, status in _results(self._allowed.folder)
            }
        found |= {entry.name: entry for entry in FileSource(self._checkpoint).entries()}

        if missing := [name for name in self._named() if not _has(found, name)]:
            problem = "was not sent with the job, nor written by one that it waits for"
            raise TransferFailed(f"{for_display(missing[0])} {problem}")
        return sorted(found.values(), key=lambda entry: entry.name)

    def read(self, span: Span) -> Piece:
        entry, name = span.entry, span.entry.name
        if name.partition(b"/")[0] in self._checkpoint:
            return FileSource(self._checkpoint).read(span)
        for path in self._candidates(entry):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                # Another task may be adding to its log, so only the inode must be as it was.
                if entry.inode in (0, os.fstat(file.fileno()).st_ino):
                    length = min(span.length, MAX_CONTENT_BYTES)
                    content = os.pread(file.fileno(), length, span.offset)
                    if len(content) == span.length:
                        return Piece(name, span.offset, content)
        raise Unreadable(name, f"{for_display(name)} changed while it was being sent")

    def _candidates(self, entry: Entry) -> Iterator[bytes]:
        """A result that has been written again since it was listed has a backup's name."""
        if not entry.inode and entry.name in self._snapshot.files:
            yield self._content(entry.name)
        elif entry.inode and stays_inside(entry.name):
            folders = self._allowed.folder, *(job.results for job in self._remote.earlier_jobs)
            paths = [os.path.join(folder, entry.name) for folder in folders]
            yield from filter(os.path.isfile, paths)
            for path in paths:
                yield from glob.glob(glob.escape(path) + b".~*~")

    def _named(self) -> list[bytes]:
        return [name for name in self._allowed.inputs if name != b"."]

    def _content(self, name: bytes) -> bytes:
        return remote_folders.content_path(self._remote.snapshot, self._snapshot.files[name].digest)

    def _was_edited_since(self, job: EarlierJob, name: bytes, result: os.stat_result) -> bool:
        """Whether the user changed their own file after an earlier job's had arrived."""
        sent = self._snapshot.files.get(name)
        was_there = result.st_ctime < self._remote.submitted_at
        if sent is None or not was_there or sent.modified <= result.st_ctime_ns:
            return False
        if not os.path.exists(job.snapshot):  # It has been pruned.
            return True
        before = remote_folders.read_snapshot(job.snapshot).files.get(name)
        return before is None or before.digest != sent.digest  # A new checkout is no edit.


def _results(folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    for name, status in remote_folders.walk(folder) if os.path.isdir(folder) else ():
        if not _NOT_PASSED_ON.search(name):
            yield name, status


def _has(entries: dict[bytes, Entry], name: bytes) -> bool:
    return name in entries or any(each.startswith(name + b"/") for each in entries)
