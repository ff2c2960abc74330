"""Decides when to check a task's limits between the regular samples.

A task can take gigabytes between two samples, and checking every task many times a second would
cost too much. But no task can grow faster than the whole machine, nor use more CPU than it has.
So a task is due once the machine has grown by its headroom, or it could have used up its CPU time.
"""

import math
import os
import re

from rota.model.cluster.usage import LiveUsage
from rota.model.jobs.limits import memory_ceiling
from rota.model.messages.host_orders import Start
from rota.node import processes

_RESIDENT = re.compile(rb"\n(?:AnonPages|Mapped|Shmem): *([0-9]+)")
_CORES = os.cpu_count() or 1
_RAY_EVERY = 0.5  # Ray does not reap its workers, so only samples see what they used.


def needs_limit_checks(order: Start) -> bool:
    limits = order.limits
    has_limit = order.resources.memory or limits.soft_memory or limits.cpu_time
    return bool(has_limit or limits.soft_cpu_time) or _has_ray(order)


class LimitCheckTimer:
    def __init__(self) -> None:
        self._resident = 0
        self._grown = 0  # the sum of all increases in resident memory, ignoring decreases
        self._due: dict[int, tuple[float, float]] = {}  # by attempt: at what growth, and when
        self._earliest = math.inf, math.inf  # Nothing is due before this.

    def __bool__(self) -> bool:
        return bool(self._due)

    def __contains__(self, key: int) -> bool:
        return key in self._due

    def schedule_task(self, order: Start, live: LiveUsage | None, now: float) -> None:
        used, cpu = (live.current.memory, live.usage.cpu_seconds) if live else (0, 0.0)
        limits, memory = order.limits, order.resources.memory
        ceiling = memory and memory_ceiling(memory)
        headroom = _distance_to_limit(used, limits.soft_memory, memory, ceiling)
        cpu_left = _distance_to_limit(cpu, limits.soft_cpu_time, limits.cpu_time)
        pause = min(cpu_left / _CORES, _RAY_EVERY if _has_ray(order) else math.inf)
        self.schedule(order.attempt, headroom, now + pause)

    def schedule(self, key: int, headroom: float, at: float = math.inf) -> None:
        """Makes a key due once the machine's memory use has grown by `headroom`, or at a time."""
        if not self._due:
            self._resident = _resident()
        size = self._grown + headroom
        self._due[key] = size, at
        self._earliest = min(self._earliest[0], size), min(self._earliest[1], at)

    def forget(self, attempt: int) -> None:
        self._due.pop(attempt, None)

    def due(self, now: float) -> list[int]:
        resident = _resident()
        self._grown += max(resident - self._resident, 0)
        self._resident = resident
        if self._grown < self._earliest[0] and now < self._earliest[1]:
            return []
        sizes, times = zip((math.inf, math.inf), *self._due.values(), strict=True)
        self._earliest = min(sizes), min(times)
        return [key for key, (size, at) in self._due.items() if size <= self._grown or at <= now]


def _has_ray(order: Start) -> bool:
    return order.kinds is not None and order.kinds.ray is not None


def _distance_to_limit(used: float, *limits: float | None) -> float:
    return min((limit - used for limit in limits if limit and limit >= used), default=math.inf)


def _resident() -> int:
    meminfo = processes.read("/proc/meminfo", is_short=True)
    return 1024 * sum(map(int, _RESIDENT.findall(meminfo)))
