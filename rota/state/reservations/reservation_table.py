"""Keeps the advance reservations, books them in the pools, and starts and ends them on time."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rota.model.cluster.reservations import AdvanceReservation
from rota.model.errors import NotFound
from rota.model.jobs.attempts import StopReason
from rota.model.jobs.job import Cause, JobSpec
from rota.model.jobs.states import QUEUED
from rota.model.messages.store_changes import Snapshot
from rota.model.units import Moment
from rota.policies.backfill.reservations import Booked, book, bookings
from rota.policies.backfill.timeline import Pool, ReservedPool
from rota.policies.order.job_categories import Category
from rota.policies.placement.resolved_request import ReservedResources
from rota.policies.placement.slot_allocation import charges
from rota.state.attempts.allocations import allocation_of
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox

EXPIRED = Cause("reservation_ended", "its advance reservation has ended")


class Reservations:
    def __init__(self, snapshot: Snapshot, hosts: HostTable, outbox: Outbox) -> None:
        self._hosts = hosts
        self._outbox = outbox
        self.last_id = snapshot.last_reservation
        self._all = {reservation.id: reservation for reservation in snapshot.reservations}
        self._bookings: dict[int, Booked] = {}
        self._over: set[int] = set()  # kept until their last tasks have gone

    def __iter__(self) -> Iterator[AdvanceReservation]:
        return iter(self._all.values())

    def __contains__(self, key: int) -> bool:
        return key in self._all and key not in self._over

    def __getitem__(self, key: int) -> AdvanceReservation:
        if key not in self:
            raise NotFound(f"there is no reservation {key}; `rota reservations` lists them")
        return self._all[key]

    @property
    def hosts(self) -> set[str]:
        return {grant.host for each in self for grant in each.grants}

    def category(self, spec: JobSpec) -> Category:
        """Returns the category for placing a reservation, to which quotas do not apply."""
        categories = self._hosts.categories
        access = categories.access(spec.user, spec.project, spec.unix_groups)
        return categories.category(spec.request, spec.limits.cpu_time, access._replace(quotas=()))

    def restore(self) -> None:
        """Books all reservations in pools that have just been rebuilt."""
        for reservation in self:
            self._book(reservation)

    def add(self, reservation: AdvanceReservation) -> None:
        self.last_id = reservation.id
        self._all[reservation.id] = self._outbox.changes.reservations[reservation.id] = reservation
        self._book(reservation)

    def end_now(self, key: int, now: Moment) -> None:
        shortened = replace(self[key], end=now)
        self._all[key] = self._outbox.changes.reservations[key] = shortened
        self._hosts.categories.reserved[key].reservation = shortened

    def _book(self, reservation: AdvanceReservation) -> None:
        resolved = self.category(reservation.spec).alternatives[0]
        amounts: Counter[Pool] = Counter()
        asked = resolved.request, resolved.cpu_time, resolved.access
        allocation = allocation_of(self._hosts, *asked, reservation.grants)
        for pool, amount in charges(allocation, is_protected=True):
            amounts[pool] += amount

        reserved = self._hosts.categories.reserved[reservation.id] = ReservedResources(reservation)
        holder = f"reservation {reservation.id}"
        booked = bookings(amounts.items(), reservation.start, reservation.end, holder)
        self._bookings[reservation.id] = booked
        book(booked)

        # CPUs that subordinate queues hold can be preempted, so the reservation does not lack them.
        hosts = [part.host for part in allocation]
        above = {h.cpus: h.pools[key] for h in hosts if (key := h.host_class.hierarchy.widest)}
        for pool, amount in amounts.items():
            if pool.label.code != "exclusive" or amount > 1:
                reserved.pools[pool] = ReservedPool(above.get(pool, pool), amount)

    @property
    def next_change(self) -> Moment:
        if not self._all:
            return math.inf
        reserved = self._hosts.categories.reserved
        coming = (each for each in self if each.id not in self._over)
        changes = (each.end if reserved[each.id].is_active else each.start for each in coming)
        return min(changes, default=math.inf)

    def start_and_end(self, jobs: JobTable, attempts: AttemptTable, now: Moment) -> None:
        for reservation in list(self) if self._all else ():
            reserved = self._hosts.categories.reserved[reservation.id]
            if not reserved.is_active and now >= min(reservation.start, reservation.end):
                reserved.is_active = True
                for pool, booking in self._bookings[reservation.id]:
                    pool.unbook(booking)
                    pool.take(booking.amount, booking.end)
                self._hosts_changed(reservation, has_gained=False)
            if now >= reservation.end and reservation.id not in self._over:
                self._over.add(reservation.id)
                _cancel_jobs(reservation.id, jobs, attempts, now)
            if reservation.id in self._over and not any(p.used for p in reserved.pools.values()):
                self._drop(reservation)

    def _drop(self, reservation: AdvanceReservation) -> None:
        for pool, booking in self._bookings.pop(reservation.id):
            pool.release(booking.amount, booking.end)
        self._hosts_changed(reservation, has_gained=True)
        self._over.remove(reservation.id)
        del self._all[reservation.id], self._hosts.categories.reserved[reservation.id]
        self._outbox.changes.reservations[reservation.id] = None

    def _hosts_changed(self, reservation: AdvanceReservation, *, has_gained: bool) -> None:
        for grant in reservation.grants:
            self._hosts.index.update(self._hosts[grant.host], has_gained=has_gained)
            self._hosts.changed[self._hosts[grant.host]] = None


def _cancel_jobs(key: int, jobs: JobTable, attempts: AttemptTable, now: Moment) -> None:
    for job in [job for job in jobs if job.spec.request.reservation == key]:
        jobs.withdraw(job, job.all_tasks, QUEUED, EXPIRED, now)
    for attempt in attempts:
        if attempt.request.reservation == key and attempt.stop_reason is not StopReason.CANCEL:
            attempts.recall(attempt, StopReason.EXPIRE)
