"""Summarizes hosts and queues for the dashboard. The cost grows with hosts, and not with jobs."""

from collections import Counter

from rota.model.units import Moment
from rota.model.views.cluster import HostSummary, QueueSummary
from rota.state.explain import listings
from rota.state.tables import Tables


def hosts(tables: Tables) -> list[HostSummary]:
    return [
        {
            "name": each.info.name,
            "state": each.state,
            "reason": each.reason,
            "running": each.running,
            "cpus": each.info.cpus,
            "cpus_used": each.used.cpus,
            "memory": each.info.memory,
            "memory_used": each.used.memory,
            "gpus": len(each.info.gpus),
            "gpus_used": each.used.gpus,
            "cpu_percent": None if each.load is None else each.load.cpu_percent,
        }
        for each in (listings.host(tables, host) for host in tables.hosts)
    ]


def queues(tables: Tables, now: Moment) -> list[QueueSummary]:
    summaries = []
    for queue in listings.queues(tables, now):
        closed = Counter(each.states[0].code for each in queue.instances if each.states)
        summaries.append(
            QueueSummary(queue.name, queue.priority, queue.slots, queue.slots_used, dict(closed))
        )
    return summaries
