"""Resource pools, each with a timeline of how much is free when.

Everything that can be counted is a pool: a host's CPUs, one GPU, a licence, a quota. A pool knows
what is taken until when, and what is booked for later. Backfill, advance reservations and start
estimates all ask it two questions: `available` and `earliest`.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate

from msgspec import Struct

from rota.model.cluster.resources import Resource
from rota.model.units import Moment, Seconds


class Window(Struct, frozen=True, gc=False):
    start: Moment
    end: Moment
    is_now: bool = False  # If so, what is only due to be released does not count as free.


IDLE = Window(math.inf, math.inf)  # as if nothing ran
UNBOOKED = Window(-math.inf, -math.inf, is_now=True)  # now, as if nothing were reserved


class PoolLabel(Struct, frozen=True):
    """Describes what a pool counts, for use in messages."""

    code: str
    name: str
    place: str = ""
    resource: Resource = Resource("number")
    scale: int = 1  # Amounts are scaled to integers, so that fractions add up exactly.


class Booking(Struct, frozen=True, gc=False):
    start: Moment
    end: Moment
    amount: int
    holder: str


class _Profile:
    """A step function: `room[i]` is free from `times[i]` on."""

    __slots__ = ("room", "times")

    def __init__(self, free: int, ends: list[Moment], amounts: list[int]) -> None:
        self.times = [-math.inf, *ends]
        self.room = list(accumulate(amounts, initial=free))

    def least(self, start: Moment, end: Moment) -> int:
        first = bisect_right(self.times, start) - 1
        return min(self.room[first : bisect_left(self.times, end, first + 1)])

    def subtract(self, start: Moment, end: Moment, amount: int) -> None:
        first = self._step_at(start)
        last = self._step_at(end) if end < math.inf else len(self.room)
        self.room[first:last] = [room - amount for room in self.room[first:last]]
        for step in (last, first):  # Merge equal steps, or a long-lived profile would grow.
            if 0 < step < len(self.room) and self.room[step] == self.room[step - 1]:
                del self.times[step], self.room[step]

    def earliest(self, amount: int, since: Moment, length: Seconds) -> Moment | None:
        times, room = self.times, self.room
        start = None
        for step in range(bisect_right(times, since) - 1, len(times)):
            if start is not None and times[step] >= start + length:
                break
            if room[step] < amount:
                start = None
            elif start is None:
                start = max(times[step], since)
        return start

    def _step_at(self, moment: Moment) -> int:
        step = bisect_left(self.times, moment)
        if step == len(self.times) or self.times[step] != moment:
            self.times.insert(step, moment)
            self.room.insert(step, self.room[step - 1])
        return step


class Pool:
    __slots__ = (
        "_amounts", "_booked", "_ends", "_profile",
        "bookings", "capacity", "external", "free", "label",
    )  # fmt: skip

    def __init__(self, capacity: int, label: PoolLabel) -> None:
        self.label = label
        self.capacity = self.free = capacity  # `free` is negative if the pool shrank while in use.
        self.external = 0  # in use outside rota, for an unknown time
        self.bookings: list[Booking] = []
        self._booked = 0
        self._ends: list[Moment] = []
        self._amounts: list[int] = []
        self._profile: _Profile | None = None  # built only when the totals cannot give the answer

    @property
    def used(self) -> int:
        return self.capacity - self.external - self.free

    def resize(self, capacity: int, external: int = 0) -> None:
        self.free = capacity - external - self.used
        self.capacity, self.external, self._profile = capacity, external, None

    def take(self, amount: int, until: Moment) -> None:
        self.free -= amount
        step = bisect_left(self._ends, until)
        if step < len(self._ends) and self._ends[step] == until:
            self._amounts[step] += amount
        else:
            self._ends.insert(step, until)
            self._amounts.insert(step, amount)
        self._update_profile(-math.inf, until, amount)

    def release(self, amount: int, until: Moment) -> None:
        self.free += amount
        step = bisect_left(self._ends, until)
        self._amounts[step] -= amount
        if not self._amounts[step]:
            del self._ends[step], self._amounts[step]
        self._update_profile(-math.inf, until, -amount)

    def book(self, booking: Booking) -> None:
        self.bookings.append(booking)
        self._booked += booking.amount
        if self._profile is not None:
            self._profile.subtract(booking.start, booking.end, booking.amount)

    def unbook(self, booking: Booking, *, keep_profile: bool = False) -> None:
        """Removes a booking. This is fastest for the latest one."""
        if self.bookings[-1] is booking:
            self.bookings.pop()
        else:
            self.bookings.remove(booking)
        self._booked -= booking.amount
        if keep_profile:
            self._update_profile(booking.start, booking.end, -booking.amount)
        else:
            self._profile = None

    def _update_profile(self, start: Moment, end: Moment, amount: int) -> None:
        if self._profile is not None and self.bookings:
            self._profile.subtract(start, end, amount)
        else:
            self._profile = None

    def available(self, window: Window, enough: int) -> int:
        """Returns the least that is free in a window. From `enough` up, it may be too low."""
        if window is IDLE:
            return self.capacity
        free = self.free
        if free - self._booked >= enough or (window.is_now and not self._booked):
            return free - self._booked
        least = (self._profile or self._make_profile()).least(window.start, window.end)
        return free if window.is_now and free < least else least

    def earliest(self, amount: int, since: Moment, length: Seconds) -> Moment | None:
        """Returns the first time from `since` on at which `amount` is free for `length`."""
        if self.free - self._booked >= amount:
            return since
        return (self._profile or self._make_profile()).earliest(amount, since, length)

    def lower_bound(self, amount: int) -> Moment:
        """Returns a lower bound for `earliest` that holds whatever is booked."""
        lacking = amount - self.free
        if lacking <= 0:
            return -math.inf
        for end, returned in zip(self._ends, self._amounts, strict=True):
            if (lacking := lacking - returned) <= 0:
                return end
        return math.inf

    def next_release(self, after: Moment) -> Moment:
        step = bisect_right(self._ends, after)
        ends = (booking.end for booking in self.bookings if booking.end > after)
        return min([*self._ends[step : step + 1], *ends], default=math.inf)

    def _make_profile(self) -> _Profile:
        self._profile = _Profile(self.free, self._ends, self._amounts)
        for booking in self.bookings:
            self._profile.subtract(booking.start, booking.end, booking.amount)
        return self._profile


class ReservedPool(Pool):
    """An advance reservation's part of a pool, less what overrunning tasks still hold of it."""

    __slots__ = ("parent",)

    def __init__(self, parent: Pool, amount: int) -> None:
        super().__init__(amount, parent.label)
        self.parent = parent

    def available(self, window: Window, enough: int) -> int:
        overdraft = max(-self.parent.free, 0) if window.is_now else 0
        return super().available(window, enough + overdraft) - overdraft
