"""Tells a command that saved a checkpoint and exited from one that saved and went on to finish.

Both may exit with the status 0. One that went on has written something since its save completed.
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

_POLL_EVERY = 0.05
_COMPLETE_AFTER = 0.5  # A save is complete once it has changed no file for this long.


class SaveDetector:
    """Must be created before the command is asked to save."""

    def __init__(self, folder: Path, list_processes: Callable[[], list[Process]]) -> None:
        self._folder, self._list_processes = folder, list_processes
        self._lock = threading.Lock()
        self._files = self._change_times()
        self._changed_at = 0.0
        self._unfinished: set[Path] = set()
        self._complete: set[Path] = set()
        self._has_saved_again = False
        self._output_at_save = 0, 0

    @property
    def has_saved(self) -> bool:
        return bool(self._unfinished or self._complete)

    def poll_forever(self) -> None:
        while True:
            self._poll()
            time.sleep(_POLL_EVERY)

    def has_only_saved(self) -> bool:
        """Says whether the command, which has ended, did nothing after its save."""
        self._poll()
        if not self.has_saved or self._has_saved_again:
            return False
        return bool(self._unfinished) or self._output() == self._output_at_save

    def _poll(self) -> None:
        with self._lock:
            files, now = self._change_times(), time.monotonic()
            changed = {path for path, moment in files.items() if self._files.get(path) != moment}
            self._files = files
            is_quiet = now - self._changed_at > _COMPLETE_AFTER
            if changed:
                self._has_saved_again |= not changed.isdisjoint(self._complete)
                self._unfinished |= changed
                self._changed_at = now
            elif self._unfinished and is_quiet and self._is_closed():
                self._output_at_save = self._output()
                self._complete |= self._unfinished & files.keys()
                self._unfinished = set()

    def _change_times(self) -> dict[Path, int]:
        found = {}
        for parent, _, names in os.walk(self._folder):
            for path in (Path(parent, name) for name in names):
                with suppress(OSError):
                    found[path] = path.lstat().st_ctime_ns
        return found

    def _is_closed(self) -> bool:
        folder = self._folder.resolve()
        paths = (path for each in self._list_processes() for path in processes.open_files(each.pid))
        return not any(Path(path).is_relative_to(folder) for path in paths)

    def _output(self) -> tuple[int, int]:
        """Returns how many bytes the task has written, and the mtime of its working folder.

        The kernel adds a child's bytes to whoever waits for it, and we wait for the command.
        """
        own = sum(_written(thread) for thread in Path("/proc/self/task").iterdir())
        others = sum(_written(Path(f"/proc/{process.pid}")) for process in self._list_processes())
        return _written(Path("/proc/self")) - own + others, os.stat(".").st_mtime_ns


def _written(process: Path) -> int:
    return processes.number_after(processes.read(f"{process}/io", is_short=True), b"wchar:")
