"""Finds the calendar day, week, month, quarter or year that a moment lies in, in local time."""

from datetime import date, datetime, time, timedelta

from rota.model.units import Moment

LONGEST_IN_DAYS = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}


def period_around(moment: Moment, period: str) -> tuple[Moment, Moment]:
    """Returns when the period begins, and when the next one does. A week begins on Monday."""
    first = _first_day(datetime.fromtimestamp(moment).date(), period)
    following = _first_day(first + timedelta(LONGEST_IN_DAYS[period]), period)
    start, end = (datetime.combine(day, time()).timestamp() for day in (first, following))
    return start, end


def _first_day(day: date, period: str) -> date:
    match period:
        case "day":
            return day
        case "week":
            return day - timedelta(day.weekday())
    months = {"month": 1, "quarter": 3, "year": 12}[period]
    return date(day.year, day.month - (day.month - 1) % months, 1)
