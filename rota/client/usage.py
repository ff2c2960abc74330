"""Asks for the totals of `rota usage`, with days as they are in this machine's time zone."""

import time
from datetime import date, timedelta

from rota.client.record import Fields
from rota.model.errors import Invalid
from rota.model.views.usage_keys import read_key
from rota.protocol.connection import GatewayClient
from rota.protocol.options.value_types import names


def read_keys(value: object) -> list[str]:
    if not (keys := list(dict.fromkeys(map(read_key, names(value))))):
        raise Invalid("give at least one key to group by, such as user")
    return keys


def totals(gateway: GatewayClient, by: list[str], only: Fields) -> list[Fields]:
    days = {}
    if "day" in by:
        now = time.time()
        days = local_days(min(gateway.query("first_usage", only=only) or now, now), now)
    return list(gateway.query("usage", by=by, only=only, days=days))


def local_days(start: float, end: float) -> dict[str, float]:
    """Returns when each day begins, up to the day after `end`. A day may have 23 or 25 hours."""
    first = date.fromtimestamp(start)
    count = (date.fromtimestamp(end) - first).days + 2
    days = (first + timedelta(offset) for offset in range(count))
    return {day.isoformat(): time.mktime(day.timetuple()) for day in days}
