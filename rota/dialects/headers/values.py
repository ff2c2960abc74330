"""Parses the kinds of value that PBS and LSF have in common."""

import re
import time

from rota.model.errors import Invalid
from rota.model.units import Moment
from rota.protocol.options.value_types import MOST_RANKS, whole_number

count = whole_number(1, MOST_RANKS)
count_from_zero = whole_number(0, MOST_RANKS)


def array(text: str) -> tuple[str, int | None]:
    """Splits `1-10%2` into the tasks and the most that may run at once."""
    tasks, percent, most = re.sub(r"\s", "", text).partition("%")
    return tasks, count(most) if percent else None


def next_moment(fields: list[int], second: int = 0) -> Moment:
    """Takes the last two to five of year, month, day, hour and minute, in local time.

    Without a year, it returns the next moment that has these fields.
    """
    from datetime import date, datetime, timedelta

    *given, hour, minute = fields
    now, today = time.time(), date.today()
    try:
        if len(given) == 3:
            return datetime(given[0], given[1], given[2], hour, minute, second).timestamp()
        for days in range(8 * 366):  # 29 February can be eight years away.
            day = today + timedelta(days=days)
            if [day.month, day.day][2 - len(given) :] == given:
                moment = datetime(day.year, day.month, day.day, hour, minute, second).timestamp()
                if moment > now - 60:
                    return moment
    except (ValueError, OverflowError) as error:
        raise Invalid(f"there is no such time: {error}") from None
    raise Invalid("there is no such day")
