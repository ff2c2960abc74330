"""Reads the value of `--sweep`. An axis is one name of a sweep, with the values that it takes."""

import csv
import os
import re
from collections.abc import Iterable, Mapping

from rota.model.errors import Invalid
from rota.model.jobs.sweeps import RESERVED_NAMES

Axis = tuple[str, list[str]]

MOST_AXES = 64


def read_axes(value: object) -> list[Axis]:
    """Reads `lr=0.1,0.01`, a list of such texts, or a mapping of names to their values."""
    if isinstance(value, Mapping):
        value = list(value.items())
    axes = value if isinstance(value, list | tuple) else [value]
    if len(axes) > MOST_AXES:
        raise Invalid(f"a sweep can have at most {MOST_AXES} names")
    return [_axis(*_name_and_values(each)) for each in axes]


def _name_and_values(axis: object) -> tuple[object, object]:
    match axis:
        case [name, values]:
            return name, values
    return _split(str(axis))


def _split(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    try:
        (row,) = csv.reader([values], skipinitialspace=True, strict=True)
    except csv.Error:
        raise Invalid(f'cannot read "{text}"; put a value with a comma in double quotes') from None
    if not row:
        raise Invalid(f'"{text}" has no values; write it as NAME=A,B')
    if "" in row and '""' not in values:
        raise Invalid(f'"{text}" has an empty value; write "" if that is meant')
    quoted = re.findall(r'"([^"]*)"', values)
    for value in (each for each in row if each not in quoted and _looks_like_a_range(each)):
        raise Invalid(
            f"{name}={value} could be a range or one value. For a range, list the values, as "
            f"{name}=$(seq -s, 1 3) does, or use --array. For one value, write '{name}=\"{value}\"'"
        )
    return name, row


def _looks_like_a_range(value: str) -> bool:
    ends = re.fullmatch(r"(\d{1,9})(?:-|\.\.)(\d{1,9})(:\d+)?", value)
    return ends is not None and int(ends[1]) < int(ends[2])


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) or name in RESERVED_NAMES:
        raise Invalid(
            f'"{name}" cannot be a name; use up to 64 letters from a to z, digits and _, '
            "with no digit first, and not job, task or host"
        )


def _axis(key: object, values: object) -> Axis:
    check_name(name := str(key))
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise Invalid(f"expected a list of values for {name}, not {values!r}")
    texts = [os.fsdecode(each) if isinstance(each, bytes) else str(each) for each in values]
    if not texts or any("\0" in text for text in texts):
        raise Invalid(f"{name} needs at least one value, and none may have a NUL character")
    return name, texts
