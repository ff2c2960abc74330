"""One host actor and one gateway on each Ray node, as nodes come and go."""

import asyncio
import logging
import time
from contextlib import suppress
from itertools import count

from rota.actors import node_check, registry
from rota.actors.gateway import Gateway
from rota.actors.host import Host
from rota.actors.host_connection import HostLink
from rota.actors.registry import Handle, NoAnswer
from rota.capacity import autoscaler, claims
from rota.capacity.node_lease import Tenancy
from rota.capacity.nodes import Node, draining_nodes, live_nodes, this_node
from rota.engine.background_tasks import in_background
from rota.engine.commit_loop import Engine
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease, NodeType
from rota.model.messages.events import HostLeaving, HostsGone, Leased
from rota.model.messages.host_orders import Order
from rota.protocol.cluster_folder import Home
from rota.protocol.deployment import Deployment

LOOK_EVERY = 2.0  # Ray has no public way to be told of nodes
_VET_AGAIN_AFTER = 60.0
_COUNT_ACTORS_EVERY = 10.0

log = logging.getLogger(__name__)


def staff(deployment: Deployment, name: str, node: Node, *, is_elastic: bool = False) -> Handle:
    """Put a node's two actors on it, unless they are there. Gives the host actor."""
    registry.create(Gateway, registry.gateway_name(name), node.id, deployment, name)
    actor = registry.host_name(name, node.id)
    return registry.create(Host, actor, node.id, deployment, name, node, is_elastic)


class Member:
    """A node with rota's actors on it. One with no CPUs only submits, so its link stays idle."""

    def __init__(self, node: Node, kind: NodeType | None, link: HostLink, tenancy: Tenancy) -> None:
        self.node, self.kind, self.link, self.tenancy = node, kind, link, tenancy
        self.conversation = in_background(link.run()) if node.cpus else None
        self.busy_at = time.monotonic()
        self.is_leaving = False


