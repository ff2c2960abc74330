"""Reserves disk space, so that task ends and cancellations can be recorded on a full disk."""

import os
import shutil
from contextlib import suppress

from rota.model.units import Bytes
from rota.protocol.cluster_folder import open_private

_MAX_SIZE: Bytes = 16 << 20
_PARTS = 8


class ReservedSpace:
    def __init__(self, store: str) -> None:
        self._path, self._folder = f"{store}.reserve", os.path.dirname(os.path.abspath(store))
        self.size = min(_MAX_SIZE, shutil.disk_usage(self._folder).total // 16)
        self._held = os.path.getsize(self._path) if os.path.exists(self._path) else 0
        self.refill()

    @property
    def is_full_size(self) -> bool:
        return self._held >= self.size

    def refill(self) -> None:
        """Refills only if as much again stays free, or the next write would use it up at once."""
        if not self.is_full_size and self._extend(2 * self.size, keep=self.size):
            self._held = self.size

    def has_room_for(self, size: Bytes) -> bool:
        """Tries to allocate this much besides the reserve. Only that shows what a quota allows."""
        return size < self.size // _PARTS or self._extend(self._held + size, keep=self._held)

    def release_some(self) -> bool:
        """Frees only a part, since whatever has filled the disk may take what is freed."""
        left = max(self._held - self.size // _PARTS, 0)
        with suppress(OSError):
            if self._held:
                os.truncate(self._path, left)
                self._held = left
                return True
        return False

    def _extend(self, size: Bytes, *, keep: Bytes) -> bool:
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free < size - self._held:
                return False
            with open(self._path, "ab", opener=open_private) as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, size)
                except OSError:
                    file.truncate(self._held)
                    raise
                file.truncate(keep)
            return True
        return False
