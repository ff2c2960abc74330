"""Parses LSF's sizes, durations and times. For a bad value, `Invalid` says how to write it."""

import os
import re

from rota.dialects.headers.values import next_moment
from rota.model.errors import Invalid
from rota.model.units import Bytes, Moment, Seconds, parse_size
from rota.protocol.options import value_types

# At many sites a bare number means gigabytes. A job that got so few megabytes would be killed.
_LEAST_BARE_MEMORY = 100 << 20
_UNIT_VARIABLE = "LSF_UNIT_FOR_LIMITS"


def size(text: str) -> Bytes:
    """A bare number is in megabytes, unless the variable of LSF's setting names another unit."""
    unit = os.environ.get(_UNIT_VARIABLE) or "MB"
    if not re.fullmatch(r"[KMGTP]B?", unit.upper()):
        raise Invalid(f'{_UNIT_VARIABLE} is "{unit:.200}", and not one of KB, MB, GB, TB and PB')
    return parse_size(text + unit if _is_bare(text) else text)


def memory(text: str) -> Bytes:
    amount = size(text)
    if _is_bare(text) and 0 < amount < _LEAST_BARE_MEMORY and not os.environ.get(_UNIT_VARIABLE):
        raise Invalid(
            f"{text} may mean {text}MB or {text}GB; write the unit, or export {_UNIT_VARIABLE}=GB"
        )
    return value_types.memory(amount)


def _is_bare(text: str) -> bool:
    return re.fullmatch(r"[0-9]+(\.[0-9]*)?", text) is not None


def duration(text: str) -> Seconds:
    """The last number is minutes. A host or model after a `/` would only scale the time."""
    found = re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,9})(?:/[\w.-]+)?", text)
    if found is None:
        raise Invalid(f'"{text:.200}" is not a duration; write it as HH:MM or as minutes')
    return 3600.0 * int(found[1] or 0) + 60 * int(found[2])


def moment(text: str) -> Moment:
    if not re.fullmatch(r"[0-9]{1,4}(:[0-9]{1,2}){1,4}", text):
        raise Invalid(f'"{text:.200}" is not a time; write it as [[[YYYY:]MM:]DD:]HH:MM')
    return next_moment([int(part) for part in text.split(":")])
