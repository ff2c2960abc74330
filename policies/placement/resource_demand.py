"""Computes what a task takes from each resource pool, in one queue on one host class."""

from collections.abc import Hashable, Iterator

from msgspec import Struct

from rota.model.cluster.resources import Resource, Value
from rota.model.jobs.request import ResourceRequest
from rota.model.units import MILLI, to_milli
from rota.policies.backfill.timeline import Pool, PoolLabel
from rota.policies.limits import quotas
from rota.policies.placement.eligibility import Candidate
from rota.policies.placement.host_classes import EXCLUSIVE, host_key, queue_key
from rota.policies.placement.host_index import Host


class Amount(Struct, frozen=True, gc=False):
    per_slot: int = 0
    per_host: int = 0
    once: int = 0  # only on the host where the command runs

    def __bool__(self) -> bool:
        return bool(self.per_slot or self.per_host or self.once)

    def total(self, slots: int, hosts: int = 1, *, is_first: bool = True) -> int:
        return self.per_slot * slots + self.per_host * hosts + self.once * is_first


class PoolDemand(Struct, frozen=True, gc=False):
    key: Hashable  # of a host's own pool
    amount: Amount
    is_checked: bool = True  # If false, the task is counted in the pool but need not fit.
    shared: Pool | None = None
    limit: tuple[int, PoolLabel] | None = None  # for a host's pool that is made when first needed

    def pool_on(self, host: Host) -> Pool:
        if self.shared is not None:
            return self.shared
        if self.limit is not None and self.key not in host.pools:
            host.pools[self.key] = Pool(*self.limit)
        return host.pools[self.key]


_SLOTS = Amount(per_slot=1)


def _cpus(request: ResourceRequest) -> Amount:
    """Counts in thousandths. A task with part of a CPU takes the same amount on each host."""
    asked = request.resources
    return Amount(per_host=asked.millicpus) if asked.has_part_of_cpu else Amount(per_slot=MILLI)


def _memory(request: ResourceRequest, scale: int = 1) -> Amount:
    asked = request.resources
    if asked.has_part_of_cpu:
        return Amount(per_host=request.memory_with(asked.cpus) * scale)
    return Amount(request.slot_memory * scale, asked.memory * scale)


def of_host(candidate: Candidate) -> list[PoolDemand]:
    """Returns the demands for CPUs and memory, which a look-ahead task gets only at its start."""
    request, superiors = candidate.request, candidate.host_class.hierarchy.below
    demands = [PoolDemand("cpus", _cpus(request), is_checked=candidate.queue not in superiors)]
    if memory := _memory(request):
        demands.append(PoolDemand("memory", memory))
    return demands


def of_queue(candidate: Candidate, *, is_protected: bool) -> Iterator[PoolDemand]:
    """Yields the demands for queue slots. A protected task is one that cannot be preempted."""
    queue, hierarchy = candidate.queue, candidate.host_class.hierarchy
    cpus = _cpus(candidate.request)
    if (key := queue_key(queue, "slots")) in candidate.host_class.capacities:
        yield PoolDemand(key, cpus)
    for limit in hierarchy.limits:
        counts = is_protected or not hierarchy.is_below(queue, limit.viewer)
        if counts and hierarchy.involves(limit, queue):
            yield PoolDemand(limit.key, cpus, is_checked=limit.viewer == queue)


def of_resources(candidate: Candidate) -> Iterator[PoolDemand]:
    classes, host_class, queue = candidate[:3]
    environment = candidate.request.parallel_environment
    if (pool := classes.pools.get(("environment", environment))) is not None:
        yield PoolDemand(None, _SLOTS, shared=pool)
    for name, resource in classes.catalog.site_defined.items():
        if resource.exclusive:
            amount = Amount(per_host=EXCLUSIVE if candidate.requested.get(name) else 1)
        else:
            amount = _consumed(candidate, name)
        if amount:
            keys = (host_key(name), queue_key(queue, name))
            yield from (PoolDemand(key, amount) for key in keys if key in host_class.capacities)
            if name in classes.pools:
                yield PoolDemand(None, amount, shared=classes.pools[name])


def amount_of(candidate: Candidate, measure: str) -> Amount:
    """Returns what a task counts for in a quota, or in its project's pools, in thousandths."""
    request = candidate.request
    amounts = {
        "cpus": _cpus(request),
        # With only GPU memory, the amount depends on the GPU; see `QueueMatch.gpu_quotas`.
        "gpus": Amount(per_host=to_milli(request.resources.gpus) or request.resources.gpu_count),
        "memory": _memory(request, MILLI),
        "tasks": Amount(once=MILLI),
    }
    return amounts[measure] if measure in amounts else _consumed(candidate, measure)


def of_quota(candidate: Candidate, limit: quotas.Limit) -> Iterator[PoolDemand]:
    classes, key, measure = candidate.classes, limit.key, limit.key.measure
    if not (amount := amount_of(candidate, measure)):
        return
    scope = "".join(f" for {kind.replace('_', ' ')} {name}" for kind, name in key.scope if name)
    place = f'the quota "{key.quota}"{scope}' + (" on a host" if limit.is_for_each_host else "")
    capacity = limit.capacity, PoolLabel("quota", measure, place, limit.resource, MILLI)
    if limit.is_for_each_host:
        yield PoolDemand(key, amount, limit=capacity)
    else:
        yield PoolDemand(None, amount, shared=classes.pools.setdefault(key, Pool(*capacity)))


def _consumed(candidate: Candidate, name: str) -> Amount:
    return consumed(candidate.classes.catalog[name], candidate.requested.get(name, 0))


def consumed(resource: Resource, requested: Value) -> Amount:
    amount = round(float(requested) * MILLI) if resource.consumable else 0
    if resource.per == "slot":
        return Amount(per_slot=amount)
    return Amount(per_host=amount) if resource.per == "host" else Amount(once=amount)
