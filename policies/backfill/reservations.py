"""Plans reservations for waiting jobs. A later job may backfill if it delays none of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from msgspec import Struct

from rota.model.jobs.job import Job
from rota.model.settings.queues import BackfillSettings
from rota.model.units import Moment, Seconds
from rota.policies.backfill import earliest_start
from rota.policies.backfill.timeline import UNBOOKED, Booking, Pool, Window
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_selection import Placer
from rota.policies.placement.slot_allocation import Allocation, Charge, charges
from rota.policies.projects.project_tree import PROJECT_POOLS

Key = TypeVar("Key")
Booked = list[tuple[Pool, Booking]]


class Reservation(Struct, frozen=True):
    job: Job
    category: Category
    start: Moment
    end: Moment
    allocation: Allocation
    booked: Booked
    scarce: object | None


class BackfillPlan:
    """The reservations of one cycle. They stay booked in the pools until they are removed."""

    def __init__(
        self, placer: Placer, settings: BackfillSettings, duration: Callable[[Job], Seconds]
    ) -> None:
        self._placer, self._settings, self._duration = placer, settings, duration
        self.by_job: dict[Job, list[Reservation]] = {}
        self.by_category: dict[Category, int] = {}
        self._by_scarce: dict[object, int] = {}
        self._count = self._ordinary = 0
        self.is_full = settings.reservations <= 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Reservation]:
        return (each for own in self.by_job.values() for each in own)

    def reserve(self, job: Job, category: Category, tasks: int, now: Moment) -> bool:
        """Reserves for up to `tasks` tasks. Returns whether a later job like it could reserve."""
        reserved = category.alternatives[0].reserved
        if reserved is not None and not reserved.is_active:
            return False
        settings, scarce = self._settings, _scarce_resource(category)
        for _ in range(max(tasks, 1)):
            if self.is_full or self.by_category.get(category, 0) >= settings.alike:
                return False
            if scarce is not None and (
                self._by_scarce.get(scarce, 0) >= settings.alike
                or len(self._by_scarce) > settings.reservations
            ):
                return False
            if (opening := earliest_start.find(self._placer, category, now)) is None:
                return False
            start, allocation = opening
            end = start + (self._duration(job) + settings.offset)
            taken = charges(allocation)
            if category.alternatives[0].access.project is not None:
                taken = _worth_booking(taken, Window(now, now + category.length, True))
            booked = bookings(taken, start, end, f"job {job.id}")
            self.add(Reservation(job, category, start, end, allocation, booked, scarce))
        return True

    def booking_names(self, category: Category) -> set[str]:
        """Returns the names under which the category's jobs have booked."""
        return {each.booked[0][1].holder for each in self if each.category is category}

    def add(self, reservation: Reservation) -> None:
        book(reservation.booked)
        self.by_job.setdefault(reservation.job, []).append(reservation)
        self._update_counts(reservation, 1)

    def remove(self, job: Job) -> list[Reservation]:
        removed = self.by_job.pop(job, [])
        for reservation in removed:
            for pool, booking in reservation.booked:
                pool.unbook(booking, keep_profile=True)
            self._update_counts(reservation, -1)
        return removed

    def _update_counts(self, reservation: Reservation, change: int) -> None:
        self._count += change
        _add(self.by_category, reservation.category, change)
        if reservation.scarce is None:
            self._ordinary += change
            self.is_full = self._ordinary >= self._settings.reservations
        else:
            _add(self._by_scarce, reservation.scarce, change)

    def unbook_all(self) -> None:
        """Frees all that the plan has booked. The plan can still be read afterwards."""
        for own in reversed(self.by_job.values()):
            for reservation in reversed(own):
                unbook(reservation.booked)


def _worth_booking(taken: list[Charge], from_now: Window) -> list[Charge]:
    """A task that waits for its project's guarantee or limit books no room on hosts.

    That room would stand idle meanwhile, though other projects could borrow it.
    """
    own = [each for each in taken if each[0].label.code in PROJECT_POOLS]
    is_held_back = any(pool.available(from_now, amount) < amount for pool, amount in own)
    return own if is_held_back else taken


def _scarce_resource(category: Category) -> object | None:
    """Returns the quota, licence or GPUs that the category waits for, if any.

    Such jobs have their own allowance of reservations. Otherwise they would leave none for a wide
    job behind them.
    """
    resolved = category.alternatives[0]
    for demand in resolved.common_demands:
        pool, needed = demand.shared, demand.amount.total(resolved.min_slots)
        if pool is not None and pool.available(UNBOOKED, needed) < needed:
            return pool
    return "gpus" if category.request.resources.gpu_count else None


def _add(counts: dict[Key, int], key: Key, change: int) -> None:
    if count := counts.pop(key, 0) + change:
        counts[key] = count


def bookings(taken: Iterable[Charge], start: Moment, end: Moment, holder: str) -> Booked:
    return [(pool, Booking(start, end, amount, holder)) for pool, amount in taken]


def book(booked: Booked) -> None:
    for pool, booking in booked:
        pool.book(booking)


def unbook(booked: Booked) -> None:
    for pool, booking in reversed(booked):
        pool.unbook(booking)
