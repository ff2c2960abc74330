"""Keeps the packages that Ray's client uploads. They can expire, since a job stores a copy."""

import os
import secrets
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from rota.model.errors import Invalid
from rota.model.files import code_archives
from rota.protocol.cluster_folder import replace_durably

KEPT = 86400.0
_MOST_IN_ALL = 2 << 30


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, user: str, name: str) -> bool:
        """Says whether the package is there, and keeps it for another day."""
        with suppress(FileNotFoundError):
            os.utime(self._path(user, name))
            return True
        return False

    def add(self, user: str, name: str, content: bytes) -> None:
        code_archives.check_archive(name, content)
        self._folder.mkdir(0o700, exist_ok=True)
        self._make_room(len(content))
        draft = self._folder / secrets.token_hex(8)
        draft.write_bytes(content)
        replace_durably(str(draft), str(self._path(user, name)))

    def read(self, user: str, place: str) -> tuple[str, bytes] | None:
        """Returns the package's name and content, or None for a URL that the job's Ray fetches."""
        scheme, _, name = place.partition("://")
        if not name:
            raise Invalid(f"{place} is a path on the client; Ray's own client would upload it")
        if scheme != "gcs":
            return None
        try:
            return name, self._path(user, name).read_bytes()
        except FileNotFoundError:
            raise Invalid(f"{place} has not been uploaded") from None

    def _make_room(self, size: int) -> None:
        """Removes the oldest packages, because they share a disk with the store."""
        with suppress(FileNotFoundError):  # Another upload is doing the same.
            files = {path: path.stat() for path in self._folder.iterdir()}
            for path in sorted(files, key=lambda path: -files[path].st_mtime):
                size += files[path].st_size
                if size > _MOST_IN_ALL or files[path].st_mtime < time.time() - KEPT:
                    path.unlink()

    def _path(self, user: str, name: str) -> Path:
        """The path depends on the user, so nobody can plant a package for somebody else."""
        return self._folder / sha256(f"{user}/{name}".encode(errors="replace")).hexdigest()
