"""Chooses which of a host's GPUs a task gets. Amounts are in thousandths of a GPU."""

import re
from collections.abc import Mapping
from functools import lru_cache

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import Resources
from rota.model.units import MILLI, to_milli
from rota.model.wildcards import evaluate_expression

WHOLE = MILLI


def share_of(need: Resources, host: HostInfo, device: str) -> int:
    """Returns how much a task takes of one GPU, which must be among its `eligible_shares`.

    An amount of GPU memory is rounded up, so that the task gets at least what it asked for.
    """
    if need.gpus:
        return min(to_milli(need.gpus), WHOLE)
    return -(-need.gpu_memory * WHOLE // host.gpu_memory[device])


def eligible_shares(need: Resources, host: HostInfo) -> dict[str, int]:
    """Returns the GPUs of the right type and size, each with the share that the task would take."""
    if not need.gpu_count:
        return {}
    return {
        device: share_of(need, host, device)
        for device, name in host.gpus.items()
        if is_type(need.gpu_type, name) and host.gpu_memory.get(device, 0) >= need.gpu_memory
    }


@lru_cache(maxsize=4096)
def is_type(wanted: str | None, name: str) -> bool:
    """Compares whole words, so `a100` matches "NVIDIA A100-SXM4-80GB" and `a10` does not.

    A comma separates types of which any will do.
    """
    if wanted is None:
        return True
    expression = "|".join(filter(str.strip, wanted.split(","))) or wanted
    return evaluate_expression(expression, lambda words: _words(words) <= _words(name))


def choose(left_over: Mapping[str, int], count: int) -> tuple[str, ...] | None:
    """Takes the GPUs on which the task leaves the least free, which keeps the others whole."""
    usable = sorted(left_over, key=left_over.__getitem__)
    return tuple(usable[:count]) if len(usable) >= count else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower())) or {name}
