"""Keeps the table of Ray's nodes and of rota's leases on them. The node actors fill it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rota.capacity import autoscaler
from rota.capacity.claims import Granted
from rota.capacity.node_lease import NodeLease
from rota.capacity.ray_nodes import Node, this_node
from rota.engine.commit_loop import Engine
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Autoscaling, Lease, NodeType
from rota.model.messages.events import HostLeaving, LeaseChanged


@dataclass
class Member:
    """A node that has rota's actors on it."""

    name: str
    node: Node
    node_type: NodeType | None  # None unless the autoscaler manages the node
    lease: NodeLease
    is_connected: Callable[[], bool]
    busy_at: float = field(default_factory=time.monotonic)
    is_leaving: bool = False


class NodeTable:
    def __init__(self, autoscaling: Autoscaling, engine: Engine) -> None:
        self._autoscaling, self._engine = autoscaling, engine
        self.nodes: dict[str, Node] = {}  # all that Ray is not draining, by id
        self.members: dict[str, Member] = {}  # by host name
        self.idle_nodes: dict[str, HostInfo] = {}  # left for the autoscaler to remove, by id
        self.has_changed = asyncio.Event()

    def type_of(self, node: Node) -> NodeType | None:
        if not self._autoscaling.types or node.id == this_node():
            return None
        return autoscaler.type_of(node, self._autoscaling)

    def add(
        self, name: str, node: Node, claims: list[Granted], is_connected: Callable[[], bool]
    ) -> None:
        def notify(lease: Lease | None) -> None:
            self._engine.notify(LeaseChanged(name, lease))
            self.has_changed.set()

        lease = NodeLease(node, claims, notify)
        self.members[name] = Member(name, node, self.type_of(node), lease, is_connected)

    def drain(self, member: Member, deadline: float | None = None) -> None:
        """Gives a member no more tasks. Its actors are removed once it has none left."""
        member.is_leaving = True
        self._engine.notify(HostLeaving(member.name, deadline))
