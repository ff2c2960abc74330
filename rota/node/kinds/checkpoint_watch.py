"""Telling a command that saved its state and left from one that saved and went on to finish.

Both may exit with the status 0. One that went on has written something since its save was complete.
If it has written nothing, running it again from the checkpoint repeats nothing that can be seen.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.node import processes
from rota.node.processes import Process

_LOOK_EVERY = 0.05
_COMPLETE_AFTER = 0.5  # seconds in which a save has changed no file


class SaveWatch:
    """Make this before the command is asked to save."""

    def __init__(self, folder: Path, family: Callable[[], list[Process]]) -> None:
        self._folder, self._family = folder, family
        self._lock = threading.Lock()
        self._files = self._changes()
        self._changed_at = 0.0
        self._under_way: set[Path] = set()  # the files of a save that is not yet complete
        self._complete: set[Path] = set()
        self._has_saved_again = False
        self._output_at_save = 0, 0

    @property
    def has_saved(self) -> bool:
        return bool(self._under_way or self._complete)

    def follow(self) -> None:
        while True:
            self._look()
            time.sleep(_LOOK_EVERY)

    def has_only_saved(self) -> bool:
        """Call this when the command has ended."""
        self._look()
        if not self.has_saved or self._has_saved_again:
            return False
        return bool(self._under_way) or self._output() == self._output_at_save

    def _look(self) -> None:
        with self._lock:
            files, now = self._changes(), time.monotonic()
            changed = {path for path, moment in files.items() if self._files.get(path) != moment}
            self._files = files
            if changed:
                self._has_saved_again |= not changed.isdisjoint(self._complete)
                self._under_way |= changed
                self._changed_at = now
            elif self._under_way and now - self._changed_at > _COMPLETE_AFTER and self._is_closed():
                self._output_at_save = self._output()
                self._complete |= self._under_way & files.keys()
                self._under_way = set()

    def _changes(self) -> dict[Path, int]:
        """The time of the latest change to each file of the checkpoint."""
        found = {}
        for above, _, names in os.walk(self._folder):
            for path in (Path(above, name) for name in names):
                with suppress(OSError):
                    found[path] = path.lstat().st_ctime_ns
        return found

    def _is_closed(self) -> bool:
        folder = self._folder.resolve()
        for process in self._family():
            with suppress(OSError):
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    if link.readlink().is_relative_to(folder):
                        return False
        return True

    def _output(self) -> tuple[int, int]:
        """The bytes that the task has written, and the latest change to its working folder.

        The kernel adds a child's bytes to whoever waits for it, which for the command is this
        process.
        """
        own = sum(_written(thread) for thread in Path("/proc/self/task").iterdir())
        others = sum(_written(Path(f"/proc/{process.pid}")) for process in self._family())
        return _written(Path("/proc/self")) - own + others, os.stat(".").st_mtime_ns


def _written(process: Path) -> int:
    counters = processes.read(f"{process}/io", is_short=True)
    return int((counters.partition(b"wchar:")[2].split() or [b"0"])[0])
