"""Reservations that are kept from cycle to cycle, for conservative backfill.

When room comes free early, each job in turn is lifted out and put back at its earliest start. All
the others stand meanwhile, so no job's start ever moves later on another's account.
"""

import math

from rota.model.jobs.job import Job
from rota.model.units import Moment
from rota.model.views.explanations import CycleStats
from rota.policies.backfill.reservations import Plan
from rota.state.scheduling.dispatch import Dispatcher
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
        length = None
        if own := plan.by_job.get(job):
            unvisited[category] -= len(own)
            # Put back, a job with no time limit would come after all who have reserved behind it.
            is_endless = category.length == math.inf
            stays = is_endless or not must_revise
            if stays and own[0].start > now and len(own) <= job.startable:
                if not (is_endless and must_revise and _start_early(plan, dispatcher, job)):
                    walk.pass_over()
                continue
            length = own[0].end - own[0].start if is_endless else None
            plan.lift(job)
            dispatcher.forget_refusals()
        has_cpus = category.width <= tables.hosts.index.free_cpus
        if has_cpus and dispatcher.start(job, category, length):
            stats.backfilled += len(plan) > 0
        elif plan.reserve(job, category, job.startable, now) or unvisited.get(category):
            walk.pass_over()
        else:
            walk.wanted.discard(category)


def _start_early(plan: Plan, dispatcher: Dispatcher, job: Job) -> bool:
    """If it cannot, its reservations stay as they are."""
    own = plan.lift(job)
    dispatcher.forget_refusals()
    if dispatcher.start(job, own[0].category, own[0].end - own[0].start):
        return True
    for reservation in own:
        plan.restore(reservation)
    return False


def next_start(plan: Plan | None, after: Moment) -> Moment:
    if plan is None:
        return math.inf
    return min((each.start for each in plan if each.start > after), default=math.inf)
