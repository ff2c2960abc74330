"""Estimates when a waiting job starts, if tasks run to their limits or as long as is forecast."""

from collections.abc import Callable

from msgspec.structs import replace

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Job
from rota.model.units import Moment, Seconds
from rota.policies.backfill import earliest_start
from rota.policies.backfill.reservations import BackfillPlan
from rota.state.explain.dry_run import DryRun
from rota.state.tables import Tables

_MOST_PLANNED = 128  # tasks ahead. The work of any more is spread evenly over the cluster.
_MOST_FORECAST = 5000  # running tasks. More would delay the scheduler.


def by_forecasts(tables: Tables, job: Job, ahead: list[Job], now: Moment) -> Moment | None:
    if len(tables.attempts) > _MOST_FORECAST or tables.kept_plan is not None:
        return None
    latest = {held.attempt.id: held.until for held in tables.allocations}

    def end(attempt: Attempt) -> Moment:
        """A task that has outlived its forecast is assumed to run as long again."""
        ran = now - (attempt.started_at or now)
        left = tables.likely_duration(tables.jobs[attempt.job]) - ran
        likely = now + (left if left > 0 else ran)
        return latest[attempt.id] if attempt.pauses else min(likely, latest[attempt.id])

    with tables.allocations.ending_at(end):
        return by_durations(tables, job, ahead, now, tables.likely_duration)


def by_durations(
    tables: Tables, job: Job, ahead: list[Job], now: Moment, duration: Callable[[Job], Seconds]
) -> Moment | None:
    placer, backlog = tables.hosts.placer, tables.jobs.backlog
    deep = replace(tables.settings.backfill, reservations=_MOST_PLANNED, alike=_MOST_PLANNED)
    with DryRun(tables, now, job, BackfillPlan(placer, deep, duration)) as dry_run:
        opening = earliest_start.find(placer, backlog.category(job), now)
    if opening is None or tables.closed:
        return None
    start, plan = opening[0], dry_run.plan
    if backlog.is_capped(job.spec.user):
        own = tables.jobs.of_user(job.spec.user)
        ends = (held.until for held in tables.allocations if held.attempt.job in own)
        start = max(start, min(ends))
    if not plan.is_full:
        return start

    unplanned = ((each, each.startable - len(plan.by_job.get(each, ()))) for each in ahead)
    work = sum(tasks * each.spec.request.cpus * duration(each) for each, tasks in unplanned)
    return start + work / max(tables.hosts.slots, 1)
