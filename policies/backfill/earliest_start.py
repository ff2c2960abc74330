"""The earliest start for a task that cannot start now.

Seats join a sweep through time in the order in which they could first have room, so that on a
large cluster most are never looked at.
"""

import heapq
import math
from itertools import count

from rota.model.units import Moment
from rota.policies.backfill.timeline import Window
from rota.policies.order.job_categories import Category
from rota.policies.placement import host_fit
from rota.policies.placement.host_fit import Role, Seat
from rota.policies.placement.host_selection import Placer, is_on, window_for
from rota.policies.placement.resolved_request import Shape
from rota.policies.placement.slot_allocation import Allocation, allocate, part_on

Opening = tuple[Moment, Allocation]  # when and where


def earliest(placer: Placer, category: Category, now: Moment) -> Opening | None:
    """For the fewest slots that it can use."""
    best = None
    for shape in category.shapes:
        found = _Sweep(placer, shape, category).run(now)
        if found is not None and (best is None or found[0] < best[0]):
            best = found
    return best


class _Sweep:
    def __init__(self, placer: Placer, shape: Shape, category: Category) -> None:
        self._placer, self._shape, self._category = placer, shape, category
        self._role = Role.FIRST if shape.is_on_one_host else Role.OTHER
        self._events: list[tuple[Moment, int, Seat | None]] = []  # None: try all seats again
        self._serial = count()
        self._rooms: dict[Seat, int] = {}  # the most that each seat has had so far
        self._total = 0
        self._retries = {math.inf}

    def run(self, now: Moment) -> Opening | None:
        placer, shape = self._placer, self._shape
        shape.catch_up(placer.index)
        if (since := self._first_chance(now)) is None:
            return None

        offers = [(each, placer.hosts_of(each, placer.index.reservable)) for each in shape.offers]
        hosts = 0
        for _, some in offers:
            hosts |= some
        cpus = 0 if shape.takes_busy_cpus else shape.unit
        memory = 0 if shape.enclosure else shape.request.resources.memory
        for soonest, host in placer.index.by_soonest(hosts, cpus, memory):
            if (found := self._sweep_to(max(soonest, since))) is not None:
                return found
            for offer, some in offers:
                if some & host.bit and not (offer.live_wants and placer.unmet((offer, host))):
                    self._await((offer, host), shape.unit, since)
        return self._sweep_to(math.inf)

    def _first_chance(self, now: Moment) -> Moment | None:
        shape = self._shape
        if shape.enclosure is not None:
            return max(now, shape.enclosure.reservation.start)
        since: Moment | None = now
        for need in shape.common:
            if need.shared is not None and since is not None:
                needed = need.amount.total(shape.least)
                since = need.shared.earliest(needed, since, self._category.length)
        return since

    def _await(self, seat: Seat, slots: int, since: Moment) -> None:
        length = self._category.length
        if (moment := host_fit.earliest(seat, slots, self._role, since, length)) is not None:
            heapq.heappush(self._events, (moment, next(self._serial), seat))

    def _sweep_to(self, limit: Moment) -> Opening | None:
        shape = self._shape
        while self._events and self._events[0][0] <= limit:
            moment, _, seat = heapq.heappop(self._events)
            if (window := window_for(shape, self._category, moment, is_now=False)) is None:
                continue
            if seat is not None and shape.is_on_one_host:
                return moment, [part_on(seat, shape.least, window)]
            if seat is not None:
                self._count(seat, window)
            if self._total >= shape.least:
                seats = (each for each in self._rooms if is_on(each[0], window))
                if (allocation := allocate(shape, seats, shape.least, window)) is not None:
                    return moment, allocation
                self._retry_after(moment)
        return None

    def _count(self, seat: Seat, window: Window) -> None:
        shape = self._shape
        most = shape.unit if isinstance(shape.allocation, int) else shape.least
        before = self._rooms.get(seat, 0)
        self._rooms[seat] = room = max(host_fit.room(seat, window, most, self._role), before + 1)
        self._total += room - before
        if room < most:
            self._await(seat, room + 1, window.start)

    def _retry_after(self, moment: Moment) -> None:
        """The seats have had room enough, but not together, or they compete for one pool."""
        if (change := self._next_change(moment)) not in self._retries:
            self._retries.add(change)
            heapq.heappush(self._events, (change, next(self._serial), None))

    def _next_change(self, moment: Moment) -> Moment:
        changes = [math.inf]
        for seat in self._rooms:
            pools = [host_fit.pool_of(seat, need) for need in seat[0].checked]
            pools += host_fit.device_pools(seat).values()
            changes += (pool.next_release(moment) for pool in pools)
        for calendar in {offer.calendar for offer, _ in self._rooms}:
            opening = calendar and calendar.opening(moment, self._category.length)
            if opening and opening > moment:
                changes.append(opening)
        return min(changes)
