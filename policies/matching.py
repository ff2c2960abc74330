"""Where a task fits, and why it does not.

Capacity is a matrix with a row for each resource and a column for each host.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rota.model.hosts import HostInfo
from rota.model.jobs import Cause, Resources
from rota.model.units import format_size, plural

Capacity = NDArray[np.int64]
HostMask = NDArray[np.bool_]

CPUS, MEMORY, GPUS = ROWS = range(3)


def column(resources: Resources) -> tuple[int, int, int]:
    return resources.cpus, resources.memory, resources.gpus


def fitting(capacity: Capacity, need: Resources) -> HostMask:
    fits: HostMask = capacity[CPUS] >= need.cpus
    if need.memory:
        fits &= capacity[MEMORY] >= need.memory
    if need.gpus:
        fits &= capacity[GPUS] >= need.gpus
    return fits


def choose(free: Capacity, open_hosts: HostMask, need: Resources) -> int | None:
    """The host with the most free CPUs among those that have room."""
    candidates = fitting(free, need) & open_hosts
    if not candidates.any():
        return None
    return int(np.argmax(free[CPUS] * candidates))


def room_for(free: Capacity, open_hosts: HostMask, need: Resources) -> int:
    """How many such tasks could start at once."""
    each = [free[row] // amount for row, amount in enumerate(column(need)) if amount]
    return int(np.maximum(np.min(each, axis=0), 0)[open_hosts].sum())


def too_large(hosts: Sequence[HostInfo], need: Resources) -> Cause:
    """The refusal of a request that fits no host even when it is empty."""
    if not hosts:
        return Cause("no_hosts", "the cluster has no hosts")

    def closeness(host: HostInfo) -> list[float]:
        amounts = zip(column(host.resources), column(need), strict=True)
        return sorted(has / needs for has, needs in amounts if needs)

    largest = max(hosts, key=closeness)
    has = f"{largest.resources}{', no GPU' if need.gpus and not largest.gpus else ''}"
    return Cause(
        "too_large", f"it asks for {need}, but the largest host, {largest.name}, has {has}"
    )


def shortage(free: Capacity, usable: HostMask, need: Resources) -> Cause | None:
    """What keeps a request off the usable hosts, which are large enough for it."""
    if not usable.any():
        return Cause("hosts_down", f"no host that is large enough for {need} is up")

    free = np.maximum(free[:, usable], 0)
    if fitting(free, need).any():
        return None

    most = free.max(axis=1).tolist()
    if most[GPUS] < need.gpus:
        return Cause("gpus", _lacking(plural(need.gpus, "GPU"), most[GPUS]))
    if most[MEMORY] < need.memory:
        asked = f"{format_size(need.memory)} of memory"
        return Cause("memory", _lacking(asked, most[MEMORY] and format_size(most[MEMORY])))
    if most[CPUS] < need.cpus:
        return Cause("cpus", _lacking(plural(need.cpus, "CPU"), most[CPUS]))
    return Cause("resources", f"needs {need}; no host has all of it free")


def _lacking(asked: str, most: int | str) -> str:
    return f"needs {asked}; " + (f"at most {most} free on a host" if most else "none free")
