"""Builds the report of `rota efficiency` from ended attempts and samples of running ones."""

import asyncio
import math
import time
from collections import Counter, defaultdict

from msgspec import Struct

from rota.api.queries.jobs import JobQueries, RunningTasks
from rota.model.jobs.attempts import RunningAttempt
from rota.model.jobs.ids import format_id
from rota.model.jobs.states import State, overall_state
from rota.model.units import Seconds
from rota.model.views.accounting import Efficiency, GroupEfficiency, IdleGpuRow, JobEfficiency
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import SHORTEST_JUDGED, Thresholds, UsageTotals, flags
from rota.policies.runtime.request_advice import Advice, Needs
from rota.protocol.replies import EfficiencyReport, EfficiencyRows
from rota.store.queries.efficiency import JobTally, tallies
from rota.store.queries.job_list import FoundJob
from rota.store.queries.needs import advice_on_each

_SHORTEST_IDLE: Seconds = 60.0  # A GPU that has rested for less is only between two steps.


class JobUse(Struct):
    job: FoundJob
    tally: UsageTotals
    idle_gpus: list[IdleGpuRow]
    running: Needs  # those of its running tasks so far
    advice: Advice | None = None


def efficiency_report(jobs: list[JobUse], by: str, thresholds: Thresholds) -> EfficiencyReport:
    total = next(iter(_group_rows(jobs, "cluster", thresholds)), None)
    if by == "job":
        return EfficiencyRows(job_rows(jobs, thresholds), total)
    return EfficiencyRows(_group_rows(jobs, by, thresholds), total)


async def job_tallies(queries: JobQueries, selection: Selection, scope: Scope) -> list[JobUse]:
    """Returns the selected jobs that ran within the scope, with the most wasteful first."""
    jobs = await queries.store.read(tallies, selection, scope)
    active = {
        job.target.job
        for job, _ in jobs
        if (job.counts[State.RUNNING] or job.counts[State.SUSPENDED])
        and scope.since <= time.time()
        and (not scope.projects or job.spec.project in scope.projects)
    }
    _, running = await queries.ask_scheduler([], list(active))
    return await asyncio.to_thread(_with_samples, jobs, running, scope)


def _with_samples(jobs: list[JobTally], running: RunningTasks, scope: Scope) -> list[JobUse]:
    now, queues, uses = time.time(), scope.queues, []
    for job, tally in jobs:
        uses.append(use := JobUse(job, tally, [], Needs()))
        for task in running.within(job.target.job, job.spec.span(job.target)):
            if task.live is not None and (not queues or task.attempt.grants[0].queue in queues):
                began = task.attempt.started_at or now
                overlap = min(now, scope.until or math.inf) - max(began, scope.since)
                if overlap > 0:
                    held, live, part = task.attempt.total, task.live, overlap / (now - began)
                    tally.add(UsageTotals.of(held, live.run_seconds, live.usage, part))
                    use.running += Needs.so_far(task.attempt, live)
                if now <= (scope.until or math.inf):
                    use.idle_gpus.extend(idle_gpus(task))
    ran = [each for each in uses if each.tally.run_seconds > 0]
    return sorted(ran, key=lambda each: -each.tally.waste)


async def add_advice(queries: JobQueries, jobs: list[JobUse], thresholds: Thresholds) -> None:
    """Jobs that are too short to judge are passed over, unless they may have hit a limit."""
    judged = [
        use
        for use in jobs
        if use.tally.run_seconds >= SHORTEST_JUDGED
        or use.job.progress.attempts > use.job.counts[State.SUCCEEDED]
        or flags(use.tally, thresholds)
    ]
    pairs = [(use.job, use.running) for use in judged]
    found = await queries.store.read(advice_on_each, pairs, thresholds)
    for use, advice in zip(judged, found, strict=True):
        use.advice = advice


def idle_gpus(task: RunningAttempt) -> list[IdleGpuRow]:
    if (live := task.live) is None:
        return []
    name = format_id(task.attempt.job, task.task)
    return [
        IdleGpuRow(
            task=name, host=gpu.host, gpu=gpu.id, idle_seconds=gpu.seconds, memory=gpu.memory
        )
        for gpu in live.idle_gpus
        if gpu.seconds >= _SHORTEST_IDLE
    ]


def job_rows(jobs: list[JobUse], thresholds: Thresholds) -> list[JobEfficiency]:
    return [_job_row(use, thresholds) for use in jobs]


def _job_row(use: JobUse, thresholds: Thresholds) -> JobEfficiency:
    job, tally, idle, advice = use.job, use.tally, use.idle_gpus, use.advice
    asked, measures = job.spec.request.resources, _measures(tally, thresholds)
    if advice is not None:
        measures["flags"] += [flag for flag in advice.flags if flag not in measures["flags"]]
    if idle and thresholds.below and "gpu_idle" not in measures["flags"]:
        measures["flags"].append("gpu_idle")  # The average hides one GPU of many, or a late stall.
    return {
        "id": str(job.target),
        "name": job.spec.name,
        "user": job.spec.user,
        "project": job.spec.project,
        "state": overall_state(job.counts).label,
        "cpus": asked.cpus,
        "memory": asked.memory or None,
        "gpus": asked.gpus,
        **measures,
        "suggestion": advice.options if advice else None,
        "idle_gpus": idle,
        "suggestion_runs": advice.runs if advice and advice.options else None,
    }


def _group_rows(jobs: list[JobUse], by: str, thresholds: Thresholds) -> list[GroupEfficiency]:
    totals, sizes = defaultdict[str | None, UsageTotals](UsageTotals), Counter[str | None]()
    for use in jobs:
        name = "cluster" if by == "cluster" else getattr(use.job.spec, by)
        totals[name].add(use.tally)
        sizes[name] += 1
    return [
        {"name": name, "jobs": sizes[name], **_measures(total, thresholds)}
        for name, total in sorted(totals.items(), key=lambda item: -item[1].waste)
    ]


def _measures(tally: UsageTotals, thresholds: Thresholds) -> Efficiency:
    return {
        "run_seconds": tally.run_seconds,
        "slot_seconds": tally.slot_seconds,
        "cpu_seconds": tally.cpu_seconds,
        "max_rss": tally.max_rss,
        "efficiency": tally.cpu,
        "memory_efficiency": tally.memory,
        "gpu_efficiency": tally.gpu,
        "flags": flags(tally, thresholds),
    }
