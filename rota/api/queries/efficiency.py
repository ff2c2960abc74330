"""Builds the report of `rota efficiency` from ended attempts and samples of running ones."""

import asyncio
import math
import time
from collections import Counter, defaultdict

from rota.api.queries.jobs import JobQueries, RunningTasks
from rota.model.jobs.states import State, overall_state
from rota.model.views.accounting import Efficiency, GroupEfficiency, JobEfficiency
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import Thresholds, UsageTotals, fitting_request, flags
from rota.protocol.replies import EfficiencyReport
from rota.store.queries.efficiency import JobTally, tallies
from rota.store.queries.job_list import FoundJob


def efficiency_report(jobs: list[JobTally], by: str, thresholds: Thresholds) -> EfficiencyReport:
    total = next(iter(_group_rows(jobs, "cluster", thresholds)), None)
    if by == "job":
        return EfficiencyReport(job_rows(jobs, thresholds), total)
    return EfficiencyReport(_group_rows(jobs, by, thresholds), total)


async def job_tallies(queries: JobQueries, selection: Selection, scope: Scope) -> list[JobTally]:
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


def _with_samples(jobs: list[JobTally], running: RunningTasks, scope: Scope) -> list[JobTally]:
    now, queues = time.time(), scope.queues
    for job, tally in jobs:
        for task in running.within(job.target.job, job.spec.span(job.target)):
            if task.live is not None and (not queues or task.attempt.grants[0].queue in queues):
                began = task.attempt.started_at or now
                overlap = min(now, scope.until or math.inf) - max(began, scope.since)
                if overlap > 0:
                    held, live, part = task.attempt.total, task.live, overlap / (now - began)
                    tally.add(UsageTotals.of(held, live.run_seconds, live.usage, part))
    ran = [each for each in jobs if each.tally.run_seconds > 0]
    return sorted(ran, key=lambda each: -each.tally.waste)


def job_rows(jobs: list[JobTally], thresholds: Thresholds) -> list[JobEfficiency]:
    return [_job_row(job, tally, thresholds) for job, tally in jobs]


def _job_row(job: FoundJob, tally: UsageTotals, thresholds: Thresholds) -> JobEfficiency:
    asked, measures = job.spec.request.resources, _measures(tally, thresholds)
    was_cut_off = job.progress.cause is not None and job.progress.cause.code == "memory_limit"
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
        "suggestion": fitting_request(tally, asked, measures["flags"], was_cut_off=was_cut_off),
    }


def _group_rows(jobs: list[JobTally], by: str, thresholds: Thresholds) -> list[GroupEfficiency]:
    totals, sizes = defaultdict[str | None, UsageTotals](UsageTotals), Counter[str | None]()
    for job, tally in jobs:
        name = "cluster" if by == "cluster" else getattr(job.spec, by)
        totals[name].add(tally)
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
