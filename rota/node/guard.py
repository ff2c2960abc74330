"""When to look at a task with limits, sooner than the next pass.

A task can take gigabytes between two passes, and looking at every task many times a second would
cost too much. But no task can grow faster than the whole machine, nor use more CPU than it has.
So a task is due once the machine has grown by its headroom, or could have used up its CPU time.
"""

import math
import os

from rota.model.limits import memory_ceiling
from rota.model.orders import Start
from rota.model.usage import Live
from rota.node import processes

_RESIDENT = (b"AnonPages:", b"Mapped:", b"Shmem:")
_CORES = os.cpu_count() or 1


def has_limits(order: Start) -> bool:
    limits = order.limits
    return bool(
        order.resources.memory or limits.soft_memory or limits.cpu_time or limits.soft_cpu_time
    )


class Guard:
    def __init__(self) -> None:
        self._resident = 0
        self._grown = 0  # all the growth that has been seen, with no shrinking set against it
        self._due: dict[int, tuple[float, float]] = {}  # by attempt: at what growth, and when

    def __bool__(self) -> bool:
        return bool(self._due)

    def watch(self, order: Start, live: Live | None, now: float) -> None:
        if not self._due:
            self._resident = _resident()
        rss, cpu = (live.current.rss, live.usage.cpu_seconds) if live else (0, 0.0)
        limits, memory = order.limits, order.resources.memory
        headroom = _to_next(rss, limits.soft_memory, memory, memory and memory_ceiling(memory))
        cpu_left = _to_next(cpu, limits.soft_cpu_time, limits.cpu_time)
        self._due[order.attempt] = self._grown + headroom, now + cpu_left / _CORES

    def forget(self, attempt: int) -> None:
        self._due.pop(attempt, None)

    def due(self, now: float) -> list[int]:
        resident = _resident()
        self._grown += max(resident - self._resident, 0)
        self._resident = resident
        return [key for key, (size, at) in self._due.items() if size <= self._grown or at <= now]


def _to_next(used: float, *limits: float | None) -> float:
    return min((limit - used for limit in limits if limit and limit >= used), default=math.inf)


def _resident() -> int:
    words = processes.read("/proc/meminfo").split()
    return 1024 * sum(int(words[words.index(key) + 1]) for key in _RESIDENT if key in words)
