"""Parses PBS's sizes, durations and times. For a bad value, `Invalid` says how to write it."""

import re

from rota.dialects.headers.values import next_moment
from rota.model.errors import Invalid
from rota.model.units import Bytes, Moment, Seconds
from rota.protocol.options import value_types

_WORD_BYTES = 8


def size(text: str) -> Bytes:
    """A number without a unit is in bytes."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([kmgtp]?)(i?b|w)?", text.lower())
    if found is None:
        raise Invalid(f'"{text:.200}" is not a size; write it as 500mb or 4gb')
    unit = 1 << 10 * ("", "k", "m", "g", "t", "p").index(found[2])
    return round(float(found[1]) * unit * (_WORD_BYTES if found[3] == "w" else 1))


def memory(text: str) -> Bytes:
    return value_types.memory(size(text))


def duration(text: str) -> Seconds:
    """The last number is always seconds, so `30:00` is half an hour. Torque also allows days."""
    if not re.fullmatch(r"([0-9]{1,9}:){0,3}[0-9]{1,9}(\.[0-9]{1,9})?", text):
        raise Invalid(f'"{text:.200}" is not a duration; write it as HH:MM:SS, MM:SS or seconds')
    parts = reversed(text.split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def moment(text: str) -> Moment:
    found = re.fullmatch(r"((?:[0-9]{2}){2,6})(?:\.([0-9]{2}))?", text)
    if found is None:
        raise Invalid(f'"{text:.200}" is not a time; write it as [[[[CC]YY]MM]DD]hhmm[.SS]')
    fields = [int(pair) for pair in re.findall("..", found[1])]
    if len(fields) >= 5:
        century = fields.pop(0) if len(fields) == 6 else 20
        fields[0] += 100 * century
    return next_moment(fields, int(found[2] or 0))


def umask(text: str) -> int:
    if not re.fullmatch(r"0?[0-7]{1,3}", text):
        raise Invalid(f'"{text:.200}" is not a mask; write it in octal, such as 027')
    return int(text, 8)
