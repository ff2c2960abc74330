"""What is free when. Everything that can be counted is a pool with such a timeline.

A pool knows what is taken now and when that should come back, and what is booked for later.
Backfill, reservations of both kinds and start estimates all ask it the same two questions.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from rota.model.cluster.resources import Resource
from rota.model.units import Moment, Seconds


class Window(Struct, frozen=True, gc=False):
    start: Moment
    end: Moment
    is_now: bool = False  # so nothing counts as free that is only due to be


IDLE = Window(math.inf, math.inf)  # as if nothing ran
UNBOOKED = Window(-math.inf, -math.inf, is_now=True)  # now, as if nothing were reserved


class Topic(Struct, frozen=True):
    """What a pool counts, for telling people."""

    code: str
    name: str
    place: str = ""
    resource: Resource = Resource("number")
    scale: int = 1  # amounts are whole numbers, so that fractions add up exactly


class Booking(NamedTuple):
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
        for step in (last, first):  # a profile that lasts must not gather steps of no height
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
        "bookings", "capacity", "foreign", "free", "topic",
    )  # fmt: skip

    def __init__(self, capacity: int, topic: Topic) -> None:
        self.topic = topic
        self.capacity = self.free = capacity  # `free` is below 0 if it shrank under its users
        self.foreign = 0  # in use outside rota, for nobody knows how long
        self.bookings: list[Booking] = []
        self._booked = 0
        self._ends: list[Moment] = []
        self._amounts: list[int] = []
        self._profile: _Profile | None = None  # made only when the sums do not settle a question

    @property
    def used(self) -> int:
        return self.capacity - self.foreign - self.free

    def resize(self, capacity: int, foreign: int = 0) -> None:
        self.free = capacity - foreign - self.used
        self.capacity, self.foreign, self._profile = capacity, foreign, None

    def take(self, amount: int, until: Moment) -> None:
        self.free -= amount
        step = bisect_left(self._ends, until)
        if step < len(self._ends) and self._ends[step] == until:
            self._amounts[step] += amount
        else:
            self._ends.insert(step, until)
            self._amounts.insert(step, amount)
        self._follow(-math.inf, until, amount)

    def give_back(self, amount: int, until: Moment) -> None:
        self.free += amount
        step = bisect_left(self._ends, until)
        self._amounts[step] -= amount
        if not self._amounts[step]:
            del self._ends[step], self._amounts[step]
        self._follow(-math.inf, until, -amount)

    def book(self, booking: Booking) -> None:
        self.bookings.append(booking)
        self._booked += booking.amount
        if self._profile is not None:
            self._profile.subtract(booking.start, booking.end, booking.amount)

    def unbook(self, booking: Booking, *, keep_profile: bool = False) -> None:
        """It is quickest to undo the latest first."""
        if self.bookings[-1] is booking:
            self.bookings.pop()
        else:
            self.bookings.remove(booking)
        self._booked -= booking.amount
        if not keep_profile:
            self._profile = None
        self._follow(booking.start, booking.end, -booking.amount)

    def _follow(self, start: Moment, end: Moment, amount: int) -> None:
        if self._profile is not None and self.bookings:
            self._profile.subtract(start, end, amount)
        else:
            self._profile = None

    def available(self, window: Window, enough: int) -> int:
        """The least that is free during a window. From `enough` up it may be an underestimate."""
        if window is IDLE:
            return self.capacity
        free = self.free
        if free - self._booked >= enough or (window.is_now and not self._booked):
            return free - self._booked
        least = (self._profile or self._make_profile()).least(window.start, window.end)
        return free if window.is_now and free < least else least

    def earliest(self, amount: int, since: Moment, length: Seconds) -> Moment | None:
        """When so much is first free for so long."""
        if self.free - self._booked >= amount:
            return since
        return (self._profile or self._make_profile()).earliest(amount, since, length)

    def soonest(self, amount: int) -> Moment:
        """No booking can make `earliest` sooner than this."""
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
        for start, end, amount, _ in self.bookings:
            self._profile.subtract(start, end, amount)
        return self._profile


class ReservedPool(Pool):
    """An advance reservation's part of a pool. It lacks what others have failed to give back."""

    __slots__ = ("whole",)

    def __init__(self, whole: Pool, amount: int) -> None:
        super().__init__(amount, whole.topic)
        self.whole = whole

    def available(self, window: Window, enough: int) -> int:
        overdraft = max(-self.whole.free, 0) if window.is_now else 0
        return super().available(window, enough + overdraft) - overdraft
