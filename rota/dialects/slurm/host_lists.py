"""Expands and folds Slurm's lists of hosts, such as `gpu[08-10,12],login`."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from rota.model.errors import Invalid

_MOST_HOSTS = 100_000
_NAME = r"(?:[^\s,\[\]]|\[[^\[\]]*\])+"


def expand(text: str) -> list[str]:
    if re.sub(_NAME, "", text).replace(",", "").strip():
        raise Invalid(f'the brackets of the host list "{text:.200}" do not match')
    hosts: list[str] = []
    for name in re.findall(_NAME, text):
        pieces = re.split(r"\[([^\]]*)\]", name)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        _check_size(len(hosts) + math.prod(map(len, choices)))
        hosts += map("".join, product(*choices))
    return hosts


def fold(hosts: Iterable[str]) -> str:
    """Keeps the order of the hosts, since programs take the first one for their leader."""
    parts = []
    split = ((host.rstrip("0123456789"), host) for host in hosts)
    for (prefix, has_number), group in groupby(split, lambda pair: (pair[0], pair[0] != pair[1])):
        numbers = [host[len(prefix) :] for _, host in group]
        if has_number and len(numbers) > 1:
            parts.append(f"{prefix}[{','.join(_ranges(numbers))}]")
        else:
            parts += (prefix + number for number in numbers)
    return ",".join(parts)


def fold_counts(counts: Iterable[int]) -> str:
    """Writes a number for each host, such as `2(x3),1`."""
    runs = ((count, len(list(group))) for count, group in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def expand_counts(text: str) -> list[int]:
    runs = re.findall(r"([0-9]{1,9})(?:\(x([0-9]{1,5})\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        ends = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
        if ends is None or int(ends[2] or ends[1]) < int(ends[1]):
            raise Invalid(f'"{part:.200}" is not a range of hosts; write it as 1-4')
        values = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        _check_size(len(numbers) + len(values))
        numbers += (str(value).zfill(len(ends[1])) for value in values)
    return numbers


def _ranges(numbers: list[str]) -> list[str]:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return [first if first == last else f"{first}-{last}" for first, last in runs]


def _check_size(count: int) -> None:
    if count > _MOST_HOSTS:
        raise Invalid(f"a host list can name at most {_MOST_HOSTS:,} hosts")
