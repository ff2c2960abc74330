"""What a task takes from each pool, if it runs in a queue on a kind of host."""

from collections.abc import Hashable, Iterator, Mapping

from msgspec import Struct

from rota.model.cluster.resources import Value
from rota.model.jobs.job import Request
from rota.policies.backfill.timeline import Pool, Topic
from rota.policies.limits import quotas
from rota.policies.placement.host_classes import ALONE, MILLI, Kind, Site, host_key, queue_key
from rota.policies.placement.host_index import Host


class Amount(Struct, frozen=True, gc=False):
    per_slot: int = 0
    per_host: int = 0
    once: int = 0  # where the command runs

    def __bool__(self) -> bool:
        return bool(self.per_slot or self.per_host or self.once)

    def total(self, slots: int, hosts: int = 1, *, is_first: bool = True) -> int:
        return self.per_slot * slots + self.per_host * hosts + self.once * is_first


class Need(Struct, frozen=True, gc=False):
    key: Hashable  # of a host's own pool
    amount: Amount
    is_checked: bool = True  # if not, the task counts there but need not fit
    shared: Pool | None = None
    limit: tuple[int, Topic] | None = None  # for a host's pool that is made when first needed

    def pool_on(self, host: Host) -> Pool:
        if self.shared is not None:
            return self.shared
        if self.limit is not None and self.key not in host.pools:
            host.pools[self.key] = Pool(*self.limit)
        return host.pools[self.key]


class QuotaKey(Struct, frozen=True):
    quota: str
    rule: str
    scope: tuple[tuple[str, str], ...]
    measure: str


_SLOTS = Amount(per_slot=1)


def of_host(request: Request, kind: Kind, queue: str) -> list[Need]:
    """CPUs and memory, which a look-ahead task takes over from the one before it."""
    needs = [Need("cpus", _SLOTS, is_checked=queue not in kind.hierarchy.below)]
    if memory := Amount(request.slot_memory, request.resources.memory):
        needs.append(Need("memory", memory))
    return needs


def of_queue(kind: Kind, queue: str, *, is_firm: bool) -> Iterator[Need]:
    """A firm task gives way to nobody."""
    if (key := queue_key(queue, "slots")) in kind.supplies:
        yield Need(key, _SLOTS)
    hierarchy = kind.hierarchy
    for ceiling in hierarchy.ceilings:
        counts = is_firm or not hierarchy.yields_to(queue, ceiling.viewer)
        if counts and hierarchy.involves(ceiling, queue):
            yield Need(ceiling.key, _SLOTS, is_checked=ceiling.viewer == queue)


def of_resources(
    site: Site, wants: Mapping[str, Value], environment: str | None, kind: Kind, queue: str
) -> Iterator[Need]:
    if (pool := site.pools.get(("environment", environment))) is not None:
        yield Need(None, _SLOTS, shared=pool)
    for name, resource in site.vocabulary.own.items():
        if resource.exclusive:
            amount = Amount(per_host=ALONE if wants.get(name) else 1)
        else:
            amount = _consumed(site, wants, name)
        if amount:
            keys = (host_key(name), queue_key(queue, name))
            yield from (Need(key, amount) for key in keys if key in kind.supplies)
            if name in site.pools:
                yield Need(None, amount, shared=site.pools[name])


def of_quota(
    site: Site, limit: quotas.Limit, request: Request, wants: Mapping[str, Value]
) -> Iterator[Need]:
    amounts = {
        "cpus": Amount(per_slot=MILLI),
        "gpus": Amount(per_host=round(request.resources.gpus * MILLI)),
        "memory": Amount(request.slot_memory * MILLI, request.resources.memory * MILLI),
        "tasks": Amount(once=MILLI),
    }
    measure = limit.measure
    amount = amounts[measure] if measure in amounts else _consumed(site, wants, measure)
    if not amount:
        return
    scope = "".join(f" for {key.replace('_', ' ')} {name}" for key, name in limit.scope if name)
    place = f'the quota "{limit.quota}"{scope}{" on a host" * limit.is_for_each_host}'
    key = QuotaKey(limit.quota, limit.rule, limit.scope, measure)
    supply = limit.capacity, Topic("quota", measure, place, limit.resource, MILLI)
    if limit.is_for_each_host:
        yield Need(key, amount, limit=supply)
    else:
        yield Need(None, amount, shared=site.pools.setdefault(key, Pool(*supply)))


def _consumed(site: Site, wants: Mapping[str, Value], name: str) -> Amount:
    resource = site.vocabulary[name]
    amount = round(float(wants.get(name, 0)) * MILLI) if resource.consumable else 0
    if resource.per == "slot":
        return Amount(per_slot=amount)
    return Amount(per_host=amount) if resource.per == "host" else Amount(once=amount)
