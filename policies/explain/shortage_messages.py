"""Builds the phrases that tell a user how much a resource pool has and lacks."""

from rota.model.units import format_size, plural
from rota.policies.backfill.timeline import PoolLabel
from rota.policies.placement.host_index import Host


def unleased(label: PoolLabel, host: Host, lacking: int) -> str | None:
    """Names the lacking CPUs or GPUs, if the host has that many outside rota's lease."""
    count = -(-lacking // label.scale)
    beyond = {"cpus": host.unleased_cpus, "gpus": len(host.unleased_gpus)}.get(label.code, 0)
    return plural(count, label.name) if 0 < count <= beyond else None


def number(label: PoolLabel, amount: int) -> str:
    return label.resource.format(amount / label.scale)


def quantity(label: PoolLabel, amount: int) -> str:
    if label.code == "memory" or (label.code == "quota" and label.name == "memory"):
        return f"{format_size(amount / label.scale)} of memory"
    nouns = {"CPU": "CPU", "slot": "slot", "cpus": "CPU", "gpus": "GPU", "tasks": "task"}
    if label.code != "resource" and label.name in nouns:
        return plural(amount / label.scale, nouns[label.name])
    return f"{label.name}={number(label, amount)}"


def supply(label: PoolLabel, capacity: int) -> str:
    if label.code == "quota":
        return f"{label.place} allows {number(label, capacity)}"
    return f"there are {number(label, capacity)} {label.place}"


def shortage(label: PoolLabel, free: int, capacity: int) -> str:
    if not label.place:
        return f"at most {number(label, free)} free on a host" if free else "none free"
    if label.code == "quota":
        return f"{supply(label, capacity)}, with {number(label, capacity - free)} in use"
    return f"{number(label, free)} of {number(label, capacity)} free {label.place}"
