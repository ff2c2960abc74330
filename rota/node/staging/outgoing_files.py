"""Files to be sent. Links are followed, so only plain files and folders ever arrive."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping

from rota.model.files.staged_paths import shown, stays_inside
from rota.node.staging.incoming_files import PREFIX
from rota.node.staging.protocol import LARGEST, Entry, Failed, Piece, Span, described

_OF_JOBS = re.compile(rb"(rota-[\d.]+\.out|rota-checkpoint-[\d.]+)(\.~\d+~)?")
_COST_OF_A_FILE = 4096  # so that a parcel has at most a thousand


class Unreadable(Failed):
    def __init__(self, name: bytes, why: str) -> None:
        super().__init__(why)
        self.name = name


def _refuse(error: Unreadable) -> None:
    raise error


def is_rotas(name: bytes) -> bool:
    """Other jobs may be writing these, so they are sent only if they are named."""
    return name.startswith(PREFIX) or _OF_JOBS.fullmatch(name) is not None


class Source:
    def __init__(
        self, roots: Mapping[bytes, bytes], on_error: Callable[[Unreadable], None] = _refuse
    ) -> None:
        """By name, the path of a file or folder."""
        self._roots, self._on_error = roots, on_error

    def entries(self) -> list[Entry]:
        """Folders come before what they hold."""
        found: dict[bytes, Entry] = {}
        for name in sorted(self._roots, key=lambda name: (name != b".", len(name))):
            status = os.stat(path := self._roots[name])
            if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
                raise Failed(f"{shown(path)} is neither a plain file nor a folder")
            found |= {entry.name: entry for entry in self._walk(name, path, frozenset())}
        found.pop(b".", None)
        return sorted(found.values(), key=lambda entry: entry.name)

    def _walk(self, name: bytes, path: bytes, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
        """It passes over sockets, devices, broken links and links that lead round in a circle."""
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
                yield Entry(name, status.st_mode, status.st_size, status.st_mtime_ns)
            elif (
                stat.S_ISDIR(status.st_mode)
                and (place := (status.st_dev, status.st_ino)) not in above
            ):
                children = [each for each in os.listdir(path) if not is_rotas(each)]
                yield Entry(name, status.st_mode, 0, status.st_mtime_ns)
                for child in children:
                    inner = os.path.normpath(os.path.join(name, child))
                    yield from self._walk(inner, os.path.join(path, child), above | {place})
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP):
                self._on_error(Unreadable(name, described(error)))

    def read(self, span: Span) -> Piece:
        entry, name = span.entry, span.entry.name
        try:
            with open(os.open(self._path(name), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                content = os.pread(file.fileno(), min(span.length, LARGEST), span.offset)
                status = os.fstat(file.fileno())
        except OSError as error:
            raise Unreadable(name, f"{shown(name)}: {error.strerror}") from None
        if (status.st_size, status.st_mtime_ns) != (entry.size, entry.modified):
            raise Unreadable(name, f"{shown(name)} changed while it was being sent")
        if len(content) != span.length:
            raise Unreadable(name, f"{shown(name)} is shorter than its size says")
        return Piece(name, span.offset, content)

    def _path(self, name: bytes) -> bytes:
        """Below the innermost root that has the name."""
        root, rest = name, b""
        while stays_inside(name) and root not in self._roots and root != b".":
            root, rest = os.path.dirname(root) or b".", b"/" + os.path.basename(root) + rest
        if root not in self._roots:
            raise Failed(f"{shown(name)} is not among the job's files")
        return self._roots[root] + rest


def loads(entries: Iterable[Entry]) -> Iterator[list[Span]]:
    """The files' contents, cut and gathered so that each list fills one parcel."""
    load: list[Span] = []
    weight = 0
    for entry in entries:
        for offset in range(0, entry.size or 1, LARGEST) if stat.S_ISREG(entry.mode) else ():
            length = min(LARGEST, entry.size - offset)
            if load and weight + length > LARGEST:
                yield load
                load, weight = [], 0
            load.append(Span(entry, offset, length))
            weight += length + _COST_OF_A_FILE
    if load:
        yield load
