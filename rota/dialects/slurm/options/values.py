"""Parses the values of Slurm's options. For a bad value, `Invalid` says how to write it."""

import math
import re
import time

from rota.model.errors import Invalid
from rota.model.jobs.ids import TaskIds
from rota.model.units import Moment, Seconds, parse_signal

MEGABYTE = 1 << 20
LARGEST_TASK_ID = 4_000_000  # as in Slurm. An array uses up a job id for each id up to its last.
_NO_LIMIT = ("infinite", "unlimited", "-1")
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_NAMED_TIMES = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


def count(text: str, least: int = 1) -> int:
    if not (found := re.fullmatch(r"\+?([0-9]{1,9})([kK]?)", text.strip())):
        raise Invalid("write a whole number")
    if (number := int(found[1]) * (1024 if found[2] else 1)) < least:
        raise Invalid(f"it must be at least {least}")
    return number


def count_range(text: str) -> tuple[int, int]:
    first, dash, last = text.partition("-")
    least, most = count(first), count(last if dash else first)
    if most < least:
        raise Invalid("write the smaller number first")
    return least, most


def time_limit(text: str) -> Seconds | None:
    """Rounds up to whole minutes, as Slurm does. None is no limit."""
    if text.strip().lower() in _NO_LIMIT:
        return None
    number = "[0-9]{1,9}"
    found = re.fullmatch(rf"(?:({number})-)?({number}(?::{number}){{0,2}})", text.strip())
    if found is None:
        raise Invalid("write it as minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(map(math.prod, zip(parts, units, strict=False)))
    return 60.0 * math.ceil(seconds / 60) or None


def megabytes(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15})(?:([KMGT])B?)?", text.strip().upper())
    if found is None:
        raise Invalid("write it as a whole number of megabytes, or as 500M or 4G")
    kilobytes = int(found[1]) << 10 * "KMGT".index(found[2] or "M")
    return math.ceil(kilobytes / 1024)


def array(text: str) -> tuple[TaskIds, int | None]:
    """Returns the tasks, and the most that may run at once."""
    ranges, percent, most = text.strip().removeprefix("[").replace("]", "", 1).partition("%")
    tasks = TaskIds.parse(ranges.strip(","))  # A shell loop leaves a comma at one end.
    if tasks[len(tasks) - 1] > LARGEST_TASK_ID:
        raise Invalid(f"the largest task id is {LARGEST_TASK_ID}")
    return tasks, count(most, least=0) or None if percent else None


def warning_signal(text: str) -> tuple[int, Seconds, bool]:
    """Returns the signal, its time before the limit, and whether it is for the script."""
    found = re.fullmatch(r"(?:([BRbr]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.strip())
    if found is None:
        raise Invalid("write it as USR1@60, or as B:USR1@60 for the batch script")
    seconds = max(int(found[3] or 60), 1)
    return int(parse_signal(found[2])), float(seconds), "B" in (found[1] or "").upper()


def typed_counts(text: str) -> list[tuple[str, str | None, int]]:
    """Parses a list such as `gpu:a100:2,fpga` into names, types and counts."""
    found = []
    for entry in text.split(","):
        parts = entry.strip().removeprefix("gres/").removeprefix("gres:").split(":")
        has_count = len(parts) > 1 and re.fullmatch(r"[0-9]+[kK]?", parts[-1])
        amount = count(parts.pop(), least=0) if has_count else 1
        if not 1 <= len(parts) <= 2 or not all(re.fullmatch(r"\w[\w.@/+-]*", p) for p in parts):
            raise Invalid("write it as NAME, NAME:COUNT or NAME:TYPE:COUNT")
        found.append((parts[0], parts[1] if len(parts) > 1 else None, amount))
    return found


def gpus(text: str) -> tuple[str | None, int]:
    """Parses `2` or `a100:2` into a type and a count."""
    if "," in text:
        raise Invalid("a job can ask for only one type of GPU")
    kind, _, amount = text.rpartition(":")
    return kind or None, count(amount, least=0)


def moment(text: str, *, is_past: bool = False) -> Moment:
    """Parses a time such as `now+1hour`, `16:00` or `2030-01-31T22:30`.

    A time of day that has no date is the next such time, or with `is_past` that of today.
    """
    word, now = text.strip().lower(), time.time()
    if offset := re.fullmatch(r"now(?:\s*([+-]\s*[0-9]{1,9})\s*([a-z]*))?", word):
        units = [size for name, size in _UNITS.items() if name.startswith(offset[2] or "s")]
        if units:
            return now + int((offset[1] or "0").replace(" ", "")) * units[0]
    try:
        return _calendar_moment(word, now, is_past)
    except (ValueError, OverflowError):
        raise Invalid("write it as 16:00, 2030-01-31T22:30, tomorrow or now+1hour") from None


def _calendar_moment(word: str, now: Moment, is_past: bool) -> Moment:
    from datetime import date, datetime, timedelta

    today, day = date.fromtimestamp(now), None
    if found := re.match(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})", word):
        day = date(*map(int, found.groups()))
    elif found := re.match(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?(?![0-9:])", word):
        day = date(2000 + int(found[3]) if found[3] else today.year, int(found[1]), int(found[2]))
    elif found := re.match(r"today|tomorrow", word):
        day = today + timedelta(days=found[0] == "tomorrow")

    rest = re.sub(r"^[t\s-]", "", word[found.end() :]) if found else word
    if clock := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*([ap]m)?", rest):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        minute, second = int(clock[2]), int(clock[3] or 0)
    elif rest in _NAMED_TIMES or (day and not rest):
        hour, minute, second = _NAMED_TIMES.get(rest, 0), 0, 0
    else:
        raise ValueError(word)
    on = day or today
    result = datetime(on.year, on.month, on.day, hour, minute, second)
    is_next_day = day is None and not is_past and result.timestamp() < now
    return (result + timedelta(days=is_next_day)).timestamp()
