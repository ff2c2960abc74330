"""Reservations that are kept from cycle to cycle, for conservative backfill.

When room comes free early, each job in turn is lifted out and put back at its earliest start. All
the others stand meanwhile, so no job's start ever moves later on another's account.
"""

import math

from rota.model.explanations import CycleStats
from rota.model.units import Moment
from rota.policies.backfill import Plan
from rota.state.dispatch import Dispatcher
from rota.state.tables import Tables


def serve(
    tables: Tables, plan: Plan, dispatcher: Dispatcher, stats: CycleStats, now: Moment
) -> None:
    backlog = tables.jobs.backlog
    must_revise = tables.holds.has_surprises or bool(tables.conditions.unsettled)
    tables.holds.has_surprises = False
    for job, (first, *_) in list(plan.by_job.items()):
        if (
            not job.ready
            or backlog.category(job) is not first.category
            or backlog.is_capped(job.spec.user)
        ):
            plan.lift(job)
            must_revise = True

    walk, unvisited = backlog.walk(), dict(plan.by_category)
    while found := walk.next():
        job, category = found
        stats.considered += 1
        if own := plan.by_job.get(job):
            unvisited[category] -= len(own)
            if not must_revise and own[0].start > now and len(own) <= job.startable:
                walk.pass_over()
                continue
            plan.lift(job)
            dispatcher.forget_refusals()
        if category.width <= tables.hosts.index.free_cpus and dispatcher.start(job, category):
            stats.backfilled += len(plan) > 0
        elif plan.reserve(job, category, job.startable, now) or unvisited.get(category):
            walk.pass_over()
        else:
            walk.wanted.discard(category)


def next_start(plan: Plan | None, after: Moment) -> Moment:
    if plan is None:
        return math.inf
    return min((each.start for each in plan if each.start > after), default=math.inf)
