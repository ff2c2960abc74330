"""Charges each attempt to the resource pools, and tracks when it is expected to end."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from rota.model.jobs.attempts import Attempt, Grant, PauseReason
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.queues import BackfillSettings
from rota.model.units import Moment, Seconds
from rota.policies.limits.applicable_rules import OwnerAccess
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, Charge, Part, charges
from rota.state.hosts.host_table import HostTable


class HeldAllocation(Struct, eq=False, gc=False):
    attempt: Attempt
    allocation: Allocation
    charges: list[Charge]
    until: Moment


class Allocations:
    def __init__(self, hosts: HostTable) -> None:
        self._hosts = hosts
        self._held: dict[int, HeldAllocation] = {}
        self._ends: list[tuple[Moment, int]] = []  # a heap, in which some entries are outdated
        self.has_plan_changes = False  # whether an attempt has ended early or late
        self.preemptible: dict[int, HeldAllocation] = {}  # by attempt

    def __iter__(self) -> Iterator[HeldAllocation]:
        return iter(self._held.values())

    def of(self, attempt: Attempt) -> HeldAllocation:
        return self._held[attempt.id]

    def forget(self) -> None:
        """Forgets all allocations. Call it when the pools have been rebuilt."""
        self._held.clear()
        self._ends.clear()
        self.preemptible.clear()

    def restore(self, attempt: Attempt, spec: JobSpec, now: Moment) -> None:
        categories = self._hosts.categories
        access = categories.access(spec.user, spec.project, spec.unix_groups)
        asked = attempt.request, spec.limits.cpu_time, access
        self.take(attempt, allocation_of(self._hosts, *asked, attempt.grants), now)

    def take(self, attempt: Attempt, allocation: Allocation, now: Moment) -> None:
        """A look-ahead task gets its host's CPUs and memory only once it has started."""
        match = allocation[0].match
        if attempt.started_at is None:
            taken = allocation[0].charges(match.ahead, is_first=True)
        else:
            taken = charges(allocation, is_protected=attempt.pauses == PauseReason.MANUAL)
        until = _expected_end(attempt, match.resolved, self._hosts.classes.settings.backfill, now)
        held = self._held[attempt.id] = HeldAllocation(attempt, allocation, taken, until)
        if attempt.request.preemptible:
            self.preemptible[attempt.id] = held
        for pool, amount in taken:
            pool.take(amount, until)
        for part in allocation if taken else ():
            if attempt.started_at is not None:
                part.host.attempts[attempt.id] = attempt
            self._host_changed(part, has_gained=False)

        if taken:
            heapq.heappush(self._ends, (until, attempt.id))
        if len(self._ends) > 2 * len(self._held) + 1000:
            self._ends = sorted((held.until, key) for key, held in self._held.items())

    def release(self, attempt: Attempt) -> Allocation:
        held = self._held.pop(attempt.id)
        self.preemptible.pop(attempt.id, None)
        for pool, amount in held.charges:
            pool.release(amount, held.until)
        for part in held.allocation if held.charges else ():
            part.host.attempts.pop(attempt.id, None)
            self._host_changed(part, has_gained=True)
        return held.allocation

    def end(self, attempt: Attempt, now: Moment) -> None:
        self.has_plan_changes |= self._held[attempt.id].until > now
        self.release(attempt)

    def renew(self, attempt: Attempt, now: Moment) -> None:
        """Call this when an attempt starts, is suspended or resumed, or overruns."""
        self.has_plan_changes = True
        self.take(attempt, self.release(attempt), now)

    @contextmanager
    def ending_at(self, ends: Callable[[Attempt], Moment]) -> Iterator[None]:
        """Temporarily makes the pools expect each attempt to end when `ends` says."""
        moved = [(held, ends(held.attempt)) for held in self]
        for held, until in moved:
            self._shift(held, held.until, until)
        try:
            yield
        finally:
            for held, until in moved:
                self._shift(held, until, held.until)

    def _shift(self, held: HeldAllocation, before: Moment, after: Moment) -> None:
        for pool, amount in held.charges:
            pool.release(amount, before)
            pool.take(amount, after)
        for part in held.allocation:
            self._hosts.index.update(part.host, has_gained=False)

    def _host_changed(self, part: Part, *, has_gained: bool) -> None:
        hosts, host = self._hosts, part.host
        hosts.index.update(host, has_gained=has_gained)
        if hosts.classes.reacts_everywhere:
            hosts.change_all()
        elif host.host_class.reacts_to_tasks or host.closed or host.has_victims:
            hosts.changed[host] = None

    @property
    def next_end(self) -> Moment:
        while self._ends:
            until, key = self._ends[0]
            if key in self._held and self._held[key].until == until:
                return until
            heapq.heappop(self._ends)
        return math.inf

    def renew_overdue(self, now: Moment) -> None:
        if not self._ends or self._ends[0][0] > now:
            return
        while self.next_end <= now:
            _, key = heapq.heappop(self._ends)
            self.renew(self._held[key].attempt, now)


def allocation_of(
    hosts: HostTable,
    request: ResourceRequest,
    cpu_time: Seconds | None,
    access: OwnerAccess,
    grants: tuple[Grant, ...],
) -> Allocation:
    gpu_names = (hosts[each.host].info.gpus.get(key, "") for each in grants for key in each.gpus)
    gpu_group = hosts.categories.projects.group_of(gpu_names)
    resolved = hosts.categories.resolve(request, cpu_time, access, gpu_group)
    parts = []
    for grant in grants:
        host = hosts[grant.host]
        match = resolved.match(host.host_class, grant.queue)
        parts.append(Part(match, host, grant.resources.slots, grant.gpus, grant.resources))
    return parts


def _expected_end(
    attempt: Attempt, resolved: ResolvedRequest, settings: BackfillSettings, now: Moment
) -> Moment:
    """Returns a time after `now`. An overrun moves it in fixed steps, so a restart agrees."""
    limit, unknown = attempt.request.time_limit, settings.default_duration
    started_at = now if attempt.started_at is None else attempt.started_at
    length = (limit or attempt.forecast or unknown) + settings.offset
    end = started_at + length + attempt.paused_for
    if end > now and attempt.paused_at is None and resolved.reserved is None:
        return end

    while limit is None and end <= now:  # A task that outlives a guess may run as long again.
        end += max(end - started_at, 1.0)
    step = max(settings.offset, 1.0) if limit else unknown
    if attempt.paused_at is not None:
        end, step = end + unknown, unknown
    if resolved.reserved is not None and end > resolved.reserved.reservation.end:
        end, step = resolved.reserved.reservation.end, max(settings.offset, 1.0)
    if end <= now:
        end += step * (math.floor((now - end) / step) + 1)
    return max(end, math.nextafter(now, math.inf))
