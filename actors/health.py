"""Whether the cluster takes jobs, and which processes make it up."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from rota.actors import directory
from rota.actors.peers import Peers
from rota.model.errors import Unreachable
from rota.model.views import Overview
from rota.protocol.home import Home

_SCHEDULER_PATIENCE = 5.0
_OTHERS_PATIENCE = 2.0


async def status(home: Home, head: str, peers: Peers) -> dict[str, Any]:
    overview: Overview = await peers.call(
        directory.SCHEDULER, "overview", patience=_SCHEDULER_PATIENCE
    )
    processes = [_process("scheduler", head, overview.scheduler_pid)]
    for host, (actor, keeper) in overview.host_pids.items():
        processes += [_process("host", host, actor), _process("keeper", host, keeper)]

    async def ask(role: str, host: str, actor: str) -> list[dict[str, Any]]:
        try:
            return [_process(role, host, await peers.call(actor, "pid", patience=_OTHERS_PATIENCE))]
        except Unreachable:
            return []

    asked = [ask("share_tree", head, directory.SHARE_TREE)]
    asked += [ask("gateway", host, directory.gateway_name(host)) for host in overview.host_pids]
    for found in await asyncio.gather(*asked):
        processes += found

    facts: dict[str, Any] = {}
    with suppress(FileNotFoundError), open(home.ray_facts) as file:  # only the head has it
        facts = json.load(file)
        processes.append(_process("supervisor", head, facts["supervisor"]))
        processes += [_process("ray", head, pid) for pid in facts["daemons"]]

    return {
        "healthy": not overview.closed and bool(overview.host_pids),
        "stopping": overview.closed,
        "problems": overview.problems,
        "home": home.path,
        "hosts": len(overview.hosts),
        "hosts_up": len(overview.host_pids),
        "running": sum(host.running for host in overview.hosts),
        "ray_address": facts.get("address"),
        "dashboard_url": facts.get("dashboard_url"),
        "metrics_url": facts.get("metrics_url"),
        "web_url": None,
        "processes": processes,
    }


def _process(role: str, host: str, pid: int) -> dict[str, Any]:
    return {"role": role, "host": host, "pid": pid}
