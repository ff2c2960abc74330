"""Readers for the values of options, such as sizes, durations and lists of names.

A reader takes text from a command line, or a Python value, and returns a value that JSON can carry.
It raises `Invalid` for anything else. A reader also accepts what it has returned itself, so the
gateway checks a request with the same readers that the client used.
"""

from __future__ import annotations

import os
import time

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.jobs.ids import TaskIds, parse_id
from rota.model.units import check_memory, parse_duration, parse_moment, parse_signal, parse_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MOST_RANKS = 1_000_000
_LARGEST_COUNT = 2**31 - 1
_LONGEST_COMMENT = 1024
_LATEST_TIME = 2**37
_LONGEST_NAME = 512
_LONGEST_QUEUE_LIST = 65536
_MOST_NOTIFY_TARGETS = 20
_MOST_PATHS = 4096
_MOST_RESOURCES = 256


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Invalid(f"expected True or False, not {value!r}")
    return value


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            expected = " or ".join(f'"{choice}"' for choice in choices)
            raise Invalid(f'expected {expected}, not "{value}"')
        return str(value)

    return read


def whole_number(least: int, most: int = _LARGEST_COUNT) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        try:
            if isinstance(value, bool):
                raise ValueError
            number = int(value) if isinstance(value, str) else value.__index__()
        except (ValueError, AttributeError):
            raise Invalid(f'"{value}" is not a whole number') from None
        if not least <= number <= most:
            bound = f"at least {least}" if number < least else f"at most {most}"
            raise Invalid(f"it must be {bound}, not {number}")
        return number

    return read


