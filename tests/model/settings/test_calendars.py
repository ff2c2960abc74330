import math
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from rota.model.settings.calendars import Calendar
from rota.model.settings.queues import CalendarSettings

ZONE = ZoneInfo("America/New_York")


def spans(since, count, **entries):
    calendar = Calendar(CalendarSettings(ZONE.key, **entries))
    found = calendar.spans(datetime.fromisoformat(since).replace(tzinfo=ZONE).timestamp())
    return [
        (state, "ever" if stop == math.inf else f"{datetime.fromtimestamp(stop, ZONE):%a %H:%M}")
        for _, stop, state in islice(found, count)
    ]


def test_on_beats_suspended_and_that_beats_off():
    week = ("mon-fri", "mon=8-18=suspended", "mon 12-13 on")
    assert spans("2027-01-04", 6, week=week) == [
        ("off", "Mon 08:00"), ("suspended", "Mon 12:00"), ("on", "Mon 13:00"),
        ("suspended", "Mon 18:00"), ("off", "Sat 00:00"), ("on", "Mon 00:00"),
    ]  # fmt: skip


@pytest.mark.parametrize("days", ["2027-01-05..2027-01-06", "5.1.2027-6.1.2027"])
def test_a_year_entry_replaces_its_days_week_entries(days):
    found = spans("2027-01-04 21:00", 3, week=("20-6",), year=(f"{days} on",))
    assert found == [("off", "Tue 00:00"), ("on", "Thu 00:00"), ("off", "Thu 06:00")]


def test_a_calendar_with_nothing_more_to_come_keeps_its_state():
    assert spans("2027-01-04", 9, year=("2027-01-04",)) == [("off", "Tue 00:00"), ("on", "ever")]


@pytest.mark.parametrize(("day", "hours"), [("2027-03-14", 2), ("2027-11-07", 4)])
def test_an_hour_that_is_skipped_or_repeated_changes_a_spans_length(day, hours):
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZONE).timestamp()
    calendar = Calendar(CalendarSettings(ZONE.key, week=("0:30-3:30",)))
    _, (start, stop, state) = islice(calendar.spans(midnight), 2)
    assert (state, stop - start) == ("off", hours * 3600)
