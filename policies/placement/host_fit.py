"""Whether and when a task fits one seat: one queue on one host."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import Pool, Window
from rota.policies.placement import gpu_selection
from rota.policies.placement.host_classes import GPUS
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import Offer
from rota.policies.placement.resource_demand import Need

Seat = tuple[Offer, Host]
Spent = Mapping[Pool, int]  # what the task's other slots take

_NOTHING: Spent = {}
_NO_GPU = Pool(0, GPUS)


class Role(IntEnum):
    MORE = 0  # further slots on a host that the task has already
    OTHER = 1
    FIRST = 2  # where the command runs


class Shortfall(NamedTuple):
    pool: Pool
    needed: int
    available: int


def pool_of(seat: Seat, need: Need) -> Pool:
    pool, enclosure = need.pool_on(seat[1]), seat[0].shape.enclosure
    return pool if enclosure is None else enclosure.pools.get(pool, pool)


def room(seat: Seat, window: Window, wanted: int, role: Role, spent: Spent = _NOTHING) -> int:
    """How many of the wanted slots it has."""
    offer, host = seat
    is_enclosed = offer.shape.enclosure is not None
    for need in offer.checked:
        amount = need.amount
        fixed = (amount.per_host if role else 0) + (amount.once if role is Role.FIRST else 0)
        if not (enough := fixed + amount.per_slot * wanted):
            continue
        pool = pool_of(seat, need) if is_enclosed else need.pool_on(host)
        others = spent.get(pool, 0)
        if (free := pool.available(window, enough + others) - others) < enough:
            if not amount.per_slot or free < fixed + amount.per_slot:
                return 0
            wanted = (free - fixed) // amount.per_slot
    if role and offer.shape.request.resources.gpus and devices(seat, window) is None:
        return 0
    return wanted


def shortfalls(seat: Seat, window: Window, slots: int) -> Iterator[Shortfall]:
    """What keeps so many slots off it, if the command is to run there. GPUs come first."""
    need = seat[0].shape.request.resources
    if need.gpus and devices(seat, window) is None:
        share, pools = gpu_selection.share_of_each(need), device_pools(seat).values()
        free = {pool: pool.available(window, gpu_selection.WHOLE) for pool in pools}
        lacking = [pool for pool, amount in free.items() if amount < share]
        most = (len(free) - len(lacking)) * share or max(free.values(), default=0) * (need.gpus < 1)
        nearest = max(lacking, key=lambda pool: pool.free, default=_NO_GPU)
        yield Shortfall(nearest, share * gpu_selection.device_count(need), most)
    for each in seat[0].checked:
        pool, needed = pool_of(seat, each), each.amount.total(slots)
        if (available := pool.available(window, needed)) < needed:
            yield Shortfall(pool, needed, available)


def device_pools(seat: Seat) -> dict[str, Pool]:
    """Inside an advance reservation that has GPUs, only those."""
    offer, host = seat
    wanted, enclosure = offer.shape.request.resources.gpu_type, offer.shape.enclosure
    pools = {
        key: host.gpus[key]
        for key, name in host.info.gpus.items()
        if gpu_selection.is_type(wanted, name)
    }
    inner = enclosure.pools if enclosure else {}
    return {key: inner[pool] for key, pool in pools.items() if pool in inner} or pools


def devices(seat: Seat, window: Window) -> tuple[str, ...] | None:
    pools = device_pools(seat).items()
    free = (
        gpu_selection.Device(key, pool.available(window, gpu_selection.WHOLE))
        for key, pool in pools
    )
    return gpu_selection.choose(free, seat[0].shape.request.resources)


def earliest(seat: Seat, slots: int, role: Role, since: Moment, length: Seconds) -> Moment | None:
    """Each thing that it needs may put the start off, until all agree."""
    offer = seat[0]
    amounts = [
        (pool_of(seat, need), need.amount.total(slots, is_first=role is Role.FIRST))
        for need in offer.checked
    ]
    is_plain = len(amounts) == 1 and not offer.calendar and not offer.shape.request.resources.gpus
    while True:
        start: Moment | None = since
        for pool, amount in amounts:
            if amount and start is not None:
                start = pool.earliest(amount, start, length)
        if start is not None and offer.shape.request.resources.gpus:
            start = _earliest_devices(seat, start, length)
        if start is not None and offer.calendar is not None:
            start = offer.calendar.opening(start, length)
        if start is None or start == since or is_plain:
            return start
        since = start


def _earliest_devices(seat: Seat, since: Moment, length: Seconds) -> Moment | None:
    need = seat[0].shape.request.resources
    share, count = gpu_selection.share_of_each(need), gpu_selection.device_count(need)
    moments = (pool.earliest(share, since, length) for pool in device_pools(seat).values())
    soonest = sorted(moment for moment in moments if moment is not None)
    return soonest[count - 1] if len(soonest) >= count else None
