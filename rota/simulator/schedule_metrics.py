"""Measures a simulated schedule: waiting times, slowdown, utilization, and work that was lost."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rota.model.units import Seconds
from rota.model.views.trends import STEPS, WAIT_BOUNDS, RunTotals, cpu_use
from rota.simulator.replay import Schedule, ScheduledAttempt, ScheduledJob
from rota.simulator.workload import Workload

_MIN_RUN_TIME = 10.0  # A shorter run counts as this long, or it would dominate the mean slowdown.


def measure(
    placed: Sequence[ScheduledJob], cpus: int, span: Seconds | None = None
) -> dict[str, Any]:
    """Time spent suspended, or in an attempt that was preempted, counts as waiting.

    Utilization is measured over `span`, which by default is that of these jobs.
    """
    if not placed:
        names = ("mean_wait", "p99_wait", "max_wait", "mean_bounded_slowdown", "utilization")
        return {"jobs": 0, **dict.fromkeys(names)}
    waits = sorted(max(end - job.run - job.submit, 0.0) for job, _, end in placed)
    ratios = ((end - job.submit) / max(job.run, _MIN_RUN_TIME) for job, _, end in placed)
    span = _span(placed) if span is None else span
    return {
        "jobs": len(placed),
        "mean_wait": math.fsum(waits) / len(waits),
        "p99_wait": waits[math.ceil(len(waits) * 99 / 100) - 1],
        "max_wait": waits[-1],
        "mean_bounded_slowdown": math.fsum(max(ratio, 1.0) for ratio in ratios) / len(waits),
        "utilization": math.fsum(job.cpus * job.run for job, _, _ in placed) / (cpus * span or 1),
    }


def measure_all(schedule: Schedule, workload: Workload) -> dict[str, Any]:
    span = _span(schedule.placed)
    return {
        **measure(schedule.placed, workload.cpus, span),
        "left_out": len(schedule.left_out),
        **_measure_work(schedule.attempts, workload.gpus, span),
    }


def measure_each(schedule: Schedule, workload: Workload, by: str) -> list[dict[str, Any]]:
    """Measures the jobs of each user or project. The one with the most work comes first."""
    placed, attempts = defaultdict(list), defaultdict(list)
    for each in schedule.placed:
        placed[getattr(each.job, by)].append(each)
    for attempt in schedule.attempts:
        attempts[getattr(attempt.job, by)].append(attempt)
    left_out = Counter(getattr(job, by) for job in schedule.left_out)
    span = _span(schedule.placed)
    rows = [
        {
            "name": name,
            **measure(placed[name], workload.cpus, span),
            "left_out": left_out[name],
            **_measure_work(attempts[name], workload.gpus, span),
        }
        for name in dict.fromkeys([*placed, *left_out])
    ]
    return sorted(rows, key=lambda row: (-row["gpu_seconds"], -(row["utilization"] or 0)))


def _span(placed: Sequence[ScheduledJob]) -> Seconds:
    """Returns the time from the first submission to the last end."""
    return max(each.end for each in placed) - placed[0].job.submit if placed else 0.0


def _measure_work(attempts: Sequence[ScheduledAttempt], gpus: int, span: Seconds) -> dict[str, Any]:
    """A preempted attempt holds its GPUs to no purpose, so it adds nothing to their utilization."""
    lost = [each for each in attempts if each.was_preempted]
    lost_gpu_seconds = math.fsum(each.gpus * (each.end - each.start) for each in lost)
    useful = math.fsum(each.gpus * each.job.run for each in attempts if not each.was_preempted)
    return {
        "gpu_seconds": useful + lost_gpu_seconds,
        "gpu_utilization": useful / (gpus * span or 1) if gpus else None,
        "preemptions": len(lost),
        "lost_gpu_seconds": lost_gpu_seconds,
        "lost_slot_seconds": math.fsum(each.job.cpus * (each.end - each.start) for each in lost),
    }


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
