"""Whether the cluster takes jobs, and which processes make it up."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from rota.api.actor_interfaces import Actors
from rota.model.errors import Unreachable
from rota.protocol.deployment import Deployment
from rota.store.errors import FaultNote

_SCHEDULER_PATIENCE = 5.0
_OTHERS_PATIENCE = 2.0


async def cluster_status(deployment: Deployment, here: str, actors: Actors) -> dict[str, Any]:
    try:
        overview = await actors.scheduler(_SCHEDULER_PATIENCE).overview()
    except Unreachable as silence:
        raise Unreachable(
            FaultNote(deployment.home_of(here).store).read() or str(silence)
        ) from None

    async def ask(call: Awaitable[Any]) -> Any:
        with suppress(Unreachable):
            return await call

    head, members = deployment.head, [*overview.host_pids, *overview.submit_only]
    names = list(dict.fromkeys([head, *members]))
    share_tree, *answers = await asyncio.gather(
        ask(actors.share_tree(_OTHERS_PATIENCE).pid()),
        *(ask(actors.gateway(name, _OTHERS_PATIENCE).facts()) for name in names),
    )
    nodes = {name: facts or {} for name, facts in zip(names, answers, strict=True)}

    pids = [("scheduler", head, overview.scheduler_pid), ("share_tree", head, share_tree)]
    for host, (actor, keeper) in overview.host_pids.items():
        pids += [("host", host, actor), ("keeper", host, keeper)]
    for host, facts in nodes.items():
        pids += [("gateway", host, facts.get("pid")), ("supervisor", host, facts.get("supervisor"))]
        pids += [("ray", host, pid) for pid in facts.get("daemons", ())]

    web_url = nodes[head].get("web_url")
    has_hosts = bool(overview.host_pids or overview.can_grow)
    return {
        "healthy": has_hosts and not overview.closed and overview.refusal is None,
        "refusal": overview.refusal,
        "stopping": overview.closed,
        "problems": [
            *overview.problems,
            *deployment.unheeded(overview.settings),
            *nodes[head].get("problems", ()),
        ],
        "home": deployment.home_of(here).path,
        "head": head,
        "host": here,
        "has_joined": here in members and share_tree is not None,
        "shared": deployment.is_shared,
        "jobs_run_as": None if deployment.runs_as_submitters else deployment.starter,
        "hosts": len(overview.hosts),
        "hosts_up": len(overview.host_pids),
        "running": sum(host.running for host in overview.hosts),
        "ray_address": nodes[head].get("address"),
        "dashboard_url": nodes[head].get("dashboard_url"),
        "metrics_url": web_url and f"{web_url}/metrics",
        "web_url": web_url,
        "processes": [{"role": role, "host": host, "pid": pid} for role, host, pid in pids if pid],
    }
