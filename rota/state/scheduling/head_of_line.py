"""Decides when a job that waits for room blocks the jobs behind it, and when it may reserve."""

from collections.abc import Iterable

from rota.model.jobs.job import Job
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Moment
from rota.policies.backfill import earliest_start
from rota.policies.backfill.timeline import UNBOOKED, Pool, Window
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_selection import calendar_allows
from rota.policies.placement.slot_allocation import charges
from rota.policies.projects.project_tree import PROJECT_POOLS
from rota.state.tables import Tables

_LIMITS = ("quota", *PROJECT_POOLS)


def most_starved(tables: Tables, now: Moment) -> Job | None:
    limit, backlog = tables.settings.order.max_starve, tables.jobs.backlog
    if limit is None:
        return None
    for job in backlog.longest_waiting():
        if now - job.progress.waiting_since <= limit:
            break
        is_capped = backlog.is_capped(job.spec.user) or tables.claims.is_served(job)
        if not is_capped and waits_for_room(tables, backlog.category(job), now):
            return job
    return None


def may_reserve(tables: Tables, job: Job, now: Moment) -> bool:
    predictor = tables.jobs.backlog.ranking.predictor
    return predictor is None or (
        predictor.may_reserve(job, now) and not must_leave_headroom(tables, job, now)
    )


def headroom_lacking(tables: Tables, user: str, request: ResourceRequest) -> int:
    """Returns the CPUs that a job must leave free, if it fits but would not leave them."""
    predictor = tables.jobs.backlog.ranking.predictor
    if predictor is None or request.reservation is not None:
        return 0
    spare = tables.hosts.index.free_cpus + tables.hosts.unleased_cpus - request.slots
    return kept if 0 <= spare < (kept := predictor.headroom(user, request)) else 0


def must_leave_headroom(tables: Tables, job: Job, now: Moment) -> bool:
    predictor = tables.jobs.backlog.ranking.predictor
    return (
        predictor is not None
        and headroom_lacking(tables, job.spec.user, job.spec.request) > 0
        and not predictor.tier_and_cost(job, now)[0].is_starved
    )


def holds_up_its_queue(tables: Tables, category: Category, now: Moment) -> bool:
    return tables.settings.order.policy == "strict_fifo" and waits_for_room(tables, category, now)


def outside_its_queue(categories: set[Category], blocked: Category) -> set[Category]:
    return {each for each in categories if each.request.queue != blocked.request.queue}


def waits_for_room(tables: Tables, category: Category, now: Moment) -> bool:
    """True if it waits only for tasks to end, not for a quota, calendar or advance reservation."""
    if category.request.reservation:
        return False
    if (opening := earliest_start.find(tables.hosts.placer, category, now)) is None:
        return False
    start, allocation = opening
    window = Window(now, now + category.length)
    if not all(calendar_allows(part.match, window) for part in allocation):
        return False
    if any(start == reservation.end for reservation in tables.reservations):
        return False
    return is_within_limits(charges(allocation))


def is_within_limits(needed: Iterable[tuple[Pool, int]]) -> bool:
    """Says whether the quotas and project limits among these pools have room for the amounts."""
    limited = (each for each in needed if each[0].label.code in _LIMITS)
    return all(pool.available(UNBOOKED, amount) >= amount for pool, amount in limited)
