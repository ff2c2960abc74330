"""Handles `rota status`, which says whether the cluster takes jobs, and what its processes are."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from rota.api.actor_interfaces import GatewayFacts
from rota.api.context import Context
from rota.model.errors import Unreachable
from rota.protocol import requests
from rota.protocol.replies import ProcessRow, Status
from rota.store.errors import FaultFile

Result = TypeVar("Result")

_SCHEDULER_TIMEOUT = 5.0
_OTHERS_TIMEOUT = 2.0


@requests.Status.handler
async def status(request: requests.Status, context: Context) -> Status:
    services = context.services
    deployment, here, actors = services.deployment, services.host, services.actors
    try:
        overview = await actors.scheduler(_SCHEDULER_TIMEOUT).overview()
    except Unreachable as error:
        raise Unreachable(FaultFile(deployment.home_of(here).store).read() or str(error)) from None

    async def ask(call: Awaitable[Result]) -> Result | None:
        with suppress(Unreachable):
            return await call
        return None

    head, members = deployment.head, [*overview.host_pids, *overview.submit_only]
    names = list(dict.fromkeys([head, *members]))
    share_tree, answers = await asyncio.gather(
        ask(actors.share_tree(_OTHERS_TIMEOUT).pid()),
        asyncio.gather(*(ask(actors.gateway(name, _OTHERS_TIMEOUT).facts()) for name in names)),
    )
    nodes = {name: facts or GatewayFacts() for name, facts in zip(names, answers, strict=True)}

    pids = [("scheduler", head, overview.scheduler_pid), ("share_tree", head, share_tree)]
    for host, (actor, keeper) in overview.host_pids.items():
        pids += [("host", host, actor), ("keeper", host, keeper)]
    for host, facts in nodes.items():
        pids += [("gateway", host, facts.pid), ("supervisor", host, facts.supervisor)]
        pids += [("ray", host, pid) for pid in facts.daemons]

    web_url = nodes[head].web_url
    has_hosts = bool(overview.host_pids or overview.can_grow)
    ignored = deployment.ignored_settings(overview.settings)
    return Status(
        healthy=has_hosts and not overview.closed and overview.refusal is None,
        refusal=overview.refusal,
        stopping=overview.closed,
        problems=[*overview.problems, *ignored, *nodes[head].problems],
        home=deployment.home_of(here).path,
        head=head,
        host=here,
        has_joined=here in members and share_tree is not None,
        shared=deployment.is_shared,
        jobs_run_as=None if deployment.runs_as_submitters else deployment.starter,
        hosts=len(overview.hosts),
        hosts_up=len(overview.host_pids),
        running=sum(host.running for host in overview.hosts),
        ray_address=nodes[head].address,
        ray_share=overview.guarantee,
        dashboard_url=nodes[head].dashboard_url,
        metrics_url=web_url and f"{web_url}/metrics",
        web_url=web_url,
        processes=[ProcessRow(role, host, pid) for role, host, pid in pids if pid],
    )
