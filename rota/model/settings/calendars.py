"""Parses calendars, which say when a queue is on, off or suspended, in a time zone's local time."""

import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rota.model.errors import Invalid
from rota.model.settings.queues import CalendarSettings
from rota.model.units import Moment, Seconds

ON, SUSPENDED, OFF = STATES = ("on", "suspended", "off")  # Where entries overlap, the first wins.

_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_TIME_OF_DAY = re.compile(r"(\d\d?)(?::([0-5]?\d))?(?::([0-5]?\d))?")
_DAY = 86400
_HORIZON_DAYS = 400
_LAST_MOMENT = 2.0**37  # in the year 6325, well before dates run out

_Range = tuple[int, int]  # A range of days includes its end, and a range of seconds does not.


class Entry(NamedTuple):
    days: list[_Range]  # Weekdays or date ordinals. An empty list means every day.
    times: list[_Range]
    state: str

    def covers(self, day: int) -> bool:
        return not self.days or any(first <= day <= last for first, last in self.days)


def parse_entry(text: str, *, is_weekly: bool) -> Entry:
    """Parses `mon-fri 8-18 off`. The days, the times and the state may each be left out."""
    words = re.sub(r"\s*,\s*", ",", text.lower()).replace("=", " ").split()
    state = words.pop() if words and words[-1] in STATES else OFF
    times = [(0, _DAY)]
    if words and re.fullmatch(r"[\d:]+-[\d:]+(,[\d:]+-[\d:]+)*", words[-1]):
        times = _times(words.pop())
    if len(words) > 1 or not text.strip():
        example = "mon-fri 8-18 off" if is_weekly else "2030-12-24..2030-12-26 off"
        raise Invalid(f'"{text}" is not days, times and on, off or suspended, as in "{example}"')
    read = _weekdays if is_weekly else _dates
    days = [each for word in words for part in word.split(",") for each in read(part)]
    return Entry(days, times, state)


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Invalid(f'there is no time zone "{name}"; write it as Europe/Berlin') from None


def _weekdays(text: str) -> list[_Range]:
    ends = text.split("-")
    if len(ends) > 2 or not set(ends) <= set(_WEEKDAYS):
        raise Invalid(f'"{text}" is not a day or days of the week, such as sat or mon-fri')
    first, last = _WEEKDAYS.index(ends[0]), _WEEKDAYS.index(ends[-1])
    return [(first, last)] if first <= last else [(first, 6), (0, last)]


def _dates(text: str) -> list[_Range]:
    is_dotted = re.match(r"\d{1,2}\.\d", text)  # as in 24.12.2030-26.12.2030
    ends, form = (text.split("-"), "%d.%m.%Y") if is_dotted else (text.split(".."), "%Y-%m-%d")
    try:
        days = [datetime.strptime(end, form).toordinal() for end in ends]
    except ValueError:
        days = []
    if not 1 <= len(days) <= 2 or days[0] > days[-1]:
        raise Invalid(f'"{text}" is not a date or dates, such as 2030-12-24..2030-12-26')
    return [(days[0], days[-1])]


def _times(text: str) -> list[_Range]:
    """A range across midnight stands for the start and the end of the same day."""
    ranges: list[_Range] = []
    for part in text.split(","):
        found = [_TIME_OF_DAY.fullmatch(end) for end in part.split("-")]
        ends = [int(at[1]) * 3600 + int(at[2] or 0) * 60 + int(at[3] or 0) for at in found if at]
        if len(ends) != 2 or len(found) != 2 or max(ends) > _DAY or ends[0] == ends[1]:
            raise Invalid(f'"{part}" is not a part of a day, such as 8-18 or 22:30-6')
        start, stop = ends
        ranges += [(start, stop)] if start < stop else [(0, stop), (start, _DAY)]
    return ranges


class Calendar:
    def __init__(self, settings: CalendarSettings) -> None:
        self.is_strict = settings.strict
        self._zone = parse_zone(settings.timezone) if settings.timezone else None
        self._week = [parse_entry(entry, is_weekly=True) for entry in settings.week]
        self._year = [parse_entry(entry, is_weekly=False) for entry in settings.year]
        self._changes_by_day: dict[date, list[tuple[Moment, str]]] = {}

    def spans(self, since: Moment) -> Iterator[tuple[Moment, Moment, str]]:
        """Yields the start, end and state of each period from `since` on. The last may not end."""
        today = datetime.fromtimestamp(since, self._zone).date()
        last_entry = max((last for entry in self._year for _, last in entry.days), default=0)
        days_needed = max(last_entry - today.toordinal(), 0) + 15
        start, state = since, ON
        for offset in range(min(days_needed, _HORIZON_DAYS)):
            for moment, following in self._changes(today + timedelta(offset)):
                if following != state and moment > start:
                    yield start, moment, state
                    start = moment
                state = following
        never_changes = days_needed <= _HORIZON_DAYS and moment - start > 7 * _DAY
        yield start, math.inf if never_changes else max(moment, start + 1), state

    def earliest_start(self, since: Moment, length: Seconds) -> Moment | None:
        """Returns the first moment at which a task of this length may start."""
        if since >= _LAST_MOMENT:
            return None
        needed = length if self.is_strict else 0.0
        for start, stop, state in self.spans(since):
            if state == ON and start + needed <= stop:
                return start
        return None

    def _changes(self, day: date) -> list[tuple[Moment, str]]:
        if day not in self._changes_by_day:
            entries = [entry for entry in self._year if entry.covers(day.toordinal())]
            entries = entries or [entry for entry in self._week if entry.covers(day.weekday())]
            edges = {0, *(edge for entry in entries for part in entry.times for edge in part)}
            midnight = datetime.combine(day, time(), self._zone)
            self._changes_by_day[day] = [
                ((midnight + timedelta(seconds=edge)).timestamp(), _state_at(entries, edge))
                for edge in sorted(edges - {_DAY})
            ]
        return self._changes_by_day[day]


def _state_at(entries: list[Entry], second: int) -> str:
    states = {
        entry.state for entry in entries for start, stop in entry.times if start <= second < stop
    }
    return min(states, key=STATES.index, default=ON)
