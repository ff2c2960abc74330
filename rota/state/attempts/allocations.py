"""What each attempt holds in the pools, and until when it is expected to."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from rota.model.jobs.attempts import Attempt, Grant, Pause
from rota.model.jobs.job import JobSpec
from rota.model.settings.queues import BackfillSettings
from rota.model.units import Moment
from rota.policies.placement.resolved_request import Shape
from rota.policies.placement.slot_allocation import Allocation, Charge, Part, charges
from rota.state.hosts.host_table import HostTable


class Hold(Struct, eq=False, gc=False):
    attempt: Attempt
    allocation: Allocation
    charges: list[Charge]
    until: Moment


class Holds:
    def __init__(self, hosts: HostTable) -> None:
        self._hosts = hosts
        self._holds: dict[int, Hold] = {}
        self._ends: list[tuple[Moment, int]] = []  # a heap; some are outdated
        self.has_surprises = False  # something has ended early, or late

    def __iter__(self) -> Iterator[Hold]:
        return iter(self._holds.values())

    def forget(self) -> None:
        """The pools have been made afresh."""
        self._holds.clear()
        self._ends.clear()

    def restore(self, attempt: Attempt, spec: JobSpec, now: Moment) -> None:
        catalog = self._hosts.catalog
        clearance = catalog.clearance(spec.user, spec.project, spec.unix_groups)
        shape = catalog.shape(attempt.request, spec.limits.cpu_time, clearance)
        self.take(attempt, allocation_of(self._hosts, shape, attempt.grants), now)

    def take(self, attempt: Attempt, allocation: Allocation, now: Moment) -> None:
        """A look-ahead task gets its host's CPUs and memory only once it has started."""
        offer = allocation[0].seat[0]
        if attempt.started_at is None:
            taken = list(allocation[0].charges(offer.own, is_first=True))
        else:
            taken = charges(allocation, is_firm=attempt.pauses == Pause.HAND)
        until = _expected_end(attempt, offer.shape, self._hosts.site.settings.backfill, now)
        self._holds[attempt.id] = Hold(attempt, allocation, taken, until)
        for pool, amount in taken:
            pool.take(amount, until)
        for part in allocation if taken else ():
            if attempt.started_at is not None:
                part.seat[1].attempts[attempt.id] = attempt
            self._note(part, has_gained=False)

        if taken:
            heapq.heappush(self._ends, (until, attempt.id))
        if len(self._ends) > 2 * len(self._holds) + 1000:
            self._ends = sorted((hold.until, key) for key, hold in self._holds.items())

    def release(self, attempt: Attempt) -> Allocation:
        hold = self._holds.pop(attempt.id)
        for pool, amount in hold.charges:
            pool.give_back(amount, hold.until)
        for part in hold.allocation if hold.charges else ():
            part.seat[1].attempts.pop(attempt.id, None)
            self._note(part, has_gained=True)
        return hold.allocation

    def end(self, attempt: Attempt, now: Moment) -> None:
        self.has_surprises |= self._holds[attempt.id].until > now
        self.release(attempt)

    def renew(self, attempt: Attempt, now: Moment) -> None:
        """It has started, been suspended or resumed, or run past its expected end."""
        self.has_surprises = True
        self.take(attempt, self.release(attempt), now)

    @contextmanager
    def ending_at(self, ends: Callable[[Attempt], Moment]) -> Iterator[None]:
        """For a moment, the pools expect each attempt's end when `ends` says."""
        moved = [(hold, ends(hold.attempt)) for hold in self]
        for hold, until in moved:
            self._shift(hold, hold.until, until)
        try:
            yield
        finally:
            for hold, until in moved:
                self._shift(hold, until, hold.until)

    def _shift(self, hold: Hold, before: Moment, after: Moment) -> None:
        for pool, amount in hold.charges:
            pool.give_back(amount, before)
            pool.take(amount, after)
        for part in hold.allocation:
            self._hosts.index.note(part.seat[1], has_gained=False)

    def _note(self, part: Part, *, has_gained: bool) -> None:
        hosts, host = self._hosts, part.seat[1]
        hosts.index.note(host, has_gained=has_gained)
        if hosts.site.reacts_everywhere:
            hosts.change_all()
        elif host.kind.reacts or host.closed or host.has_victims:
            hosts.changed[host] = None

    @property
    def next_end(self) -> Moment:
        while self._ends:
            until, key = self._ends[0]
            if key in self._holds and self._holds[key].until == until:
                return until
            heapq.heappop(self._ends)
        return math.inf

    def renew_overdue(self, now: Moment) -> None:
        while self._ends and self._ends[0][0] <= now:
            until, key = heapq.heappop(self._ends)
            if key in self._holds and self._holds[key].until == until:
                self.renew(self._holds[key].attempt, now)


def allocation_of(hosts: HostTable, shape: Shape, grants: tuple[Grant, ...]) -> Allocation:
    return [
        Part(
            (shape.offer(hosts[each.host].kind, each.queue), hosts[each.host]),
            each.resources.cpus,
            each.gpus,
        )
        for each in grants
    ]


def _expected_end(
    attempt: Attempt, shape: Shape, settings: BackfillSettings, now: Moment
) -> Moment:
    """Always after `now`. What overruns is put off in set steps, so a restart finds the same."""
    limit, unknown = attempt.request.time_limit, settings.default_duration
    started_at = now if attempt.started_at is None else attempt.started_at
    end = (
        started_at + ((limit or attempt.forecast or unknown) + settings.offset) + attempt.paused_for
    )
    while limit is None and end <= now:  # what has outlived a guess may well run as long again
        end += max(end - started_at, 1.0)
    step = max(settings.offset, 1.0) if limit else unknown
    if attempt.paused_at is not None:
        end, step = end + unknown, unknown
    if shape.enclosure is not None and end > shape.enclosure.reservation.end:
        end, step = shape.enclosure.reservation.end, max(settings.offset, 1.0)
    if end <= now:
        end += step * (math.floor((now - end) / step) + 1)
    return max(end, math.nextafter(now, math.inf))
