"""Words the refusal of a request that is too large for the hosts, even when they are idle."""

from collections.abc import Sequence

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import Cause
from rota.model.units import plural
from rota.policies.placement.gpu_selection import is_type
from rota.policies.placement.resolved_request import ResolvedRequest


def too_large(hosts: Sequence[HostInfo], resolved: ResolvedRequest) -> Cause:
    request = resolved.request
    memory = request.resources.memory + request.slot_memory * resolved.per_host
    need = replace(request.resources, cpus=resolved.per_host, memory=memory)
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


def in_words(resolved: ResolvedRequest) -> str:
    if isinstance(resolved.rule, int):
        hosts = resolved.min_slots // resolved.per_host
        return f"{plural(hosts, 'host')} with {plural(resolved.per_host, 'CPU')}"
    return plural(resolved.min_slots, "slot")
