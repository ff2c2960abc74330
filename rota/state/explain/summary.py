"""The cluster at this moment, in brief. It costs in proportion to the hosts, and not the jobs."""

from collections import Counter
from typing import Any

from rota.model.units import Moment
from rota.state.explain import listings
from rota.state.tables import Tables


def hosts(tables: Tables) -> list[dict[str, Any]]:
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
            "cpu_percent": each.load and each.load.cpu_percent,
        }
        for each in (listings.host(tables, host) for host in tables.hosts)
    ]


def queues(tables: Tables, now: Moment) -> list[dict[str, Any]]:
    """`closed` counts the hosts on which a queue takes nothing, by reason."""
    found: dict[str, dict[str, Any]] = {
        name: {"name": name, "priority": queue.priority, "slots": 0, "slots_used": 0, "closed": {}}
        for name, queue in tables.settings.queues.items()
    }
    for each in listings.instances(tables, now):
        if queue := found.get(each.queue):
            queue["slots"] += each.slots
            queue["slots_used"] += each.slots_used
            if each.states:
                queue["closed"] = dict(Counter(queue["closed"]) + Counter([each.states[0].code]))
    return list(found.values())
