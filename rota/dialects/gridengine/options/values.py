"""Sizes, times, dates and ranges as Grid Engine writes them."""

from __future__ import annotations

import re
import time

from rota.dialects.gridengine.errors import Complaint
from rota.model.errors import Invalid

MOST = 2**31 - 1
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TRUTH = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def truth(text: str) -> bool | None:
    return _TRUTH.get(text.lower())


def size(text: str) -> float | None:
    """A small letter counts in thousands, a capital in 1024s. `2gb` is taken as `2G`."""
    if text.lower() == "infinity":
        return float("inf")
    if (
        found := re.fullmatch(rf"({_NUMBER}(?:[eE]\d\d?)?)(?:([kmgtKMGT])(i?[bB])?)?", text)
    ) is None:
        return None
    number, letter, ending = found.groups()
    base = 1000 if letter and letter.islower() and not ending else 1024
    return float(number) * int(base ** ("kmgt".index(letter.lower()) + 1 if letter else 0))


def seconds(text: str) -> float | None:
    """Seconds, or three fields of which any may be empty."""
    if text.lower() == "infinity":
        return float("inf")
    parts = text.split(":")
    if (
        len(parts) not in (1, 3)
        or not text
        or not all(re.fullmatch(f"{_NUMBER}?", p) for p in parts)
    ):
        return None
    return float(sum(float(part or 0) * 60**power for power, part in enumerate(reversed(parts))))


def moment(text: str, option: str) -> float:
    """`[[CC]YY]MMDDhhmm[.SS]`, in local time."""
    if found := re.fullmatch(r"(\d\d)??(\d\d)??(\d\d)(\d\d)(\d\d)(\d\d)(?:\.(\d\d))?", text):
        digits = "".join(filter(None, found.groups()[:2]))
        year = int(digits) if digits else time.localtime().tm_year
        year += (2000 if year < 70 else 1900) if len(digits) == 2 else 0
        month, day, hour, minute, second = (int(part or 0) for part in found.groups()[2:])
        if (
            1970 <= year < 6000
            and 1 <= month <= 12
            and 1 <= day <= 31
            and hour < 24
            and max(minute, second) < 60
        ):
            return time.mktime((year, month, day, hour, minute, second, 0, 0, -1))
    raise Complaint(f'Wrong date/time format "{text}" specified to {option} option', 7)


def whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > MOST:
        told = f'The initial portion of string "{text}" contains no decimal number'
        raise Complaint(f"Numerical value invalid!\n{told}", 7)
    return int(text)


def task_range(text: str) -> list[int]:
    """The first, the last and the step. `1:10` is 1 to 10, and `1,3` has a step of 2."""
    ranges = [_range(part, has_step=True) for part in _parts(text)]
    if len(ranges) == 1:
        return ranges[0]
    from rota.model.jobs.ids import TaskIds

    try:
        (joined,) = TaskIds.parse(",".join("{}-{}:{}".format(*each) for each in ranges)).ranges
    except (Invalid, ValueError):
        raise Complaint("-t option only allows one range specification", 7) from None
    return [joined[0], joined[-1], joined.step]


def slot_ranges(text: str) -> list[tuple[int, int]]:
    """Of a list such as `2,4-8`, `4-` or `-8`, the ranges that have gaps between them, in order."""
    ranges = []
    for part in text.split(","):
        least, dash, most = part.partition("-")
        closed = f"{least or 1}-{most or MOST}" if dash else str(whole(part))
        ranges.append(_range(closed, has_step=False))

    joined: list[tuple[int, int]] = []
    for first, last, _ in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        else:
            joined.append((first, last))
    return joined


def _parts(text: str) -> list[str]:
    return [part for part in text.split(",") if part] or [text]


def _range(text: str, *, has_step: bool) -> list[int]:
    """Grid Engine takes the two ends in either order."""
    first, *others = re.split("[-:]", text, maxsplit=1)
    if not others:
        return [whole(first), whole(first), 1]
    last, colon, step = others[0].partition(":")
    if found := re.fullmatch("[0-9]+([^0-9].*)", last if has_step else others[0]):
        raise Complaint(f'Range specifier "{others[0]}" has unknown trailer "{found[1]}"', 7)
    if re.fullmatch("0+|-[0-9]+", step):
        raise Complaint("Negative or zero step in range is not allowed", 7)
    return [*sorted((whole(first), whole(last))), whole(step) if colon else 1]