def _amount(value: Any, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**63:
        raise Invalid(f"{value!r} is not {what}")
    return float(value)


def number(value: Any) -> float:
    try:
        return _amount(float(value) if isinstance(value, str) else value, "a number from 0 up")
    except ValueError:
        raise Invalid(f'"{value}" is not a number from 0 up') from None


def cpus(value: Any) -> int | float:
    try:
        given = whole_number(1)(value) if hasattr(value, "__index__") else number(value)
        amount = round(given, 9)  # This removes the error of a sum such as 0.1 + 0.2.
    except Invalid:
        amount = 0
    if not amount or amount != round(amount, 3):
        raise Invalid(f'"{value}" is not a number of CPUs; write 4, 0.5 or any multiple of 0.001')
    whole = whole_number(0)(int(amount))
    return whole if amount == whole else amount


def gpu_types(value: Any) -> str:
    """Reads one type of GPU, or several of which any will do, and joins them with commas."""
    written = ",".join(map(text, value)) if isinstance(value, list | tuple) else value
    types = [each.strip() for each in name(written).split(",")]
    if not all(types):
        raise Invalid(f'"{written}" has an empty type; write it as A100 or A100,H100')
    pattern("|".join(types))
    return ",".join(types)


def gpus(value: Any) -> float:
    amount = number(value)
    if amount == int(amount):
        return whole_number(0)(int(amount))
    if not 0.001 <= amount <= 0.999:
        raise Invalid(f"GPUs come whole, or as one part from 0.001 to 0.999, and not {value}")
    return round(amount, 3)


def factor(value: Any) -> float:
    """Reads `2x`, `1.5x` or a number. 0 stands for no factor."""
    try:
        amount = number(
            value.strip().lower().removesuffix("x") if isinstance(value, str) else value
        )
    except Invalid:
        raise Invalid(f'"{value}" is not a factor; write it as 2x or 1.5x') from None
    if amount and not 1 < amount <= 100:
        raise Invalid(f"a factor is above 1x and at most 100x, and not {value}")
    return amount


def slot_range(value: Any) -> tuple[int, int]:
    if isinstance(value, range) and value and value.step == 1:
        value = value[0], value[-1]
    elif isinstance(value, str) and "-" in value:
        least, _, most = value.partition("-")
        value = least or 1, most or _LARGEST_COUNT
    first, last = map(whole_number(1), value if is_pair(value) else (value, value))
    if first > last:
        raise Invalid(f"a range goes upwards, as in {last}-{first}")
    return first, last


def duration(value: Any) -> float:
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    return _amount(parse_duration(value) if isinstance(value, str) else value, "a duration")


def time_limit(value: Any) -> float:
    if not 0 < (seconds := duration(value)) < _LATEST_TIME:
        problem = "is too long" if seconds else "must be more than 0"
        raise Invalid(f"a time limit {problem}; leave it out for no limit")
    return seconds


def moment(value: Any) -> float:
    if hasattr(value, "timestamp"):
        value = value.timestamp()
    at = parse_moment(value, time.time()) if isinstance(value, str) else _amount(value, "a time")
    if not 0 <= at < _LATEST_TIME:
        raise Invalid(f'"{value}" is too far from now')
    return at


def warning_signal(value: Any) -> tuple[int, float]:
    """Returns the signal's number, and how long before the time limit it is sent."""
    if is_pair(value):
        return whole_number(1, 31)(value[0]), time_limit(value[1])
    word, at, before = text(value).partition("@")
    try:
        signal = int(parse_signal(word))
    except Invalid as error:
        raise Invalid(f"{error}; write it as USR1@60s") from None
    return signal, time_limit(before) if at else 60.0


def size(value: Any) -> int:
    amount = parse_size(value) if isinstance(value, str) else round(_amount(value, "a size"))
    if amount >= 2**60:
        raise Invalid(f"{value} is too large a size")
    return amount


def memory(value: Any) -> int:
    if isinstance(value, float) and 0 < value < 1:  # It would be rounded to no request at all.
        value = 1
    return check_memory(size(value))


def memory_limit(value: Any) -> int:
    if (amount := memory(value)) == 0:
        raise Invalid("a limit must be more than 0; leave it out for no limit")
    return amount


def text(value: Any) -> str:
    found = os.fsdecode(value) if isinstance(value, os.PathLike | bytes) else value
    if not isinstance(found, str) or not found:
        raise Invalid(f"expected some text, not {value!r}")
    if "\0" in found:
        raise Invalid("expected text with no NUL character")
    return found


def name(value: Any) -> str:
    _check_length(found := text(value), _LONGEST_NAME, "characters")
    return found


def comment(value: Any) -> str:
    _check_length(found := text(value), _LONGEST_COMMENT, "characters")
    return found


def names(value: Any) -> list[str]:
    words = value.split(",") if isinstance(value, str) else value
    if not isinstance(words, list | tuple | set):
        raise Invalid(f"expected a name or a list of names, not {value!r}")
    return [text(word).strip() for word in words] if value else []


def notify_targets(value: Any) -> list[str]:
    """Only the cluster can check the targets themselves, since it knows the site's webhooks."""
    if value == "":  # It probably comes from a shell variable that is not set.
        raise Invalid("it is empty; give a mail address, a webhook's name, or none")
    _check_length(found := names(value), _MOST_NOTIFY_TARGETS, "targets")
    return [name(each) for each in found if each.lower() != "none"]


def pattern(value: Any) -> str:
    """Reads a name that may have wildcards, such as `node0[1-4]|gpu*`."""
    from rota.model.wildcards import patterns_in

    patterns_in(found := name(value))
    return found


def host_list(value: Any) -> list[str]:
    size_limits.HOSTS.check(len(found := names(value)), "the list of hosts")
    return [pattern(each) for each in found]


def queue_list(value: Any) -> str:
    from rota.model.wildcards import patterns_in

    _check_length(found := text(value), _LONGEST_QUEUE_LIST, "characters")
    for entry in found.split(","):
        queue, at, hosts = entry.partition("@")
        patterns_in((queue or "*") if at else queue)
        patterns_in(hosts if at else "*")
    return found


def paths(value: Any) -> list[str]:
    found = value if isinstance(value, list | tuple) else [value]
    _check_length(found, _MOST_PATHS, "paths")
    return [text(each) for each in found]


def search_path(value: Any) -> list[str]:
    return paths([entry for path in paths(value) for entry in path.split(":") if entry])


def path_or_mapping(value: Any) -> str | dict[str, Any]:
    return dict(value) if hasattr(value, "items") else text(value)


def task_range(value: Any) -> str:
    if isinstance(value, range) and value and value.step > 0:
        value = f"{value[0]}-{value[-1]}:{value.step}"
    elif isinstance(value, list | set):
        value = ",".join(map(str, value))
    elif not isinstance(value, str):
        raise Invalid(f"{value!r} is not a range of tasks; write range(100) or '0-99:2,150'")
    return str(TaskIds.parse(value))


def job_ids(value: Any) -> list[str]:
    if isinstance(value, str):
        value = value.split(",")
    elif not hasattr(value, "__iter__") or hasattr(value, "id"):
        value = [value]
    ids = [str(getattr(job, "id", job)).strip() for job in value]
    for job_id in ids:
        parse_id(job_id)
    return ids


def sweep(value: Any) -> list[tuple[str, list[str]]]:
    from rota.protocol.options.sweep_values import read_axes

    return read_axes(value)


def variables(value: Any) -> list[tuple[str, str]]:
    from rota.model.jobs.reserved_variables import is_reserved

    if hasattr(value, "items"):
        pairs = [
            (text(key), os.fsdecode(each) if isinstance(each, bytes) else str(each))
            for key, each in value.items()
        ]
    elif isinstance(value, str | list | tuple):
        pairs = [_assignment(each) for each in ([value] if isinstance(value, str) else value)]
    else:
        raise Invalid(f"expected a mapping of names to values, not {value!r}")
    for key, _ in pairs:
        if is_reserved(key):
            hint = "; ask for GPUs with --gpus" if key.endswith("DEVICES") else ""
            raise Invalid(f"rota sets {key} itself{hint}")
        if not key or "=" in key:
            raise Invalid(f'"{key}" cannot be the name of a variable')
    return pairs


def _assignment(value: Any) -> tuple[str, str]:
    key, equals, assigned = text(value).partition("=")
    if not equals:
        raise Invalid(f'"{value}" has no value; write it as NAME=VALUE')
    return key, assigned


def resource_requests(value: Any) -> list[tuple[str, str]]:
    """A resource that is named without a value is a flag that must be true."""
    if hasattr(value, "items"):
        pairs = [(key, str(amount)) for key, amount in value.items()]
    elif isinstance(value, list | tuple) and all(map(is_pair, value)):
        pairs = list(value)
    else:
        parts = (word.partition("=") for word in names(value))
        pairs = [(key.strip(), rest.strip() if equals else "true") for key, equals, rest in parts]
        if not all(key and amount for key, amount in pairs):
            raise Invalid(f'"{value}" is not NAME=VALUE')
    _check_length(pairs, _MOST_RESOURCES, "resources")
    return [(name(key), name(amount)) for key, amount in pairs]


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _check_length(value: Any, most: int, unit: str) -> None:
    if len(value) > most:
        raise Invalid(f"it has {len(value):,} {unit}, and the limit is {most:,}")
