"""Measures a simulated schedule: waiting times, bounded slowdown and utilization."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rota.model.views.trends import STEPS, WAIT_BOUNDS, RunTotals, cpu_use
from rota.simulator.replay import ScheduledJob

_MIN_RUN_TIME = 10.0  # A shorter run counts as this long, or it would dominate the mean slowdown.


def measure(
    placed: Sequence[ScheduledJob], cpus: int, whole: Sequence[ScheduledJob] | None = None
) -> dict[str, Any]:
    """Utilization is measured over the span of `whole`. Time spent suspended counts as waiting."""
    if not placed:
        names = ("mean_wait", "p99_wait", "max_wait", "mean_bounded_slowdown", "utilization")
        return {"jobs": 0, **dict.fromkeys(names)}
    waits = sorted(max(end - job.run - job.submit, 0.0) for job, _, end in placed)
    ratios = ((end - job.submit) / max(job.run, _MIN_RUN_TIME) for job, _, end in placed)
    whole = whole or placed
    span = max(each.end for each in whole) - whole[0].job.submit
    return {
        "jobs": len(placed),
        "mean_wait": math.fsum(waits) / len(waits),
        "p99_wait": waits[math.ceil(len(waits) * 99 / 100) - 1],
        "max_wait": waits[-1],
        "mean_bounded_slowdown": math.fsum(max(ratio, 1.0) for ratio in ratios) / len(waits),
        "utilization": math.fsum(job.cpus * job.run for job, _, _ in placed) / (cpus * span or 1),
    }


def measure_each(placed: Sequence[ScheduledJob], cpus: int, by: str) -> list[dict[str, Any]]:
    """Measures the jobs of each user or project. The one with the most work comes first."""
    groups: dict[str | None, list[ScheduledJob]] = {}
    for each in placed:
        groups.setdefault(getattr(each.job, by), []).append(each)
    ends = [placed[0], max(placed, key=lambda each: each.end)] if placed else []
    rows = [{"name": name, **measure(own, cpus, ends)} for name, own in groups.items()]
    return sorted(rows, key=lambda row: -row["utilization"])


def charts(placed: Sequence[ScheduledJob]) -> dict[str, Any]:
    """Returns the data of the `use` and `waits` charts. Time counts from the first submission."""
    first = placed[0].job.submit if placed else 0.0
    span = max((each.end - first for each in placed), default=0.0) or 1.0
    stretches = (
        RunTotals.of(job.user, job.cpus, *(STEPS * (at - first) / span for at in times))
        for job, *times in placed
    )
    bands = Counter(bisect_right(WAIT_BOUNDS, start - job.submit) for job, start, _ in placed)
    waits = [bands[band] for band in range(len(WAIT_BOUNDS) + 1)]
    return {"use": cpu_use(stretches, 0.0, span), "waits": waits}
