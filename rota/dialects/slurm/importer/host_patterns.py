"""Writes many host names as a few shell patterns that match exactly those hosts."""

import re
from collections.abc import Iterable
from itertools import groupby

_MOST_PLAIN_NAMES = 16


def patterns_for(hosts: Iterable[str]) -> list[str]:
    """Turns node001 to node099 into `node00[1-9]` and `node0[1-9][0-9]`."""
    patterns = list(dict.fromkeys(hosts))
    if len(patterns) <= _MOST_PLAIN_NAMES:
        return patterns

    # Each pass joins the patterns that differ only in one digit, beginning with the last digit.
    names = [tuple(name) for name in patterns]
    for from_end in range(1, max(map(len, names)) + 1):
        choices: dict[tuple[tuple[str, ...], tuple[str, ...] | None], list[str]] = {}
        for name in names:
            at = len(name) - from_end
            if at >= 0 and re.fullmatch("[0-9]", name[at]):
                choices.setdefault((name[:at], name[at + 1 :]), []).append(name[at])
            else:
                choices[name, None] = []
        names = [
            before if after is None else (*before, _any_of(digits), *after)
            for (before, after), digits in choices.items()
        ]
    return ["".join(name) for name in names]


def _any_of(digits: list[str]) -> str:
    if len(digits) == 1:
        return digits[0]
    numbered = enumerate(sorted(digits))
    runs = ([d for _, d in run] for _, run in groupby(numbered, lambda p: int(p[1]) - p[0]))
    return f"[{''.join(f'{run[0]}-{run[-1]}' if len(run) > 2 else ''.join(run) for run in runs)}]"
