"""Answers what the dialects ask the scheduler: the site's names, priorities and suitable queues."""

from typing import cast

from rota.model.dialects import WITH_SETTINGS
from rota.model.jobs.job import Job, JobSpec
from rota.model.priority import Breakdown
from rota.model.units import Moment
from rota.model.views.cluster import SiteInfo
from rota.policies.backfill.timeline import IDLE
from rota.policies.placement.host_fit import Role, room
from rota.state.tables import Tables

_MOST_RANKED = 1000  # of the running jobs, and of the waiting ones


def site_info(tables: Tables, now: Moment) -> SiteInfo:
    settings, known = tables.settings, tables.hosts.classes.catalog
    environments, own = settings.parallel_environments, known.site_defined
    hosts = [host.info for host in (*tables.hosts, *tables.launchable.hosts)]
    names: SiteInfo = {
        "queues": list(settings.queues),
        "host_groups": settings.host_groups,
        "environments": {name: each.allocation for name, each in environments.items()},
        "types": {name: each.type for name, each in known.resources.items()},
        "own": list(own),
        "aliases": {alias: name for name, each in own.items() for alias in each.aliases},
        "checkpoints": list(settings.checkpoints),
        "has_mailer": settings.jobs.mailer is not None,
        "most_cpus": max((host.cpus for host in hosts), default=0),
        "most_gpus": max((len(host.gpus) for host in hosts), default=0),
        "next_job_id": tables.jobs.next_id,
    }
    dialect_settings = {name: getattr(settings, name) for name in WITH_SETTINGS}
    return cast(SiteInfo, dialect_settings | names)


def priorities(tables: Tables, running: list[int], now: Moment) -> list[tuple[int, Breakdown]]:
    """Returns the priorities of the first waiting jobs in order, and then of these running ones."""
    backlog = tables.jobs.backlog
    backlog.rerank_if_due(tables.hosts.slots, now)
    walk, waiting = backlog.walk(), list[Job]()
    while len(waiting) < _MOST_RANKED and (found := walk.next()):
        waiting.append(found[0])
        walk.skip()
    others = (tables.jobs[key] for key in running[:_MOST_RANKED] if key in tables.jobs)
    return [(job.id, backlog.breakdown(job)) for job in dict.fromkeys([*waiting, *others])]


def suitable_queue_instances(specs: list[JobSpec], tables: Tables, now: Moment) -> list[str]:
    """Returns the queue instances on which one of these jobs could run, if they were idle."""
    placer, found = tables.hosts.placer, []
    for spec in specs:
        for request in tables.hosts.categories.of(spec).alternatives:
            request.add_new_hosts(placer.index)
            for match, host in placer.usable(request, IDLE, None):
                if room((match, host), IDLE, request.per_host, Role.FIRST_HOST) == request.per_host:
                    found.append(f"{match.queue}@{host.info.name}")
    return found
