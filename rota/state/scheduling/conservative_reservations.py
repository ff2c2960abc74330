"""Conservative backfill, in which reservations are kept from one cycle to the next.

When room comes free early, each job's reservations in turn are removed and made again at its
earliest start. All others stay booked meanwhile, so no job ever delays the start of another.
"""

import math

from rota.model.jobs.job import Job
from rota.model.units import Moment
from rota.model.views.explanations import CycleStats
from rota.policies.backfill.reservations import BackfillPlan
from rota.state.scheduling.dispatch import Dispatcher
from rota.state.tables import Tables


def serve(
    tables: Tables, plan: BackfillPlan, dispatcher: Dispatcher, stats: CycleStats, now: Moment
) -> None:
    backlog = tables.jobs.backlog
    must_revise = tables.allocations.has_plan_changes or bool(tables.queue_states.unsettled)
    tables.allocations.has_plan_changes = False
    for job, (first, *_) in list(plan.by_job.items()):
        is_current = job.ready and backlog.category(job) is first.category
        if not is_current or backlog.is_capped(job.spec.user):
            plan.remove(job)
            must_revise = True

    walk, unvisited = backlog.walk(), dict(plan.by_category)
    while found := walk.next():
        job, category = found
        stats.considered += 1
        length = None
        if own := plan.by_job.get(job):
            unvisited[category] -= len(own)
            # If a job with no time limit reserved again, it would land behind all later jobs.
            is_endless = category.length == math.inf
            stays = is_endless or not must_revise
            if stays and own[0].start > now and len(own) <= job.startable:
                if not (is_endless and must_revise and _start_early(plan, dispatcher, job)):
                    walk.skip()
                continue
            length = own[0].end - own[0].start if is_endless else None
            plan.remove(job)
            dispatcher.forget_refusals()
        has_cpus = category.width <= tables.hosts.index.free_cpus
        if has_cpus and dispatcher.start(job, category, length):
            stats.backfilled += len(plan) > 0
        elif plan.reserve(job, category, job.startable, now) or unvisited.get(category):
            walk.skip()
        else:
            walk.wanted.discard(category)


def _start_early(plan: BackfillPlan, dispatcher: Dispatcher, job: Job) -> bool:
    """Tries to start a job before its reservation, which stays as it is if that fails."""
    own = plan.remove(job)
    dispatcher.forget_refusals()
    if dispatcher.start(job, own[0].category, own[0].end - own[0].start):
        return True
    for reservation in own:
        plan.add(reservation)
    return False


def next_start(plan: BackfillPlan | None, after: Moment) -> Moment:
    if plan is None:
        return math.inf
    return min((each.start for each in plan if each.start > after), default=math.inf)
