"""The rows of `rota efficiency`: ended attempts from the store, and running ones from samples."""

import asyncio
import math
import time
from typing import Any

from rota.api.queries.jobs import JobQueries, RunningTasks
from rota.api.queries.store_reader import StoreReader
from rota.model.jobs.states import State, overall
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import Tally, Thresholds, fitting_request, flags
from rota.store.queries.efficiency import Tallied, tallies

Row = dict[str, Any]


async def efficiency_report(
    store_reader: StoreReader,
    job_queries: JobQueries,
    selection: Selection,
    by: str,
    thresholds: Thresholds,
    scope: Scope,
) -> dict[str, Any]:
    jobs = await store_reader.read(tallies, selection, scope)
    active = {
        job.target.job
        for job, _ in jobs
        if (job.counts[State.RUNNING] or job.counts[State.SUSPENDED])
        and scope.since <= time.time()
        and (not scope.projects or job.spec.project in scope.projects)
    }
    _, running = await job_queries.ask_scheduler([], list(active))
    return await asyncio.to_thread(_report, jobs, running, by, thresholds, scope)


def _report(
    jobs: list[Tallied], running: RunningTasks, by: str, thresholds: Thresholds, scope: Scope
) -> dict[str, Any]:
    now, queues = time.time(), scope.queues
    for job, tally in jobs:
        for task in running.within(job.target.job, job.spec.span(job.target)):
            if task.live is not None and (not queues or task.attempt.grants[0].queue in queues):
                began = task.attempt.started_at or now
                overlap = min(now, scope.until or math.inf) - max(began, scope.since)
                if overlap > 0:
                    held, live = task.attempt.total, task.live
                    tally.add(Tally.of(held, live.run_seconds, live.usage, overlap / (now - began)))
    jobs = [each for each in jobs if each.tally.run_seconds > 0]
    jobs.sort(key=lambda each: -each.tally.waste)

    if by == "job":
        rows = [_job_row(each, thresholds) for each in jobs]
    else:
        rows = _group_rows(jobs, by, thresholds)
    return {"rows": rows, "total": next(iter(_group_rows(jobs, "cluster", thresholds)), None)}


def _job_row(tallied: Tallied, thresholds: Thresholds) -> Row:
    job, tally = tallied
    asked, measures = job.spec.request.resources, _measures(tally, thresholds)
    was_cut_off = job.progress.cause is not None and job.progress.cause.code == "memory_limit"
    return {
        "id": str(job.target),
        "name": job.spec.name,
        "user": job.spec.user,
        "project": job.spec.project,
        "state": overall(job.counts).label,
        "cpus": asked.cpus,
        "memory": asked.memory or None,
        "gpus": asked.gpus,
        **measures,
        "suggestion": fitting_request(tally, asked, measures["flags"], was_cut_off=was_cut_off),
    }


def _group_rows(jobs: list[Tallied], by: str, thresholds: Thresholds) -> list[Row]:
    groups: dict[str | None, list[Tally]] = {}
    for job, tally in jobs:
        groups.setdefault("cluster" if by == "cluster" else getattr(job.spec, by), []).append(tally)

    totals = {name: Tally() for name in groups}
    for name, members in groups.items():
        for tally in members:
            totals[name].add(tally)
    return [
        {"name": name, "jobs": len(groups[name]), **_measures(total, thresholds)}
        for name, total in sorted(totals.items(), key=lambda item: -item[1].waste)
    ]


def _measures(tally: Tally, thresholds: Thresholds) -> Row:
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
