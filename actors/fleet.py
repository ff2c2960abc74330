"""One host actor and one gateway on each Ray node, as nodes come and go."""

import asyncio
import logging
from itertools import count

from rota.actors import directory
from rota.actors.directory import Handle, NoAnswer
from rota.actors.engine import Engine
from rota.actors.gateway import Gateway
from rota.actors.host import Host
from rota.actors.host_link import HostLink
from rota.actors.vital import in_background
from rota.capacity.nodes import Node, live_nodes, this_node
from rota.model.orders import Order

_LOOK_EVERY = 2.0  # Ray has no public way to be told of nodes

log = logging.getLogger(__name__)


def staff(home: str, name: str, node: Node, head: str) -> Handle:
    """Put a node's two actors on it, unless they are there. Gives the host actor."""
    directory.create(Gateway, directory.gateway_name(name), node.id, home, name, head)
    return directory.create(Host, directory.host_name(name, node.id), node.id, home, name, node)


class Fleet:
    def __init__(self, home: str, head: str) -> None:
        self._home = home
        self._head = head
        self._staffed: dict[str, tuple[HostLink, asyncio.Task[None]]] = {}  # by node id
        self.links: dict[str, HostLink] = {}  # by host name

    def send(self, host: str, orders: list[Order]) -> None:
        if host in self.links:
            self.links[host].send(orders)

    async def follow_nodes(self, engine: Engine) -> None:
        earlier = await asyncio.to_thread(directory.existing_hosts)
        earlier[this_node()[:8]] = self._head
        while True:
            nodes = {node.id: node for node in await asyncio.to_thread(live_nodes)}
            for node_id in self._staffed.keys() - nodes.keys():
                await self._let_go(node_id)

            # Nodes keep the names that an earlier scheduler gave them, so those go first.
            for node in nodes.values():
                if (name := earlier.pop(node.id[:8], None)) is not None:
                    await self._take_on(node, name, engine)
            while earlier:
                await self._dismiss_actors(*earlier.popitem())
            for node in nodes.values():
                if node.id not in self._staffed and (name := await self._name_for(node)):
                    await self._take_on(node, name, engine)
            await asyncio.sleep(_LOOK_EVERY)

    async def _name_for(self, node: Node) -> str | None:
        """A namesake that answers is another node. One that does not may be this node's past."""
        for number in count(1):
            name = node.name if number == 1 else f"{node.name}-{number}"
            if name not in self.links:
                return name
            try:
                await directory.answer(self.links[name].actor.ping.remote(), _LOOK_EVERY)
            except NoAnswer:
                break
        return None

    async def _take_on(self, node: Node, name: str, engine: Engine) -> None:
        actor = await asyncio.to_thread(staff, self._home, name, node, self._head)
        link = self.links[name] = HostLink(name, actor, engine)
        self._staffed[node.id] = link, in_background(link.run())

    async def _let_go(self, node_id: str) -> None:
        link, conversation = self._staffed.pop(node_id)
        log.warning("the Ray node of host %s has gone", link.name)
        conversation.cancel()
        await asyncio.wait([conversation])
        del self.links[link.name]
        await self._dismiss_actors(node_id, link.name)

    async def _dismiss_actors(self, node_id: str, name: str) -> None:
        await asyncio.to_thread(directory.remove, directory.host_name(name, node_id))
        if name not in self.links:
            await asyncio.to_thread(directory.remove, directory.gateway_name(name))
