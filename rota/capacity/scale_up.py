"""Gets more hosts for waiting jobs: idle nodes that rota left, and new ones from the autoscaler."""

import asyncio
import logging
import time
from collections import Counter

from msgspec.structs import replace

from rota.capacity import autoscaler
from rota.capacity.node_table import NodeTable
from rota.capacity.ray_nodes import TYPE_LABEL, Node
from rota.engine.commit_loop import Engine
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Autoscaling, NodeType
from rota.model.messages.events import LaunchableHostsChanged
from rota.model.units import Bytes, Seconds

_REQUEST_DELAY: Seconds = 1.0  # so that a claim which is about to be granted adds no node
_MAX_PER_TYPE = 1000
_UNKNOWN_MEMORY: Bytes = 1 << 49  # until a node of the type has been seen

log = logging.getLogger(__name__)


class ScaleUp:
    def __init__(self, autoscaling: Autoscaling, table: NodeTable, engine: Engine) -> None:
        self._autoscaling, self._table, self._engine = autoscaling, table, engine
        self._memory: dict[str, Bytes] = {}  # as seen on real nodes, by type
        self._gpu_memory: dict[str, Bytes] = {}  # the same, of the smallest GPU; 0 if unknown
        self._new: dict[str, NodeType] = {}  # by the names of their launchable hosts
        self._present: list[Node] = []
        self._wanted_since: dict[str, float] = {}
        self._last_request: object = None

    def update_launchable_hosts(self) -> None:
        """Tells the state machine which hosts it could get. A joining node still counts as new."""
        if not self._autoscaling.types:
            return
        table, hosts = self._table, self._engine.state.tables.hosts
        members = ((each.node.id, hosts.get(name)) for name, each in table.members.items())
        joined = {node_id: host.info for node_id, host in members if host} | table.idle_nodes
        self._present = [node for node in table.nodes.values() if node.id in joined]
        counts = Counter[str]()
        for node in self._present:
            if (node_type := table.type_of(node)) is not None:
                counts[node_type.name] += 1
                self._memory[node_type.name] = node.memory
                sizes = joined[node.id].gpu_memory.values()
                self._gpu_memory[node_type.name] = min(sizes, default=0)

        room = self._autoscaling.max_workers - counts.total()
        self._new = {
            f"{each.name}-{number + 1}": each
            for each in self._autoscaling.types
            for number in range(min(each.max_workers - counts[each.name], room, _MAX_PER_TYPE))
        }
        infos = [*table.idle_nodes.values(), *(self._host(*each) for each in self._new.items())]
        if infos != self._engine.state.tables.launchable.infos:
            self._engine.notify(LaunchableHostsChanged(infos))

    def _host(self, name: str, node_type: NodeType) -> HostInfo:
        """A new node is assumed to have the same capabilities as any known host."""
        memory = self._memory.get(node_type.name) or node_type.memory or _UNKNOWN_MEMORY
        gpus = dict.fromkeys(map(str, range(node_type.gpus)), node_type.gpu_type)
        labels = node_type.labels | {TYPE_LABEL: node_type.name}
        known = next(iter(self._engine.state.tables.hosts), None)
        info = HostInfo(name, node_type.cpus, memory, gpus, labels=labels, custom=node_type.custom)
        if size := self._gpu_memory.get(node_type.name, _UNKNOWN_MEMORY):
            info = replace(info, gpu_memory=dict.fromkeys(gpus, size))
        return replace(info, capabilities=known.info.capabilities) if known else info

    async def request(self, hosts: list[str]) -> None:
        """Takes back or launches those of these launchable hosts that stay wanted for a while."""
        if not self._autoscaling.types:
            return
        now, table = time.monotonic(), self._table
        self._wanted_since = {name: self._wanted_since.get(name, now) for name in hosts}
        due = [name for name, since in self._wanted_since.items() if now - since >= _REQUEST_DELAY]
        for node_id, info in list(table.idle_nodes.items()):
            if info.name in due:
                del table.idle_nodes[node_id]

        # Ray meets a request whole or not at all, so it must stay within `max_workers`.
        workers = sum(table.type_of(node) is not None for node in self._present)
        room = max(self._autoscaling.max_workers - workers, 0)
        new = [self._new[name] for name in due if name in self._new][:room]
        # An idle node may go meanwhile, unless Ray would count it as one of the new ones.
        kept = [
            node
            for node in self._present
            if node.id not in table.idle_nodes
            or any(node.cpus >= each.cpus and node.gpus >= each.gpus for each in new)
        ]
        if (request := new and (new, kept)) != self._last_request:
            self._last_request = request
            counts = dict(Counter(each.name for each in new))
            log.info("asking the autoscaler for %s", counts or "nothing")
            await asyncio.to_thread(autoscaler.request_nodes, kept, new)
