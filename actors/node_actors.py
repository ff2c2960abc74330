"""Keeps one host actor and one gateway on each Ray node, as nodes come and go."""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial
from itertools import count

from rota.actors import local_calls, node_check, registry
from rota.actors.gateway import Gateway
from rota.actors.host import Host
from rota.actors.host_connection import HostConnection
from rota.actors.registry import Handle, NoAnswer
from rota.capacity import claims
from rota.capacity.node_table import Member, NodeTable
from rota.capacity.ray_nodes import Node, draining_nodes, live_nodes, this_node
from rota.engine.background_tasks import in_background
from rota.engine.commit_loop import Engine
from rota.model.messages.events import HostsGone
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment

_POLL_INTERVAL = 2.0  # Ray has no public way to subscribe to changes of its nodes.
_NODE_CHECK_INTERVAL = 60.0  # for a node that has failed its check
_ACTOR_CHECK_INTERVAL = 10.0

log = logging.getLogger(__name__)


def create_node_actors(
    deployment: Deployment, name: str, node: Node, is_elastic: bool = False
) -> tuple[Handle, Handle]:
    """Creates a node's gateway and host actor, unless they exist."""
    needs_nice_override = deployment.has_ray_agents or name != deployment.head
    create = partial(registry.create, node_id=node.id, needs_nice_override=needs_nice_override)
    return (
        create(Gateway, registry.gateway_name(name), deployment, name),
        create(Host, registry.host_name(name, node.id), deployment, name, node, is_elastic),
    )


