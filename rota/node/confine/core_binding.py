"""Chooses the cores for a task that asks for core binding."""

import os
from collections import Counter
from collections.abc import Iterable


def choose_cores(count: int, taken: Iterable[Iterable[int]]) -> list[int]:
    """Takes the lowest free cores. If the host offers more CPUs than it has, the least shared."""
    holders = Counter(core for cores in taken for core in cores)
    return sorted(sorted(os.sched_getaffinity(0), key=lambda core: (holders[core], core))[:count])