class Fleet:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self.members: dict[str, Member] = {}  # by host name
        self.nodes: dict[str, Node] = {}  # all but those that Ray drains, by id
        self.resting: dict[str, HostInfo] = {}  # let go for the autoscaler to take, by node id
        self.has_changed = asyncio.Event()
        self.objections: dict[str, str] = {}  # by node id
        self._vettings: dict[str, tuple[float, asyncio.Task[str | None]]] = {}
        self._filed: dict[str, list[claims.Filed]] = {}  # by an earlier scheduler
        self._counted_at = time.monotonic()
        self._engine: Engine

    def send(self, host: str, orders: list[Order]) -> None:
        if host in self.members:
            self.members[host].link.send(orders)

    def type_of(self, node: Node) -> NodeType | None:
        autoscaling = self._deployment.autoscaling
        is_head = not autoscaling.types or node.id == this_node()
        return None if is_head else autoscaler.type_of(node, autoscaling)

    def dismiss(self, member: Member, deadline: float | None = None) -> None:
        """It takes no more work from now on, and is let go once it has none."""
        member.is_leaving = True
        self._engine.learn(HostLeaving(member.link.name, deadline))

    async def follow_nodes(self, engine: Engine) -> None:
        """Returns when the cluster has been stopped on a Ray that goes on."""
        self._engine, home = engine, Home(self._deployment.home)
        await self._take_over()
        while self._deployment.owns_ray or home.is_running:
            await self._look()
            if time.monotonic() - self._counted_at >= _COUNT_ACTORS_EVERY:
                await self._replace_missing_actors()
            self.has_changed.set()
            await asyncio.sleep(LOOK_EVERY)

    async def disband(self) -> None:
        await asyncio.gather(*map(self._let_go, list(self.members.values())))

    async def _take_over(self) -> None:
        """Nodes keep the names and the claims that an earlier scheduler left them."""
        earlier = await asyncio.to_thread(registry.existing_hosts)
        earlier[this_node()[:8]] = self._deployment.head
        self._filed = await asyncio.to_thread(claims.existing)
        for node in await asyncio.to_thread(live_nodes):
            if (name := earlier.pop(node.id[:8], None)) is not None:
                await self._take_on(node, name)
        for node_id, name in earlier.items():
            await self._remove_actors(node_id, name)
        while self._filed:
            for _, group in self._filed.popitem()[1]:
                await asyncio.to_thread(claims.withdraw, group)

    async def _look(self) -> None:
        live, draining = await asyncio.to_thread(lambda: (live_nodes(), draining_nodes()))
        self.nodes = nodes = {node.id: node for node in live if node.id not in draining}
        for table in (self.resting, self.objections, self._vettings):
            for node_id in table.keys() - nodes.keys():
                del table[node_id]

        alive, hosts = {node.id for node in live}, self._engine.state.tables.hosts
        for name, member in list(self.members.items()):
            node_id, host = member.node.id, hosts.get(name)
            if node_id not in alive:
                log.warning("the Ray node of host %s has gone", name)
                await self._let_go(member)
                continue
            if node_id in draining:
                self.dismiss(member, draining[node_id])
            if member.is_leaving and name != self._deployment.head and not (host and host.attempts):
                log.info("host %s is let go", name)
                if host is not None and node_id in nodes:
                    self.resting[node_id] = host.info
                await self._let_go(member)

        known = {*self.resting, *(member.node.id for member in self.members.values())}
        for node in nodes.values():
            if node.id not in known and self._is_fit(node) and (free := await self._name_for(node)):
                await self._take_on(node, free)
        elastic = (host.info.name for host in hosts if host.info.is_elastic)
        if gone := [name for name in elastic if name not in self.members]:
            self._engine.learn(HostsGone(gone))

    async def _replace_missing_actors(self) -> None:
        """Ray gives an actor up for good if its constructor raises, as it may on a full disk."""
        existing, self._counted_at = await asyncio.to_thread(registry.existing), time.monotonic()
        for name, member in list(self.members.items()):
            own = {registry.gateway_name(name), registry.host_name(name, member.node.id)}
            if missing := own - existing:
                log.warning("Ray has given up %s; creating it again", " and ".join(sorted(missing)))
                member.link.actor = await asyncio.to_thread(
                    staff, self._deployment, name, member.node, is_elastic=member.kind is not None
                )

    def _is_fit(self, node: Node) -> bool:
        """False while it is being looked at."""
        if node.was_joined:
            return True
        began, vetting_task = self._vettings.get(node.id, (0.0, None))
        if vetting_task is not None and not vetting_task.done():
            return False
        if vetting_task is not None and vetting_task.result() is None:
            self.objections.pop(node.id, None)
            return True
        if vetting_task is not None:
            problem = f"the Ray node {node.name} is left out: {vetting_task.result()}"
            if self.objections.get(node.id) != problem:
                log.error("%s", problem)
            self.objections[node.id] = problem
        if vetting_task is None or time.monotonic() > began + _VET_AGAIN_AFTER:
            task = asyncio.create_task(node_check.objection(node, self._deployment))
            self._vettings[node.id] = time.monotonic(), task
        return False

    async def _name_for(self, node: Node) -> str | None:
        """A namesake that answers is another node. One that does not may be this node's past."""
        resting = {info.name for info in self.resting.values()}
        for number in count(1):
            name = node.name if number == 1 else f"{node.name}-{number}"
            if name in resting:
                continue
            if name not in self.members:
                return name
            try:
                await registry.answer(self.members[name].link.actor.ping.remote(), LOOK_EVERY)
            except NoAnswer:
                break
        return None

    async def _take_on(self, node: Node, name: str) -> None:
        def tell(lease: Lease | None) -> None:
            self._engine.learn(Leased(name, lease))
            self.has_changed.set()

        kind = self.type_of(node)
        actor = await asyncio.to_thread(
            staff, self._deployment, name, node, is_elastic=kind is not None
        )
        tenancy = Tenancy(node, self._filed.pop(node.id, []), tell)
        self.members[name] = Member(node, kind, HostLink(name, actor, self._engine), tenancy)
        self.has_changed.set()

    async def _let_go(self, member: Member) -> None:
        del self.members[member.link.name]
        if member.conversation is not None:
            member.conversation.cancel()
            await asyncio.wait([member.conversation])
        await member.tenancy.end()
        with suppress(NoAnswer):
            gateway = await asyncio.to_thread(
                registry.find, registry.gateway_name(member.link.name)
            )
            await registry.answer(gateway.leave.remote(), LOOK_EVERY)
        await self._remove_actors(member.node.id, member.link.name)

    async def _remove_actors(self, node_id: str, name: str) -> None:
        await asyncio.to_thread(registry.remove, registry.host_name(name, node_id))
        if name not in self.members:
            await asyncio.to_thread(registry.remove, registry.gateway_name(name))
