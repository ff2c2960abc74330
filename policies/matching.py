"""Where a task's CPUs and memory fit, and why they do not.

Capacity is a matrix with a row for each resource and a column for each host. GPUs are devices and
not an amount, so they have a policy of their own.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rota.model.hosts import HostInfo
from rota.model.jobs import Cause, Resources
from rota.model.units import format_size, plural
from rota.policies.gpus import is_type

Capacity = NDArray[np.int64]
HostMask = NDArray[np.bool_]

CPUS, MEMORY = ROWS = range(2)


def column(resources: Resources) -> tuple[int, int]:
    return resources.cpus, resources.memory


def fitting(capacity: Capacity, need: Resources) -> HostMask:
    fits: HostMask = capacity[CPUS] >= need.cpus
    if need.memory:
        fits &= capacity[MEMORY] >= need.memory
    return fits


def choose(free: Capacity, candidates: HostMask) -> int | None:
    """The host with the most free CPUs."""
    return int(np.argmax(free[CPUS] * candidates)) if candidates.any() else None


def room_on_each(free: Capacity, need: Resources) -> list[int]:
    """How many such tasks could start at once, host by host."""
    each = [free[row] // amount for row, amount in enumerate(column(need)) if amount]
    return list(map(int, np.maximum(np.min(each, axis=0), 0)))


def too_large(hosts: Sequence[HostInfo], need: Resources) -> Cause:
    """The refusal of a request that fits no host even when it is empty."""
    if not hosts:
        return Cause("no_hosts", "the cluster has no hosts")

    types = {name for host in hosts for name in host.gpus.values()}
    if types and not any(is_type(need.gpu_type, name) for name in types):
        known = ", ".join(sorted(name or "GPUs of no known type" for name in types))
        return Cause("too_large", f"it asks for {need}, but the hosts have only {known}")

    def closeness(host: HostInfo) -> list[float]:
        gpus = sum(is_type(need.gpu_type, name) for name in host.gpus.values())
        amounts = [(host.cpus, need.cpus), (host.memory, need.memory), (gpus, need.gpus)]
        return sorted(has / needs for has, needs in amounts if needs)

    largest = max(hosts, key=closeness)
    has = f"{largest.resources}{', no GPU' if need.gpus and not largest.gpus else ''}"
    message = f"it asks for {need}, but the largest host, {largest.name}, has {has}"
    return Cause("too_large", message)


def shortage(free: Capacity, usable: HostMask, need: Resources) -> Cause:
    """What keeps a request off the usable hosts, each of which is large enough for it."""
    most_cpus, most_memory = np.maximum(free[:, usable], 0).max(axis=1).tolist()
    if most_memory < need.memory:
        asked = f"{format_size(need.memory)} of memory"
        return Cause("memory", _lacking(asked, most_memory and format_size(most_memory)))
    if most_cpus < need.cpus:
        return Cause("cpus", _lacking(plural(need.cpus, "CPU"), most_cpus))
    return Cause("resources", f"needs {need}; no host has all of it free")


def _lacking(asked: str, most: int | str) -> str:
    return f"needs {asked}; " + (f"at most {most} free on a host" if most else "none free")