class NodeActors:
    def __init__(self, deployment: Deployment, table: NodeTable, engine: Engine) -> None:
        self._deployment, self._table, self._engine = deployment, table, engine
        self.connections: dict[str, HostConnection] = {}  # by host name, one for each member
        self.problems: dict[str, str] = {}  # why a node is left out, by node id
        self._connection_tasks: dict[str, asyncio.Task[None]] = {}
        self._checks: dict[str, tuple[float, asyncio.Task[str | None]]] = {}  # by node id
        self._earlier_claims: dict[str, list[claims.Granted]] = {}  # by node id
        self._actors_checked_at = time.monotonic()

    async def follow_nodes(self) -> None:
        """Returns only if the cluster is stopped while its Ray, which is not rota's, runs on."""
        home = ClusterFolder(self._deployment.home)
        await self._take_over()
        while self._deployment.owns_ray or home.is_running:
            await self._poll_nodes()
            if time.monotonic() - self._actors_checked_at >= _ACTOR_CHECK_INTERVAL:
                await self._replace_missing_actors()
            self._table.has_changed.set()
            await asyncio.sleep(_POLL_INTERVAL)

    async def remove_all(self) -> None:
        await asyncio.gather(*map(self._remove, list(self._table.members.values())))

    async def _take_over(self) -> None:
        """Lets nodes keep the names and the claims that an earlier scheduler gave them."""
        earlier = await asyncio.to_thread(registry.existing_hosts)
        earlier[this_node()[:8]] = self._deployment.head
        self._earlier_claims = await asyncio.to_thread(claims.existing)
        for node in await asyncio.to_thread(live_nodes):
            if (name := earlier.pop(node.id[:8], None)) is not None:
                await self._add(node, name)
        for node_id, name in earlier.items():
            await self._remove_actors(node_id, name)
        unowned, self._earlier_claims = self._earlier_claims, {}
        await asyncio.to_thread(claims.remove_all, unowned)

    async def _poll_nodes(self) -> None:
        live, draining = await asyncio.to_thread(lambda: (live_nodes(), draining_nodes()))
        table = self._table
        table.nodes = nodes = {node.id: node for node in live if node.id not in draining}
        for by_node in (table.idle_nodes, self.problems, self._checks):
            for node_id in by_node.keys() - nodes.keys():
                del by_node[node_id]

        alive, hosts = {node.id for node in live}, self._engine.state.tables.hosts
        for name, member in list(table.members.items()):
            node_id, host = member.node.id, hosts.get(name)
            if node_id not in alive:
                log.warning("the Ray node of host %s has gone", name)
                await self._remove(member)
                continue
            if node_id in draining:
                table.drain(member, draining[node_id])
            if member.is_leaving and name != self._deployment.head and not (host and host.attempts):
                log.info("host %s is let go", name)
                if host is not None and node_id in nodes:
                    table.idle_nodes[node_id] = host.info
                await self._remove(member)

        known = {*table.idle_nodes, *(member.node.id for member in table.members.values())}
        for node in nodes.values():
            if node.id not in known and self._passes(node) and (free := await self._name_for(node)):
                await self._add(node, free)
        elastic = (host.info.name for host in hosts if host.info.is_elastic)
        if gone := [name for name in elastic if name not in table.members]:
            self._engine.notify(HostsGone(gone))

    async def _replace_missing_actors(self) -> None:
        """Ray never restarts an actor whose constructor raised, as it may on a full disk."""
        existing = await asyncio.to_thread(registry.existing)
        self._actors_checked_at = time.monotonic()
        for name, member in list(self._table.members.items()):
            own = {registry.gateway_name(name), registry.host_name(name, member.node.id)}
            if missing := own - existing:
                log.warning("Ray has given up %s; creating it again", " and ".join(sorted(missing)))
                self.connections[name].actor = await self._create_actors(member.node, name)

    def _passes(self, node: Node) -> bool:
        """Says whether a node has passed its check, and starts the check if one is due."""
        if node.was_joined:
            return True
        began, check = self._checks.get(node.id, (0.0, None))
        if check is not None:
            if not check.done():
                return False
            if check.result() is None:
                self.problems.pop(node.id, None)
                return True
            problem = f"the Ray node {node.name} is left out: {check.result()}"
            if self.problems.get(node.id) != problem:
                log.error("%s", problem)
            self.problems[node.id] = problem
        if check is None or time.monotonic() > began + _NODE_CHECK_INTERVAL:
            check = asyncio.create_task(node_check.find_problem(node, self._deployment))
            self._checks[node.id] = time.monotonic(), check
        return False

    async def _name_for(self, node: Node) -> str | None:
        """Returns None while a host of its name does not answer: that may be the same machine."""
        idle = {info.name for info in self._table.idle_nodes.values()}
        for number in count(1):
            name = node.name if number == 1 else f"{node.name}-{number}"
            if name in idle:
                continue
            if name not in self.connections:
                return name
            try:
                await registry.answer(self.connections[name].actor.ping.remote(), _POLL_INTERVAL)
            except NoAnswer:
                break
        return None

    async def _create_actors(self, node: Node, name: str) -> Handle:
        """Returns the host actor."""
        deployment, is_elastic = self._deployment, self._table.type_of(node) is not None
        _, host = await asyncio.to_thread(create_node_actors, deployment, name, node, is_elastic)
        if name == deployment.head:
            return local_calls.LocalHandle(host, deployment, local_calls.HOST)
        return host

    async def _add(self, node: Node, name: str) -> None:
        connection = HostConnection(name, await self._create_actors(node, name), self._engine)
        self.connections[name] = connection
        earlier = self._earlier_claims.pop(node.id, [])
        self._table.add(name, node, earlier, is_connected=lambda: connection.session is not None)
        if node.cpus:  # A node with no CPUs only submits jobs.
            self._connection_tasks[name] = in_background(connection.run())

    async def _remove(self, member: Member) -> None:
        name = member.name
        del self._table.members[name], self.connections[name]
        if (task := self._connection_tasks.pop(name, None)) is not None:
            task.cancel()
            await asyncio.wait([task])
        await member.lease.end()
        with suppress(NoAnswer):
            gateway = await asyncio.to_thread(registry.find, registry.gateway_name(name))
            await registry.answer(gateway.leave.remote(), _POLL_INTERVAL)
        await self._remove_actors(member.node.id, name)

    async def _remove_actors(self, node_id: str, name: str) -> None:
        await asyncio.to_thread(registry.remove, registry.host_name(name, node_id))
        if name not in self.connections:
            await asyncio.to_thread(registry.remove, registry.gateway_name(name))
