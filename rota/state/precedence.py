"""The two rules by which a job that waits for room keeps all others behind it."""

from rota.model.jobs import Job
from rota.model.units import Moment
from rota.policies.categories import Category
from rota.state.tables import Tables


def most_starved(tables: Tables, now: Moment) -> Job | None:
    limit, backlog = tables.settings.order.max_starve, tables.jobs.backlog
    if limit is None:
        return None
    for job in backlog.longest_waiting():
        if now - job.progress.waiting_since <= limit:
            break
        if not backlog.is_capped(job.spec.user) and _waits_for_room(tables, backlog.category(job)):
            return job
    return None


def holds_up_its_queue(tables: Tables, category: Category) -> bool:
    return tables.settings.order.policy == "strict_fifo" and _waits_for_room(tables, category)


def outside_its_queue(categories: set[Category], blocked: Category) -> set[Category]:
    return {each for each in categories if each.request.queue != blocked.request.queue}


def _waits_for_room(tables: Tables, category: Category) -> bool:
    """And not for a host, a queue or an advance reservation to open."""
    hosts = tables.hosts
    is_inside = category.request.reservation is not None
    return not is_inside and hosts.placer.fits_when_idle(category, hosts.index.open)
