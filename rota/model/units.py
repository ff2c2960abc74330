"""Parses and formats durations, sizes, times and signals, as people write them."""

import re
import time

from rota.model.errors import Invalid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from signal import Signals

_UNCATCHABLE = ("KILL", "9", "STOP", "19")
# A signal goes to the processes that have a handler for it, to the job's command alone, to the
# ranks of its steps, or to every process.
SIGNAL_RECIPIENTS = ("handlers", "command", "steps", "all")

Seconds = float
Bytes = int
Moment = float  # Unix seconds
Cpus = int | float  # A multiple of 0.001. A whole number is an int, so JSON shows 2 and not 2.0.

MILLI = 1000  # Parts of a CPU or GPU are added up in thousandths, so that the sums are exact.

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SECONDS_IN = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_DURATION_LENGTH = 100  # in characters, which keeps a duration finite
_SIZE_UNITS = "BKMGTP"
_DURATION_FORMS = "write it as 90s, 5m, 1h30m, 7d or 1:30:00"


def to_milli(amount: float) -> int:
    return round(amount * MILLI)


def from_milli(thousandths: int) -> int | float:
    """Returns a whole amount as an int."""
    return thousandths / MILLI if thousandths % MILLI else thousandths // MILLI


def sum_cpus(amounts: "Iterable[Cpus]") -> Cpus:
    """Adds without the error of floating point, which would show as 0.30000000000000004."""
    return from_milli(sum(map(to_milli, amounts)))


def parse_duration(text: str) -> Seconds:
    word = text.strip().lower()
    if len(word) > _MAX_DURATION_LENGTH:
        raise Invalid(f'"{text:.{_MAX_DURATION_LENGTH}}..." is not a duration; {_DURATION_FORMS}')
    if clock := re.fullmatch(r"([0-9]+):([0-5]?[0-9]):([0-5]?[0-9])", word):
        hours, minutes, seconds = map(float, clock.groups())
        return hours * 3600 + minutes * 60 + seconds

    part = rf"({_NUMBER}) ?(ms|[wdhms]) ?"
    if re.fullmatch(f"(?:{part})+", word):
        return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in re.findall(part, word))

    if word == "0":
        return 0.0
    if re.fullmatch(rf"{_NUMBER}(:[0-9]+)?", word):
        raise Invalid(f'the duration "{text}" could mean several things; {_DURATION_FORMS}')
    raise Invalid(f'"{text}" is not a duration; {_DURATION_FORMS}')


def parse_size(text: str) -> Bytes:
    """Every unit is binary: 4g, 4GB and 4GiB are the same."""
    word = text.strip().upper()
    if word == "0":
        return 0
    size = re.fullmatch(rf"({_NUMBER}) ?(?:([KMGTP])(?:I?B|I)?|B)", word)
    if size is None or len(word) > 30:
        problem = "has no unit" if re.fullmatch(_NUMBER, word) else "is not a size"
        raise Invalid(f'"{text}" {problem}; write it as 512M, 1.5G or 4GiB')
    return round(float(size[1]) * (1 << 10 * _SIZE_UNITS.index(size[2] or "B")))


def check_memory(amount: Bytes) -> Bytes:
    """Refuses an amount so small that another unit must have been meant. 0 means no request."""
    if 0 < amount < 1 << 20:
        raise Invalid(
            f"no process can run in {plural(amount, 'byte')} of memory; "
            'give the size with its unit, such as "4G"'
        )
    return amount


def parse_moment(text: str, now: Moment) -> Moment:
    """Parses `+2h`, a time of day (its next occurrence) or an ISO 8601 date, in local time."""
    from datetime import datetime, timedelta

    word = text.strip()
    if word == "now":
        return now
    if word.startswith(("+", "now+")):
        return now + parse_duration(word.partition("+")[2])
    try:
        if re.fullmatch(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2})?", word):
            hour, minute, second = map(int, [*word.split(":"), "0"][:3])
            today = datetime.fromtimestamp(now)
            moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
            return (moment if moment > today else moment + timedelta(days=1)).timestamp()
        if "-" in word:
            return datetime.fromisoformat(word).timestamp()
    except (ValueError, OverflowError):
        pass
    raise Invalid(f'"{text}" is not a time; write it as 22:30, 2030-01-31T22:30 or +2h')


def parse_signal(word: str, *, must_be_catchable: bool = True) -> "Signals":
    """Parses the name or number of a signal."""
    from signal import Signals

    name = word.strip().upper().removeprefix("SIG")
    is_allowed = not must_be_catchable or name not in _UNCATCHABLE
    for each in Signals:
        if name in (each.name[3:], str(each.value)) and each < 32 and is_allowed:
            return each
    raise Invalid(f'"{word}" is not a signal' + " that a job can catch" * must_be_catchable)


def format_duration(seconds: Seconds, *, exact: bool = False) -> str:
    """Shows the two largest units, or with `exact` as many as it takes to read the value back."""
    if seconds < 60:
        if exact:
            return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"
        if seconds < 1:
            return f"{round(seconds, 2):g}s"
        return f"{round(seconds, 1 if seconds < 10 else 0):g}s"

    rest = seconds if exact else round(seconds)
    parts: list[str] = []
    for unit in "dhm":
        amount, rest = divmod(rest, _SECONDS_IN[unit])
        if amount or parts:
            parts.append(f"{amount:.0f}{unit}" if amount else "")
    parts.append(format_duration(rest, exact=True) if rest else "")
    return "".join(parts if exact else parts[:2])


def format_size(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_SIZE_UNITS) - 1)
    amount = size / (1 << 10 * power)
    return f"{round(amount, 1 if amount < 100 else 0):g}{_SIZE_UNITS[power]}"


def format_moment(moment: Moment) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def plural(count: float, noun: str) -> str:
    amount = f"{int(count):,}" if count == int(count) else f"{count:g}"
    return f"{amount} {noun}" if count == 1 else f"{amount} {noun}s"


def first_few(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
