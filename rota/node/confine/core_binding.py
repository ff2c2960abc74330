"""Which cores a bound task gets."""

import os
from collections import Counter
from collections.abc import Iterable


def choose_cores(count: int, taken: Iterable[Iterable[int]]) -> list[int]:
    """The lowest free ones. On a host with more CPUs than cores, the least shared."""
    holders = Counter(core for cores in taken for core in cores)
    return sorted(sorted(os.sched_getaffinity(0), key=lambda core: (holders[core], core))[:count])
