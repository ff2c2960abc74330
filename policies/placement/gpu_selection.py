"""Chooses which of a host's GPUs a task gets. Amounts are in thousandths of a GPU."""

import re

from rota.model.jobs.job import Resources
from rota.model.wildcards import evaluate_expression

WHOLE = 1000


def share_of_each(need: Resources) -> int:
    return min(round(need.gpus * WHOLE), WHOLE)


def device_count(need: Resources) -> int:
    return max(int(need.gpus), 1)


def is_type(wanted: str | None, name: str) -> bool:
    """Compares whole words, so `a100` matches "NVIDIA A100-SXM4-80GB" and `a10` does not."""
    return wanted is None or evaluate_expression(
        wanted, lambda words: _words(words) <= _words(name)
    )


def choose(free: dict[str, int], need: Resources) -> tuple[str, ...] | None:
    """A fraction goes to the fullest GPU that has room, which keeps the others whole."""
    count, share = device_count(need), share_of_each(need)
    usable = sorted((device for device in free if free[device] >= share), key=free.__getitem__)
    return tuple(usable[:count]) if len(usable) >= count else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower())) or {name}
