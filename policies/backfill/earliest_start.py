"""Finds the earliest start for a task that cannot start now.

The search sweeps forward through time. Queue instances join the sweep in the order in which they
could first have room, so on a large cluster most of them are never looked at.
"""

import heapq
import math
from itertools import count

from rota.model.jobs.request import Resources
from rota.model.units import Moment, to_milli
from rota.policies.backfill.timeline import Window
from rota.policies.order.job_categories import Category
from rota.policies.placement import host_fit
from rota.policies.placement.host_fit import QueueInstance, Role
from rota.policies.placement.host_selection import Placer, calendar_allows, window_for
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, allocate, part_on

EarliestStart = tuple[Moment, Allocation]  # when and where


def find(placer: Placer, category: Category, now: Moment) -> EarliestStart | None:
    """Returns when and where the task can first start, with the fewest slots that it accepts."""
    best = None
    for resolved in category.alternatives:
        found = _Sweep(placer, resolved, category).run(now)
        if found is not None and (best is None or found[0] < best[0]):
            best = found
    return best


class _Sweep:
    def __init__(self, placer: Placer, resolved: ResolvedRequest, category: Category) -> None:
        self._placer, self._resolved, self._category = placer, resolved, category
        self._role = Role.FIRST_HOST if resolved.is_on_one_host else Role.OTHER_HOST
        self._events: list[tuple[Moment, int, QueueInstance | None]] = []  # None retries all
        self._serial = count()
        self._slots: dict[QueueInstance, int] = {}  # the most slots so far
        self._total = 0
        self._retries = {math.inf}

    def run(self, now: Moment) -> EarliestStart | None:
        placer, resolved = self._placer, self._resolved
        resolved.add_new_hosts(placer.index)
        if (since := self._earliest_in_shared_pools(now)) is None:
            return None

        reservable = placer.index.reservable
        matches = [(each, placer.hosts_of(each, reservable)) for each in resolved.matches]
        hosts = 0
        for _, some in matches:
            hosts |= some
        millicpus = 0 if resolved.takes_busy_cpus else to_milli(resolved.cpus_per_host)
        need = Resources() if resolved.reserved else resolved.request.resources
        for soonest, host in placer.index.by_free_time(hosts, millicpus, need):
            if (found := self._sweep_to(max(soonest, since))) is not None:
                return found
            for match, some in matches:
                if some & host.bit and not (match.live_requested and placer.unmet((match, host))):
                    self._schedule((match, host), resolved.per_host, since)
        return self._sweep_to(math.inf)

    def _earliest_in_shared_pools(self, now: Moment) -> Moment | None:
        resolved = self._resolved
        if resolved.reserved is not None:
            return max(now, resolved.reserved.reservation.start)
        since: Moment | None = now
        for demand in resolved.common_demands:
            if demand.shared is not None and since is not None:
                needed = demand.amount.total(resolved.min_slots)
                since = demand.shared.earliest(needed, since, self._category.length)
        return since

    def _schedule(self, instance: QueueInstance, slots: int, since: Moment) -> None:
        length = self._category.length
        if (moment := host_fit.earliest(instance, slots, self._role, since, length)) is not None:
            heapq.heappush(self._events, (moment, next(self._serial), instance))

    def _sweep_to(self, limit: Moment) -> EarliestStart | None:
        resolved = self._resolved
        while self._events and self._events[0][0] <= limit:
            moment, _, instance = heapq.heappop(self._events)
            if (window := window_for(resolved, self._category, moment, is_now=False)) is None:
                continue
            if instance is not None and resolved.is_on_one_host:
                return moment, [part_on(instance, resolved.min_slots, window)]
            if instance is not None:
                self._count(instance, window)
            if self._total >= resolved.min_slots:
                instances = (each for each in self._slots if calendar_allows(each[0], window))
                if allocation := allocate(resolved, instances, resolved.min_slots, window):
                    return moment, allocation
                self._retry_after(moment)
        return None

    def _count(self, instance: QueueInstance, window: Window) -> None:
        resolved = self._resolved
        most = resolved.per_host if isinstance(resolved.rule, int) else resolved.min_slots
        before = self._slots.get(instance, 0)
        room = max(host_fit.room(instance, window, most, self._role), before + 1)
        self._slots[instance] = room
        self._total += room - before
        if room < most:
            self._schedule(instance, room + 1, window.start)

    def _retry_after(self, moment: Moment) -> None:
        """The instances had enough slots in all, but not at one time, or they share a pool."""
        if (change := self._next_change(moment)) not in self._retries:
            self._retries.add(change)
            heapq.heappush(self._events, (change, next(self._serial), None))

    def _next_change(self, moment: Moment) -> Moment:
        changes = [math.inf]
        for instance in self._slots:
            pools = [host_fit.pool_of(instance, demand) for demand in instance[0].checked]
            pools += (each.pool for each in host_fit.device_demands(instance).values())
            pools += host_fit.gpu_quota_pools(instance)
            changes += (pool.next_release(moment) for pool in pools)
        for calendar in {match.calendar for match, _ in self._slots}:
            opening = calendar and calendar.earliest_start(moment, self._category.length)
            if opening and opening > moment:
                changes.append(opening)
        return min(changes)
