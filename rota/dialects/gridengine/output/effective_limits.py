"""Updates a job's `-l` list to show the limits that the job was granted.

They differ from what `qsub` was given if they are a queue's defaults, or if a `#ROTA` line, the
submit hook or `rota alter` set them.
"""

import math

from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.output.formats import SIZE_UNITS
from rota.dialects.gridengine.resource_aliases import RESOURCES


def with_granted_limits(
    requested: dict[str, str],
    *,
    time: float | None,
    cpu_time: float | None,
    memory: int | None,
    slot_memory: int | None,
    slots: int,
) -> dict[str, str]:
    """`memory` is for the job on each host. A request that was granted stays as it was written."""
    for name, seconds in (("h_rt", time), ("h_cpu", cpu_time)):
        texts = _synonyms(requested, name).values()
        limits = [values.parse_seconds(text) or math.inf for text in texts]
        if seconds and min(limits, default=None) != seconds:
            requested = _replaced(requested, name, f"{seconds:.15g}")

    parsed = map(values.parse_size, _synonyms(requested, "h_rss").values())
    sizes = {math.ceil(size) for size in parsed if size and math.isfinite(size)}
    if memory and sizes.isdisjoint({memory, memory / slots}):
        return _replaced(requested, "h_rss", _exact_size(memory))
    if slot_memory and not memory and slot_memory not in sizes:
        return _replaced(requested, "h_vmem", _exact_size(slot_memory))
    return requested


def _synonyms(requested: dict[str, str], name: str) -> dict[str, str]:
    """Returns the requests whose names have the same meaning as `name`."""
    return {key: text for key, text in requested.items() if RESOURCES.get(key) == RESOURCES[name]}


def _replaced(requested: dict[str, str], name: str, text: str) -> dict[str, str]:
    outdated = _synonyms(requested, name)
    return {key: value for key, value in requested.items() if key not in outdated} | {name: text}


def _exact_size(size: int) -> str:
    power = max(power for power in range(len(SIZE_UNITS)) if size % 1024**power == 0)
    return f"{size // 1024**power}{SIZE_UNITS[power]}"
