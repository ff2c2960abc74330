"""A job's `-l` list with the limits that it was granted.

They differ from what qsub was given if they are a queue's defaults, or if a `#ROTA` line, the
submit hook or `rota alter` set them.
"""

from __future__ import annotations

import math

from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.standard_names import RESOURCES


def with_limits(
    asked: dict[str, str],
    *,
    time: float | None,
    cpu_time: float | None,
    memory: int | None,
    slot_memory: int | None,
    slots: int,
) -> dict[str, str]:
    """`memory` is for the job on each host. A request that was granted stays as it was written."""
    found = asked
    for name, seconds in (("h_rt", time), ("h_cpu", cpu_time)):
        amounts = [values.seconds(text) or math.inf for text in _alike(asked, name).values()]
        if seconds and min(amounts, default=None) != seconds:
            found = _replaced(found, name, f"{seconds:.15g}")

    sizes = {math.ceil(size) for size in _sizes(asked)}
    if memory and sizes.isdisjoint({memory, memory / slots}):
        found = _replaced(found, "h_rss", _size_text(memory))
    elif slot_memory and not memory and slot_memory not in sizes:
        found = _replaced(found, "h_vmem", _size_text(slot_memory))
    return found


def _alike(asked: dict[str, str], name: str) -> dict[str, str]:
    return {key: text for key, text in asked.items() if RESOURCES.get(key) == RESOURCES[name]}


def _sizes(asked: dict[str, str]) -> list[float]:
    sizes = map(values.size, _alike(asked, "h_rss").values())
    return [size for size in sizes if size and math.isfinite(size)]


def _replaced(asked: dict[str, str], name: str, text: str) -> dict[str, str]:
    outdated = _alike(asked, name)
    return {key: value for key, value in asked.items() if key not in outdated} | {name: text}


def _size_text(size: int) -> str:
    """In the largest unit that leaves it exact."""
    power = max(power for power in range(5) if size % 1024**power == 0)
    return f"{size // 1024**power}{' KMGT'[power].strip()}"
