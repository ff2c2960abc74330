"""Parses the values of Grid Engine's options: sizes, times, dates, ranges and lists."""

import math
import re
import time
from collections.abc import Sequence

from rota.dialects.gridengine.errors import CommandError
from rota.model.errors import Invalid

_MAX_INTEGER = 2**31 - 1
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def parse_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def parse_size(text: str) -> float | None:
    """A lower-case unit is a power of 1000, and a capital a power of 1024. `2gb` means `2G`."""
    if text.lower() == "infinity":
        return math.inf
    found = re.fullmatch(rf"({_NUMBER}(?:[eE]\d\d?)?)(?:([kmgtKMGT])(i?[bB])?)?", text)
    if found is None:
        return None
    number, letter, ending = found.groups()
    base = 1000 if letter and letter.islower() and not ending else 1024
    return float(number) * int(base ** ("kmgt".index(letter.lower()) + 1 if letter else 0))


def parse_seconds(text: str) -> float | None:
    """Parses a number of seconds, or `hours:minutes:seconds`, where any field may be empty."""
    if text.lower() == "infinity":
        return math.inf
    if not re.fullmatch(f"{_NUMBER}|{_NUMBER}?:{_NUMBER}?:{_NUMBER}?", text):
        return None
    parts = reversed(text.split(":"))
    return float(sum(float(part or 0) * 60**power for power, part in enumerate(parts)))


def parse_date_time(text: str, option: str) -> float:
    """Parses `[[CC]YY]MMDDhhmm[.SS]`, in local time."""
    if found := re.fullmatch(r"(\d\d)??(\d\d)??(\d\d)(\d\d)(\d\d)(\d\d)(?:\.(\d\d))?", text):
        digits = "".join(filter(None, found.groups()[:2]))
        year = int(digits) if digits else time.localtime().tm_year
        if len(digits) == 2:
            year += 2000 if year < 70 else 1900
        month, day, hour, minute, second = (int(part or 0) for part in found.groups()[2:])
        is_date = 1970 <= year < 6000 and 1 <= month <= 12 and 1 <= day <= 31
        if is_date and hour < 24 and minute < 60 and second < 60:
            return time.mktime((year, month, day, hour, minute, second, 0, 0, -1))
    raise CommandError(f'Wrong date/time format "{text}" specified to {option} option', 7)


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > _MAX_INTEGER:
        detail = f'The initial portion of string "{text}" contains no decimal number'
        raise CommandError(f"Numerical value invalid!\n{detail}", 7)
    return int(text)


def parse_priority(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,4}", text) or not -1023 <= int(text) <= 1024:
        raise CommandError(f'invalid priority "{text}".  Must be an integer from -1023 to 1024', 7)
    return int(text)


def parse_concurrency(text: str) -> int:
    try:
        return parse_integer(text)
    except CommandError:
        expected = "Must be an integer greater or equal to 0."
        raise CommandError(f'invalid task concurrency number "{text}". {expected}', 7) from None


def is_job_id(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) < 19


def ids_and_names(words: Sequence[str]) -> tuple[list[int], list[str]]:
    ids = [int(word) for word in words if is_job_id(word)]
    return ids, [word for word in words if not is_job_id(word)]


def parse_task_range(text: str) -> list[int]:
    """Returns the first task, the last and the step. `1:10` is 1 to 10, and `1,3` has step 2."""
    parts = [part for part in text.split(",") if part] or [text]
    ranges = [_parse_range(part, has_step=True) for part in parts]
    if len(ranges) == 1:
        return ranges[0]
    from rota.model.jobs.ids import TaskIds

    try:
        (joined,) = TaskIds.parse(",".join(map(format_task_range, ranges))).ranges
    except (Invalid, ValueError):
        raise CommandError("-t option only allows one range specification", 7) from None
    return [joined[0], joined[-1], joined.step]


def format_task_range(tasks: Sequence[int]) -> str:
    return "{}-{}:{}".format(*tasks)


def parse_slot_ranges(text: str) -> list[tuple[int, int]]:
    """Parses a list such as `2,4-8`, `4-` or `-8`. Sorts the ranges and merges those that touch."""
    ranges = []
    for part in text.split(","):
        least, dash, most = part.partition("-")
        closed = f"{least or 1}-{most or _MAX_INTEGER}" if dash else str(parse_integer(part))
        ranges.append(_parse_range(closed, has_step=False))

    merged: list[tuple[int, int]] = []
    for first, last, _ in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(merged[-1][1], last)
        else:
            merged.append((first, last))
    return merged


def _parse_range(text: str, *, has_step: bool) -> list[int]:
    """Grid Engine accepts the two ends in either order."""
    first, *others = re.split("[-:]", text, maxsplit=1)
    if not others:
        return [parse_integer(first), parse_integer(first), 1]
    last, colon, step = others[0].partition(":")
    if found := re.fullmatch("[0-9]+([^0-9].*)", last if has_step else others[0]):
        raise CommandError(f'Range specifier "{others[0]}" has unknown trailer "{found[1]}"', 7)
    if re.fullmatch("0+|-[0-9]+", step):
        raise CommandError("Negative or zero step in range is not allowed", 7)
    ends = sorted((parse_integer(first), parse_integer(last)))
    return [*ends, parse_integer(step) if colon else 1]


def parse_resources(text: str) -> list[tuple[str, str]]:
    """Parses the value of `-l`, such as `h_rt=60,exclusive`. A name alone means TRUE."""
    pairs = (item.partition("=") for item in re.split(r"[,\s]", text) if item)
    resources = [(name, value if equals else "TRUE") for name, equals, value in pairs]
    if any("" in pair for pair in resources):
        raise CommandError(f'Wrong resource list format "{text}" specified to -l option', 7)
    return resources


def parse_assignments(text: str) -> list[tuple[str, str | None]]:
    """Parses `A=1,B='2,3',C`. A value in quotes may have commas, and a name alone gets None."""
    items = re.findall(r"""([^,=]+)(=(?:"[^"]*"(?=,|$)|'[^']*'(?=,|$)|[^,]*))?""", text, re.DOTALL)
    return [
        (name.strip(), _unquoted(value[1:]) if value else None)
        for name, value in items
        if name.strip()
    ]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def add_mail_events(before: str, text: str) -> str:
    """Adds the letters of a `-m` option to the earlier ones. The letter `n` clears them all."""
    letters = set(text) - {","}
    if not letters or not letters <= set("abens"):
        raise CommandError(f'Wrong mail options list format "{text}" specified to -m option', 7)
    return "" if "n" in letters else "".join(sorted(letters | set(before)))
