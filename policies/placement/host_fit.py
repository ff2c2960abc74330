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

NOTHING_SPENT: Spent = {}
_NO_GPU = Pool(0, GPUS)


class Role(IntEnum):
    SAME_HOST = 0  # further slots on a host that the task has already
    OTHER_HOST = 1
    FIRST_HOST = 2  # where the command runs


class Shortfall(NamedTuple):
    pool: Pool
    needed: int
    available: int


class DeviceDemand(NamedTuple):
    pool: Pool
    share: int  # in thousandths of the GPU


def pool_of(instance: QueueInstance, demand: PoolDemand) -> Pool:
    match, host = instance
    pool, reserved = demand.pool_on(host), match.resolved.reserved
    return pool if reserved is None else reserved.pools.get(pool, pool)


def slots_taken(instance: QueueInstance, slots: int) -> int:
    """Returns how many slots a task takes on a host where it needs this many."""
    match, host = instance
    return max(slots, host.info.cpus) if match.resolved.request.whole_hosts else slots


def room(
    instance: QueueInstance, window: Window, wanted: int, role: Role, spent: Spent = NOTHING_SPENT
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
    if role and match.resolved.gpu_count and devices(instance, window, spent) is None:
        return 0
    return wanted


def shortfalls(instance: QueueInstance, window: Window, slots: int) -> Iterator[Shortfall]:
    """Yields the pools that lack room for `slots` on the task's first host. GPUs come first."""
    match, _ = instance
    if match.resolved.gpu_count and devices(instance, window) is None:
        yield _gpu_shortfall(instance, window)
    for each in match.checked:
        pool, needed = pool_of(instance, each), each.amount.total(slots_taken(instance, slots))
        if (available := pool.available(window, needed)) < needed:
            yield Shortfall(pool, needed, available)


def _gpu_shortfall(instance: QueueInstance, window: Window) -> Shortfall:
    resolved, demands = instance[0].resolved, device_demands(instance).values()
    free = {pool: pool.available(window, gpu_selection.WHOLE) for pool, _ in demands}
    fitting = [share for pool, share in demands if free[pool] >= share]
    for quota in gpu_quota_pools(instance) if fitting else ():
        if (available := quota.available(window, min(fitting))) < min(fitting):
            return Shortfall(quota, min(fitting), available)

    lacking = [each for each in demands if free[each.pool] < each.share]
    none = DeviceDemand(_NO_GPU, gpu_selection.WHOLE)
    pool, share = max(lacking, key=lambda each: each.pool.free - each.share, default=none)
    most = free.get(pool, 0) if resolved.request.resources.gpus < 1 else sum(fitting)
    return Shortfall(pool, share * resolved.gpu_count, most)


def device_demands(instance: QueueInstance) -> dict[str, DeviceDemand]:
    """Returns the GPUs of the wanted type and size, each with what the task would take of it.

    An advance reservation with GPUs gives only its own.
    """
    match, host = instance
    shares = match.resolved.gpu_shares(host.info)
    demands = {key: DeviceDemand(host.gpus[key], share) for key, share in shares.items()}
    if (reserved := match.resolved.reserved) is None:
        return demands
    own = (each for each in demands.items() if each[1].pool in reserved.pools)
    return {key: DeviceDemand(reserved.pools[pool], share) for key, (pool, share) in own} or demands


def gpu_quota_pools(instance: QueueInstance) -> list[Pool]:
    return [pool_of(instance, demand) for demand in instance[0].gpu_quotas]


def usable_devices(
    instance: QueueInstance, window: Window, spent: Spent = NOTHING_SPENT
) -> dict[str, int]:
    """Returns the GPUs that have room for the task, each with what it would leave free there."""
    allowed = gpu_selection.WHOLE
    for quota in gpu_quota_pools(instance):
        others = spent.get(quota, 0)
        allowed = min(allowed, quota.available(window, allowed + others) - others)
    return {
        device: left_over
        for device, (pool, share) in device_demands(instance).items()
        if share <= allowed
        and (left_over := pool.available(window, gpu_selection.WHOLE) - share) >= 0
    }


def devices(
    instance: QueueInstance, window: Window, spent: Spent = NOTHING_SPENT
) -> tuple[str, ...] | None:
    usable = usable_devices(instance, window, spent)
    return gpu_selection.choose(usable, instance[0].resolved.gpu_count)


def earliest(
    instance: QueueInstance, slots: int, role: Role, since: Moment, length: Seconds
) -> Moment | None:
    """Lets each pool and the calendar put the start off in turn, until all of them agree."""
    match, slots = instance[0], slots_taken(instance, slots)
    amounts = [
        (pool_of(instance, demand), demand.amount.total(slots, is_first=role is Role.FIRST_HOST))
        for demand in match.checked
    ]
    gpus = match.resolved.gpu_count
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
    count, quotas = instance[0].resolved.gpu_count, gpu_quota_pools(instance)
    moments = (
        _earliest_in_all([pool, *quotas], share, since, length)
        for pool, share in device_demands(instance).values()
    )
    soonest = sorted(moment for moment in moments if moment is not None)
    return soonest[count - 1] if len(soonest) >= count else None


def _earliest_in_all(
    pools: list[Pool], amount: int, since: Moment, length: Seconds
) -> Moment | None:
    """Returns a lower bound, which is `since` only if every pool has room then."""
    for pool in pools:
        if (start := pool.earliest(amount, since, length)) is None:
            return None
        since = start
    return since
