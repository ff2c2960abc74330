"""Lists and reads the files to send. Links are followed, so only plain files and folders arrive."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping

from rota.model.files.output_names import FILES_OF_RUNNING_JOBS
from rota.model.files.staged_paths import for_display, stays_inside
from rota.node.staging import protocol
from rota.node.staging.protocol import MAX_CONTENT_BYTES, Entry, Piece, Span, TransferFailed

_JOB_FILE = re.compile(rf"({FILES_OF_RUNNING_JOBS})(\.~\d+~)?".encode())
_COST_OF_A_FILE = 4096  # This limits a message to about a thousand files.


class Unreadable(TransferFailed):
    def __init__(self, name: bytes, why: str) -> None:
        super().__init__(why)
        self.name = name


def _raise(error: Unreadable) -> None:
    raise error


def is_job_file(name: bytes) -> bool:
    """Other jobs may be writing these files, so they are sent only if they are named."""
    return _JOB_FILE.fullmatch(name) is not None


class FileSource:
    def __init__(
        self, roots: Mapping[bytes, bytes], on_error: Callable[[Unreadable], None] = _raise
    ) -> None:
        """`roots` has the path of each file or folder, by the name that it is sent under."""
        self._roots, self._on_error = roots, on_error

    def entries(self) -> list[Entry]:
        """Lists the files and folders, with each folder before its contents."""
        found: dict[bytes, Entry] = {}
        for name in sorted(self._roots, key=lambda name: (name != b".", len(name))):
            status = os.stat(path := self._roots[name])
            if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
                raise TransferFailed(f"{for_display(path)} is neither a plain file nor a folder")
            found |= {entry.name: entry for entry in self._walk(name, path, frozenset())}
        found.pop(b".", None)
        return sorted(found.values(), key=lambda entry: entry.name)

    def _walk(self, name: bytes, path: bytes, seen: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        """Skips sockets, devices, broken links and links that form a loop."""
        try:
            status = os.stat(path)
            inode = status.st_dev, status.st_ino
            if stat.S_ISREG(status.st_mode):
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
                yield Entry(name, status.st_mode, status.st_size, status.st_mtime_ns)
            elif stat.S_ISDIR(status.st_mode) and inode not in seen:
                children = [each for each in os.listdir(path) if not is_job_file(each)]
                yield Entry(name, status.st_mode, 0, status.st_mtime_ns)
                for child in children:
                    inner = os.path.normpath(os.path.join(name, child))
                    yield from self._walk(inner, os.path.join(path, child), seen | {inode})
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                self._on_error(Unreadable(name, protocol.describe_error(error)))

    def read(self, span: Span) -> Piece:
        entry, name = span.entry, span.entry.name
        try:
            with open(os.open(self._path(name), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                content = os.pread(file.fileno(), min(span.length, MAX_CONTENT_BYTES), span.offset)
                status = os.fstat(file.fileno())
        except OSError as error:
            raise Unreadable(name, f"{for_display(name)}: {error.strerror}") from None
        if (status.st_size, status.st_mtime_ns) != (entry.size, entry.modified):
            raise Unreadable(name, f"{for_display(name)} changed while it was being sent")
        if len(content) != span.length:
            raise Unreadable(name, f"{for_display(name)} is shorter than its size says")
        return Piece(name, span.offset, content)

    def _path(self, name: bytes) -> bytes:
        """Resolves a name below the innermost root that contains it."""
        root, rest = name, b""
        while stays_inside(name) and root not in self._roots and root != b".":
            root, rest = os.path.dirname(root) or b".", b"/" + os.path.basename(root) + rest
        if root not in self._roots:
            raise TransferFailed(f"{for_display(name)} is not among the job's files")
        return self._roots[root] + rest


def batches(entries: Iterable[Entry]) -> Iterator[list[Span]]:
    """Splits and groups the files' contents, so that each batch fills one staging message."""
    batch: list[Span] = []
    weight = 0
    for entry in (each for each in entries if stat.S_ISREG(each.mode)):
        for offset in range(0, entry.size or 1, MAX_CONTENT_BYTES):
            length = min(MAX_CONTENT_BYTES, entry.size - offset)
            if batch and weight + length > MAX_CONTENT_BYTES:
                yield batch
                batch, weight = [], 0
            batch.append(Span(entry, offset, length))
            weight += length + _COST_OF_A_FILE
    if batch:
        yield batch
