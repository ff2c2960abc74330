"""The ends of tasks, kept on the host's disk until the scheduler has committed them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from rota.model.reports import Ended
from rota.model.units import Seconds
from rota.node.notes import take_frames
from rota.node.wire import frame

_REWRITE_ABOVE = 1 << 20


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.ended: dict[int, Ended] = {}
        # A crash of the machine can leave a torn entry, but only at the end.
        with suppress(FileNotFoundError, DecodeError):
            for entry in take_frames(bytearray(path.read_bytes())):
                report = msgpack.decode(entry, type=Ended)
                self.ended[report.attempt] = report
        self._file = -1
        self._unsynced: dict[int, float] = {}  # when each was added, oldest first
        self._rewrite()

    def add(self, report: Ended) -> None:
        self.ended[report.attempt] = report
        self._unsynced[report.attempt] = time.monotonic()
        self._size += os.write(self._file, frame(report))

    def acknowledge(self, attempts: Iterable[int]) -> None:
        for attempt in attempts:
            self.ended.pop(attempt, None)
            self._unsynced.pop(attempt, None)
        if self._size > self._rewrite_at:
            self._rewrite()

    def sync(self) -> None:
        os.fdatasync(self._file)
        self._unsynced.clear()

    def sync_older_than(self, age: Seconds) -> bool:
        """Sync only if the scheduler is slow to commit. Says whether anything is still unsynced."""
        if self._unsynced and time.monotonic() - next(iter(self._unsynced.values())) >= age:
            self.sync()
        return bool(self._unsynced)

    def close(self) -> None:
        self._rewrite()
        os.close(self._file)

    def _rewrite(self) -> None:
        draft = self._path.with_suffix(".new")
        self._size = draft.write_bytes(b"".join(map(frame, self.ended.values())))
        self._rewrite_at = max(2 * self._size, _REWRITE_ABOVE)
        if self._file >= 0:
            os.close(self._file)
        self._file = os.open(draft, os.O_WRONLY | os.O_APPEND)
        if self.ended:
            self.sync()
        draft.replace(self._path)
