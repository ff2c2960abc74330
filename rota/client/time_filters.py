"""Moments in the past, as people write them."""

import time
from datetime import datetime, timedelta

from rota.model.errors import Invalid
from rota.model.units import parse_duration


def past(value: object) -> float:
    """A date or a Unix time; or how long ago, as `7d` or a `timedelta`."""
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
