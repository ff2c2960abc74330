"""Builds the phrases that tell a user how much a request needs, and how much is lacking."""

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import Cause
from rota.model.jobs.request import Resources
from rota.model.units import format_size, plural
from rota.policies.backfill.timeline import PoolLabel
from rota.policies.placement.gpu_selection import eligible_shares, is_type
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import ResolvedRequest


def unleased(label: PoolLabel, host: Host, lacking: int) -> str | None:
    """Names the lacking CPUs or GPUs, if the host has that many outside rota's lease."""
    count = -(-lacking // label.scale)
    beyond = {"cpus": host.unleased_cpus, "gpus": len(host.unleased_gpus)}.get(label.code, 0)
    return plural(count, label.name) if 0 < count <= beyond else None


def withheld_gpus(host: Host) -> str:
    """Returns the end of a sentence that names the GPUs which no job can have, if there are any."""
    counts = {
        "out of service": len(host.gpus_out_of_service()),
        "in use outside rota": len(host.gpus_used_outside()),
    }
    parts = [f"{plural(count, 'GPU')} {why}" for why, count in counts.items() if count]
    return f", with {' and '.join(parts)}" if parts else ""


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


def small_gpus(hosts: list[HostInfo], need: Resources) -> str | None:
    """Describes the GPUs of the wanted type, if none is known to have the memory that is needed."""
    sizes = {
        host.gpu_memory.get(device, 0)
        for host in hosts
        for device, name in host.gpus.items()
        if is_type(need.gpu_type, name)
    }
    if not sizes or max(sizes) >= need.gpu_memory:
        return None
    if not max(sizes):
        return "no driver reports how much memory the GPUs have"
    others = ", and the size of some is unknown" if 0 in sizes else ""
    largest = format_size(max(sizes))
    if largest == format_size(need.gpu_memory):
        largest = f"{max(sizes) >> 20}M"
    return f"the largest {'such ' if need.gpu_type else ''}GPU has {largest}{others}"


def too_large(hosts: list[HostInfo], resolved: ResolvedRequest) -> Cause:
    """Words the refusal of a request that is too large for these hosts, even when idle."""
    request = resolved.request
    cpus = resolved.cpus_per_host
    need = replace(request.resources, cpus=cpus, memory=request.memory_with(cpus))
    types = {name for host in hosts for name in host.gpus.values()}
    if types and not any(is_type(need.gpu_type, name) for name in types):
        known = ", ".join(sorted(name or "GPUs of no known type" for name in types))
        return Cause("too_large", f"it asks for {need}, but the hosts have only {known}")
    if (small := small_gpus(hosts, need)) is not None:
        return Cause("too_large", f"it asks for {need}, but {small}")

    def closeness(host: HostInfo) -> list[float]:
        gpus = len(eligible_shares(need, host))
        amounts = [
            (host.cpus, need.cpus),
            (host.memory, need.memory),
            (gpus, need.gpus or need.gpu_count),
        ]
        return sorted(has / needs for has, needs in amounts if needs)

    largest = max(hosts, key=closeness)
    has = f"{largest.resources}{', no GPU' if need.gpu_count and not largest.gpus else ''}"
    if need.gpu_memory and (suitable := len(eligible_shares(need, largest))) < len(largest.gpus):
        has += f" ({suitable} suitable)"
    message = f"it asks for {need}, but the largest host, {largest.name}, has {has}"
    return Cause("too_large", message)


def in_words(resolved: ResolvedRequest) -> str:
    if isinstance(resolved.rule, int):
        hosts = resolved.min_slots // resolved.per_host
        return f"{plural(hosts, 'host')} with {plural(resolved.cpus_per_host, 'CPU')}"
    return plural(resolved.min_slots, "slot")
