"""Tells a cluster start that is slow from one that is stuck. This module imports no Ray."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from rota.node import processes
from rota.protocol.cluster_folder import ClusterFolder

STALL_TIMEOUT = 180.0
_MIN_GROWTH = 4 << 20  # bytes, more than a process gains by logging and polling
_MEASURE_INTERVAL = 1.0


class StartProgress:
    """Starting is mostly loading code, so a start makes progress while its memory grows.

    CPU time would not tell, since a process that is stuck goes on polling.
    """

    def __init__(self, home: ClusterFolder, clock: Callable[[], float] = time.monotonic) -> None:
        self._home, self._clock = home, clock
        self._began = self._measured = self._grew = clock()
        self._peak_memory = 0

    @property
    def elapsed(self) -> float:
        return self._clock() - self._began

    def has_stalled(self) -> bool:
        now = self._clock()
        if now - self._measured >= _MEASURE_INTERVAL:
            self._measured = now
            if (memory := self._memory()) > self._peak_memory + _MIN_GROWTH:
                self._peak_memory, self._grew = memory, now
        return now - self._grew > STALL_TIMEOUT

    def _memory(self) -> int:
        """Returns the memory of the supervisor's session, which holds all of Ray."""
        stat = Path(self._home.lock).read_bytes()
        session = int(stat.split()[0]) if stat else None
        return sum(each.rss for each in processes.all_processes() if each.session == session)


def describe_load() -> str:
    return f"the load is {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} CPUs"
