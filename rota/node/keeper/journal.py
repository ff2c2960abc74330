"""Records the ends of tasks on the host's disk, until the scheduler has committed them.

A write may fail. The ends are then kept in memory, and the file is rewritten once it can be.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import DecodeError, msgpack

from rota.model.messages.host_reports import Ended
from rota.model.units import Seconds
from rota.node.keeper.framing import frame
from rota.node.shepherd.protocol import take_frames, write_whole
from rota.node.spool import Spool

_REWRITE_ABOVE = 1 << 20


class Journal:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._path = spool, spool.journal
        self._is_damaged = False  # This holds until the file has been moved away.
        self.ended: dict[int, Ended] = {}
        self.unwritten: set[int] = set()  # The next keeper would not find these in the file.
        self.failure: str | None = None
        try:
            # A failed write or a crash can leave a torn entry, but only at the end.
            for entry in take_frames(bytearray(self._path.read_bytes())):
                report = msgpack.decode(entry, type=Ended)
                self.ended[report.attempt] = report
        except FileNotFoundError:
            pass
        except (OSError, DecodeError, UnicodeDecodeError):
            self._is_damaged = True
        self._file = -1
        self._size = self._rewrite_at = 0
        self._unsynced: dict[int, float] = {}  # when each was added, oldest first
        self._rewrite()

    def add(self, report: Ended) -> None:
        self.ended[report.attempt] = report
        self._unsynced[report.attempt] = time.monotonic()
        if self.failure is None:  # Nothing may follow a torn entry.
            try:
                self._size += write_whole(self._file, frame(report), self._size)
                return
            except OSError as error:
                self.failure = error.strerror
        self.unwritten.add(report.attempt)

    def acknowledge(self, attempts: Iterable[int]) -> None:
        for attempt in attempts:
            self.ended.pop(attempt, None)
            self._unsynced.pop(attempt, None)
            self.unwritten.discard(attempt)
        if self._size > self._rewrite_at and self.failure is None:
            self._rewrite()

    def sync(self) -> None:
        self._unsynced.clear()
        if self.failure is None:
            try:
                os.fdatasync(self._file)
            except OSError as error:
                self.failure = error.strerror

    def sync_older_than(self, age: Seconds) -> bool:
        """Syncs only if the scheduler is slow to commit. Says whether anything is unsynced."""
        if self._unsynced and time.monotonic() - next(iter(self._unsynced.values())) >= age:
            self.sync()
        return bool(self._unsynced)

    def recover(self) -> None:
        if self.failure is not None:
            self._rewrite()

    def close(self) -> None:
        self._rewrite()
        self._close()

    def _rewrite(self) -> None:
        """The old file stays as it is until the new one is complete."""
        if self._is_damaged and not self._spool.quarantine(self._path):
            self.failure = "its journal is damaged, and cannot be set aside"
            return
        self._is_damaged = False
        draft = self._path.with_suffix(".new")
        self._close()
        try:
            self._file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            self._size = write_whole(self._file, b"".join(map(frame, self.ended.values())), 0)
            if self.ended:
                os.fdatasync(self._file)
            draft.replace(self._path)
        except OSError as error:
            self.failure = error.strerror
            self._close()
            with suppress(OSError):
                draft.unlink()
            return
        self._rewrite_at = max(2 * self._size, _REWRITE_ABOVE)
        self._unsynced.clear()
        self.unwritten.clear()
        self.failure = None

    def _close(self) -> None:
        if self._file >= 0:
            with suppress(OSError):
                os.close(self._file)
        self._file = -1
