"""Reads the filters of accounting queries, such as `--since 7d`."""

import time
from datetime import datetime, timedelta
from typing import Any

from rota.model.errors import Invalid, did_you_mean
from rota.model.units import parse_duration
from rota.protocol.options.value_types import names

_FILTERS = ("since", "until", "user", "project", "queue")


def read_past_time(value: object) -> float:
    """Reads a date, a Unix time, or how long ago as `7d` or a `timedelta`. Returns a Unix time."""
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, timedelta):
        return time.time() - value.total_seconds()
    if isinstance(value, int | float):
        return float(value)
    try:
        text = str(value).strip()
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()
        return time.time() - parse_duration(text)
    except (ValueError, OverflowError):
        raise Invalid(f'"{value}" is not a time; write it as 7d (ago) or 2030-01-31') from None


def read_filters(keywords: dict[str, object]) -> dict[str, Any]:
    """Turns the keywords of `Cluster.usage` into the fields of a `RecordFilter`."""
    filters: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in _FILTERS:
            raise Invalid(f'"{name}" is not a filter{did_you_mean(name, _FILTERS)}')
        if value is not None and name in ("since", "until"):
            filters[name] = read_past_time(value)
        elif value is not None:
            filters[f"{name}s"] = names(value)
    if filters.get("since", 0.0) > filters.get("until", float("inf")):
        raise Invalid("since must be before until")
    return filters
