"""Advance reservations: booked in the pools until they begin, and then taken from them."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from rota.model.cluster.reservations import AdvanceReservation
from rota.model.errors import NotFound
from rota.model.jobs.attempts import Intent
from rota.model.jobs.job import Cause, JobSpec
from rota.model.jobs.states import QUEUED
from rota.model.messages.store_changes import Snapshot
from rota.model.units import Moment
from rota.policies.backfill.timeline import Booking, Pool, ReservedPool
from rota.policies.order.job_categories import Category
from rota.policies.placement.resolved_request import Enclosure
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
        self._bookings: dict[int, list[tuple[Pool, Booking]]] = {}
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
        """Quotas have no say in a reservation."""
        catalog = self._hosts.catalog
        clearance = catalog.clearance(spec.user, spec.project, spec.unix_groups)
        return catalog.category(spec.request, spec.limits.cpu_time, clearance._replace(quotas=()))

    def restore(self) -> None:
        """Book them all in pools that have been made afresh."""
        for reservation in self:
            self._book(reservation)

    def add(self, reservation: AdvanceReservation) -> None:
        self.last_id = reservation.id
        self._all[reservation.id] = self._outbox.changes.reservations[reservation.id] = reservation
        self._book(reservation)

    def end_now(self, key: int, now: Moment) -> None:
        shortened = replace(self[key], end=now)
        self._all[key] = self._outbox.changes.reservations[key] = shortened
        self._hosts.catalog.enclosures[key].reservation = shortened

    def _book(self, reservation: AdvanceReservation) -> None:
        shape = self.category(reservation.spec).shapes[0]
        amounts: Counter[Pool] = Counter()
        for pool, amount in charges(
            allocation_of(self._hosts, shape, reservation.grants), is_firm=True
        ):
            amounts[pool] += amount

        enclosure = self._hosts.catalog.enclosures[reservation.id] = Enclosure(reservation)
        bookings = self._bookings[reservation.id] = []
        # Where subordinates can give way, what they hold is no overdraft.
        hosts = [self._hosts[grant.host] for grant in reservation.grants]
        above = {
            host.cpus: host.pools[key] for host in hosts if (key := host.kind.hierarchy.widest)
        }
        for pool, amount in amounts.items():
            booking = Booking(
                reservation.start, reservation.end, amount, f"reservation {reservation.id}"
            )
            pool.book(booking)
            bookings.append((pool, booking))
            if pool.topic.code != "exclusive" or amount > 1:
                enclosure.pools[pool] = ReservedPool(above.get(pool, pool), amount)

    @property
    def next_turn(self) -> Moment:
        if not self._all:
            return math.inf
        enclosures = self._hosts.catalog.enclosures
        coming = (each for each in self if each.id not in self._over)
        turns = (each.end if enclosures[each.id].is_active else each.start for each in coming)
        return min(turns, default=math.inf)

    def turn(self, jobs: JobTable, attempts: AttemptTable, now: Moment) -> None:
        for reservation in list(self) if self._all else ():
            enclosure = self._hosts.catalog.enclosures[reservation.id]
            if not enclosure.is_active and now >= min(reservation.start, reservation.end):
                enclosure.is_active = True
                for pool, booking in self._bookings[reservation.id]:
                    pool.unbook(booking)
                    pool.take(booking.amount, booking.end)
                self._note(reservation, has_gained=False)
            if now >= reservation.end and reservation.id not in self._over:
                self._over.add(reservation.id)
                _clear_out(reservation.id, jobs, attempts, now)
            if reservation.id in self._over and not any(
                pool.used for pool in enclosure.pools.values()
            ):
                self._drop(reservation)

    def _drop(self, reservation: AdvanceReservation) -> None:
        for pool, booking in self._bookings.pop(reservation.id):
            pool.give_back(booking.amount, booking.end)
        self._note(reservation, has_gained=True)
        self._over.remove(reservation.id)
        del self._all[reservation.id], self._hosts.catalog.enclosures[reservation.id]
        self._outbox.changes.reservations[reservation.id] = None

    def _note(self, reservation: AdvanceReservation, *, has_gained: bool) -> None:
        for grant in reservation.grants:
            self._hosts.index.note(self._hosts[grant.host], has_gained=has_gained)
            self._hosts.changed[self._hosts[grant.host]] = None


def _clear_out(key: int, jobs: JobTable, attempts: AttemptTable, now: Moment) -> None:
    for job in [job for job in jobs if job.spec.request.reservation == key]:
        jobs.withdraw(job, job.whole, QUEUED, EXPIRED, now)
    for attempt in attempts:
        if attempt.request.reservation == key and attempt.intent is not Intent.CANCEL:
            attempts.recall(attempt, Intent.EXPIRE)
