"""One cycle's reservations. What starts after them must fit round them, which is backfill."""

from collections import Counter
from typing import NamedTuple

from rota.model.jobs import Job
from rota.model.queues import BackfillSettings
from rota.model.units import Moment
from rota.policies import foresight
from rota.policies.allocation import Allocation, Charge, charges
from rota.policies.categories import Category
from rota.policies.placement import Placer
from rota.policies.timeline import Booking, Pool


class Reservation(NamedTuple):
    job: Job
    start: Moment
    end: Moment
    allocation: Allocation


class Plan:
    """Its bookings stand in the pools until it is cancelled."""

    def __init__(self, placer: Placer, settings: BackfillSettings, now: Moment) -> None:
        self._placer, self._settings, self._now = placer, settings, now
        self.reservations: list[Reservation] = []
        self._counts: Counter[Category] = Counter()
        self._booked: list[tuple[Pool, Booking]] = []

    @property
    def is_full(self) -> bool:
        return len(self.reservations) >= self._settings.reservations

    def reserve(self, job: Job, category: Category, tasks: int) -> bool:
        """For up to so many of a job's tasks. Says whether a later job like it could reserve."""
        settings = self._settings
        enclosure = category.shapes[0].enclosure
        if enclosure is not None and not enclosure.is_active:
            return False
        for _ in range(max(tasks, 1)):
            if self.is_full or self._counts[category] >= settings.alike:
                return False
            if (prospect := foresight.earliest(self._placer, category, self._now)) is None:
                return False
            start, allocation = prospect
            limit = category.request.time_limit or settings.default_duration
            self.reservations.append(
                Reservation(job, start, start + limit + settings.offset, allocation)
            )
            self._counts[category] += 1
            taken = charges(allocation)
            self.book(taken, start, self.reservations[-1].end, f"job {job.id}")

            # An owner who waits for their own quota must not use up everybody's reservations.
            if any(pool.topic.code == "quota" and pool.free < amount for pool, amount in taken):
                return False
        return True

    def book(self, taken: list[Charge], start: Moment, end: Moment, holder: str) -> None:
        for pool, amount in taken:
            booking = Booking(start, end, amount, holder)
            pool.book(booking)
            self._booked.append((pool, booking))

    def cancel(self) -> None:
        while self._booked:
            pool, booking = self._booked.pop()
            pool.unbook(booking)
