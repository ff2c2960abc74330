"""Checks whether and when a task fits a queue instance, which is one queue on one host."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import Pool, Window
from rota.policies.placement import gpu_selection
from rota.policies.placement.host_classes import GPUS
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import QueueMatch
from rota.policies.placement.resource_demand import PoolDemand

QueueInstance = tuple[QueueMatch, Host]
Spent = Mapping[Pool, int]  # what the task's other slots take

_NOTHING: Spent = {}
_NO_GPU = Pool(0, GPUS)


class Role(IntEnum):
    SAME_HOST = 0  # further slots on a host that the task has already
    OTHER_HOST = 1
    FIRST_HOST = 2  # where the command runs


class Shortfall(NamedTuple):
    pool: Pool
    needed: int
    available: int


def pool_of(instance: QueueInstance, demand: PoolDemand) -> Pool:
    match, host = instance
    pool, reserved = demand.pool_on(host), match.resolved.reserved
    return pool if reserved is None else reserved.pools.get(pool, pool)


def slots_taken(instance: QueueInstance, slots: int) -> int:
    """Returns how many slots a task takes on a host where it needs this many."""
    match, host = instance
    return max(slots, host.info.cpus) if match.resolved.request.whole_hosts else slots


def room(
    instance: QueueInstance, window: Window, wanted: int, role: Role, spent: Spent = _NOTHING
) -> int:
    """Returns how many of the wanted slots the queue instance can give during the window."""
    match, host = instance
    is_reserved = match.resolved.reserved is not None
    is_whole = match.resolved.request.whole_hosts
    for demand in match.checked:
        amount = demand.amount
        fixed = (amount.per_host if role else 0) + (amount.once if role is Role.FIRST_HOST else 0)
        slots = slots_taken(instance, wanted) if is_whole else wanted
        if not (enough := fixed + amount.per_slot * slots):
            continue
        pool = pool_of(instance, demand) if is_reserved else demand.pool_on(host)
        others = spent.get(pool, 0)
        if (free := pool.available(window, enough + others) - others) < enough:
            if is_whole or not amount.per_slot or free < fixed + amount.per_slot:
                return 0
            wanted = (free - fixed) // amount.per_slot
    if role and match.resolved.request.resources.gpus and devices(instance, window) is None:
        return 0
    return wanted


def shortfalls(instance: QueueInstance, window: Window, slots: int) -> Iterator[Shortfall]:
    """Yields the pools that lack room for `slots` on the task's first host. GPUs come first."""
    match, _ = instance
    asked = match.resolved.request.resources
    if asked.gpus and devices(instance, window) is None:
        share, pools = gpu_selection.share_of_each(asked), device_pools(instance).values()
        free = {pool: pool.available(window, gpu_selection.WHOLE) for pool in pools}
        lacking = [pool for pool, amount in free.items() if amount < share]
        most = (len(free) - len(lacking)) * share
        if not most and asked.gpus < 1:
            most = max(free.values(), default=0)
        nearest = max(lacking, key=lambda pool: pool.free, default=_NO_GPU)
        yield Shortfall(nearest, share * gpu_selection.device_count(asked), most)
    for each in match.checked:
        pool, needed = pool_of(instance, each), each.amount.total(slots_taken(instance, slots))
        if (available := pool.available(window, needed)) < needed:
            yield Shortfall(pool, needed, available)


def device_pools(instance: QueueInstance) -> dict[str, Pool]:
    """Returns the GPUs of the wanted type. An advance reservation with GPUs gives only its own."""
    match, host = instance
    wanted, reserved = match.resolved.request.resources.gpu_type, match.resolved.reserved
    types = host.info.gpus
    pools = {key: host.gpus[key] for key in types if gpu_selection.is_type(wanted, types[key])}
    inner = reserved.pools if reserved else {}
    return {key: inner[pool] for key, pool in pools.items() if pool in inner} or pools


def devices(instance: QueueInstance, window: Window) -> tuple[str, ...] | None:
    pools = device_pools(instance).items()
    free = {device: pool.available(window, gpu_selection.WHOLE) for device, pool in pools}
    return gpu_selection.choose(free, instance[0].resolved.request.resources)


def earliest(
    instance: QueueInstance, slots: int, role: Role, since: Moment, length: Seconds
) -> Moment | None:
    """Lets each pool and the calendar put the start off in turn, until all of them agree."""
    match, slots = instance[0], slots_taken(instance, slots)
    amounts = [
        (pool_of(instance, demand), demand.amount.total(slots, is_first=role is Role.FIRST_HOST))
        for demand in match.checked
    ]
    gpus = match.resolved.request.resources.gpus
    is_plain = len(amounts) == 1 and not match.calendar and not gpus
    while True:
        start: Moment | None = since
        for pool, amount in amounts:
            if amount and start is not None:
                start = pool.earliest(amount, start, length)
        if start is not None and gpus:
            start = _earliest_devices(instance, start, length)
        if start is not None and match.calendar is not None:
            start = match.calendar.earliest_start(start, length)
        if start is None or start == since or is_plain:
            return start
        since = start


def _earliest_devices(instance: QueueInstance, since: Moment, length: Seconds) -> Moment | None:
    asked = instance[0].resolved.request.resources
    share, count = gpu_selection.share_of_each(asked), gpu_selection.device_count(asked)
    moments = (pool.earliest(share, since, length) for pool in device_pools(instance).values())
    soonest = sorted(moment for moment in moments if moment is not None)
    return soonest[count - 1] if len(soonest) >= count else None
