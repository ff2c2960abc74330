"""The sort keys of the classic orders. The lowest goes first, and no limit counts as longest."""

import math
from collections.abc import Callable

from rota.model.jobs.job import JobSpec

FAIR_SHARE = "fair_share"  # `Ranking` computes this key, since it needs the share tree.


def _wall_time(spec: JobSpec) -> float:
    return spec.request.time_limit or math.inf


def _cpu_time(spec: JobSpec) -> float:
    return spec.limits.cpu_time or _wall_time(spec) * spec.request.cpus


SORT_KEYS: dict[str, Callable[[JobSpec], float]] = {
    "shortest_job_first": _cpu_time,
    "longest_job_first": lambda spec: -_cpu_time(spec),
    "smallest_memory_first": lambda spec: spec.request.resources.memory,
    "largest_memory_first": lambda spec: -spec.request.resources.memory,
    "short_walltime_first": _wall_time,
    "large_walltime_first": lambda spec: -_wall_time(spec),
    "high_priority_first": lambda spec: -spec.priority,
    "low_priority_first": lambda spec: spec.priority,
}
