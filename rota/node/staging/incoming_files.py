"""Collects arriving files in a hidden draft folder, and moves them out once all are complete."""

import errno
import filecmp
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress

from rota.model.files.staged_paths import for_display, stays_inside
from rota.node.shepherd.numbered_backup import move_aside
from rota.node.staging.protocol import Entry, Piece, TransferFailed

PREFIX = b".rota-draft-"
# Linux caches a large write in large blocks of memory. A virtual machine may have given those back
# to its host, and getting them again can take longer than the transfer.
_WRITE_BYTES = 32 << 10


class Draft:
    def __init__(self, folder: bytes, name: str) -> None:
        self._folder = folder
        self._path = os.path.join(folder, PREFIX + name.encode())
        self._files = os.path.join(self._path, b"files")

    def discard(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._path)

    def add_marker(self) -> bytes:
        """Returns a new path that exists until the draft is discarded or committed."""
        self._make_folder()
        marker = os.path.join(self._path, b"marker-" + os.urandom(8).hex().encode())
        os.mkdir(marker, 0o700)
        return marker

    def write(self, piece: Piece) -> None:
        path = self._draft_path(piece.name)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            if piece.offset > os.fstat(file.fileno()).st_size:
                name = for_display(piece.name)
                raise TransferFailed(f"the start of {name} was removed while it was arriving")
            file.seek(piece.offset)
            content = memoryview(piece.content)
            for start in range(0, len(content), _WRITE_BYTES):
                file.write(content[start : start + _WRITE_BYTES])

    def commit(
        self,
        entries: Sequence[Entry],
        *,
        sync: bool,
        replacing: bytes | None = None,
        keeps_old: bool = False,
    ) -> None:
        """Moves the files into place, merging folders. It can be repeated, even if interrupted.

        With `keeps_old`, a file that is there already is moved aside, and not replaced.
        """
        for entry in entries:
            self._finish(entry, sync)
            if replacing is None:
                self._check_target(entry)
        if replacing is not None and (not entries or os.path.exists(self._draft_path(replacing))):
            self._draft_path(replacing)
            with suppress(FileNotFoundError):
                os.rename(os.path.join(self._folder, replacing), os.path.join(self._path, b"old"))
        if os.path.isdir(self._files):
            merge(self._files, self._folder, keeps_old=keeps_old)
        self.discard()

    def _draft_path(self, name: bytes) -> bytes:
        """Makes room for a name in the draft. Only we write there, so no link leads out of it."""
        if not stays_inside(name) or b"\0" in name or name.startswith(PREFIX):
            raise TransferFailed(f"the name {for_display(name)} leads out of the job's folder")
        self._make_folder()
        path = os.path.join(self._files, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def _make_folder(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self._path, 0o700)
        if (found := os.lstat(self._path)).st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise TransferFailed(f"{for_display(self._path)} is in the way, and is not rota's")

    def _finish(self, entry: Entry, sync: bool) -> None:
        drafted = os.path.join(self._files, entry.name)
        is_there = stays_inside(entry.name) and os.path.exists(drafted)
        if not is_there and self._has_arrived(entry):
            return
        path = self._draft_path(entry.name)
        if stat.S_ISDIR(entry.mode):
            os.makedirs(path, exist_ok=True)
            os.chmod(path, entry.mode & 0o777 | 0o700 | os.stat(path).st_mode & stat.S_ISGID)
            return
        if not is_there or os.path.getsize(path) != entry.size:
            raise TransferFailed(f"{for_display(entry.name)} has not arrived whole")
        with open(path, "rb") as file:
            os.chmod(file.fileno(), entry.mode & 0o777 | 0o400)
            os.utime(file.fileno(), ns=(entry.modified, entry.modified))
            if sync:
                os.fsync(file.fileno())

    def _has_arrived(self, entry: Entry) -> bool:
        with suppress(OSError, ValueError):
            found = os.lstat(os.path.join(self._folder, entry.name))
            if stat.S_ISDIR(entry.mode):
                return stat.S_ISDIR(found.st_mode) and not os.path.exists(self._files)
            slack = 1000 if found.st_mtime_ns % 10**9 else 2 * 10**9  # Some round to seconds.
            return found.st_size == entry.size and abs(found.st_mtime_ns - entry.modified) < slack
        return False

    def _check_target(self, entry: Entry) -> None:
        """Runs before anything is moved, so that one obstacle does not leave half of the files."""
        path, parts = self._folder, entry.name.split(b"/")
        for depth, part in enumerate(parts, 1):
            parent, path = path, os.path.join(path, part)
            is_folder = depth < len(parts) or stat.S_ISDIR(entry.mode)
            if is_folder and os.path.islink(path):
                link = for_display(path)
                raise TransferFailed(f"{link} is a link, and outputs stay inside the job's folder")
            if os.path.lexists(path) and is_folder != stat.S_ISDIR(os.lstat(path).st_mode):
                found = "file" if is_folder else "folder"
                raise TransferFailed(f"{for_display(path)} is a {found} already")
            if not is_folder or not os.path.lexists(path):
                if not os.access(parent, os.W_OK):
                    raise TransferFailed(f"{for_display(parent)} may not be written to")
                return


def merge(source: bytes, target: bytes, *, keeps_old: bool = False) -> None:
    """A new folder appears in one rename. Another task may be creating it at the same time."""
    for name in os.listdir(source):
        old, new = os.path.join(source, name), os.path.join(target, name)
        if os.path.isdir(new) and not os.path.islink(new):
            merge(old, new, keeps_old=keeps_old)
            continue
        if keeps_old and os.path.isfile(new) and not filecmp.cmp(old, new, shallow=False):
            move_aside(new)
        try:
            os.rename(old, new)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            merge(old, new, keeps_old=keeps_old)
