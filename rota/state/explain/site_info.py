"""What Grid Engine's commands ask the scheduler: names, priorities and suitable queues."""

from typing import Any

from rota.model.jobs.job import Job, JobSpec
from rota.model.priority import Breakdown
from rota.model.units import Moment
from rota.policies.backfill.timeline import IDLE
from rota.policies.placement import host_fit
from rota.state.tables import Tables

_MOST_RANKED = 1000  # of the running jobs, and of the waiting ones


def site_info(tables: Tables, now: Moment) -> dict[str, Any]:
    settings, known = tables.settings, tables.hosts.site.vocabulary
    return {
        "gridengine": settings.gridengine,
        "queues": list(settings.queues),
        "host_groups": settings.host_groups,
        "environments": {
            name: each.allocation for name, each in settings.parallel_environments.items()
        },
        "types": {name: each.type for name, each in known.resources.items()},
        "own": list(known.own),
        "aliases": {alias: name for name, each in known.own.items() for alias in each.aliases},
        "checkpoints": list(settings.checkpoints),
        "has_mailer": settings.jobs.mailer is not None,
    }


def priorities(tables: Tables, running: list[int], now: Moment) -> list[tuple[int, Breakdown]]:
    """Of the first waiting jobs, in order, and then of these running ones."""
    backlog = tables.jobs.backlog
    backlog.refresh(tables.hosts.slots, now)
    walk, waiting = backlog.walk(), list[Job]()
    while len(waiting) < _MOST_RANKED and (found := walk.next()):
        waiting.append(found[0])
        walk.pass_over()
    others = (tables.jobs[key] for key in running[:_MOST_RANKED] if key in tables.jobs)
    return [(job.id, backlog.breakdown(job)) for job in dict.fromkeys([*waiting, *others])]


def suitable(specs: list[JobSpec], tables: Tables, now: Moment) -> list[str]:
    """The queue instances on which one of these jobs could run, if they were idle."""
    placer, found = tables.hosts.placer, []
    for shape in (shape for spec in specs for shape in tables.hosts.catalog.of(spec).shapes):
        shape.catch_up(placer.index)
        for offer in shape.offers:
            for host in placer.index.members(placer.hosts_of(offer, None)):
                has_room = host_fit.room((offer, host), IDLE, shape.unit, host_fit.Role.FIRST)
                if has_room == shape.unit and placer.unmet((offer, host)) is None:
                    found.append(f"{offer.queue}@{host.info.name}")
    return found
