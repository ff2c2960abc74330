"""More hosts: idle nodes that were let go, and new ones from Ray's autoscaler."""

import asyncio
import logging
import time
from collections import Counter

from msgspec.structs import replace

from rota.actors.node_actors import Fleet
from rota.capacity import autoscaler
from rota.capacity.nodes import TYPE_LABEL, Node
from rota.engine.commit_loop import Engine
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Autoscaling, NodeType
from rota.model.messages.events import HostsOnOffer
from rota.model.units import Bytes, Seconds

_STEADY_FOR: Seconds = 1.0  # before a node is asked for, so that a claim on its way adds none
_MOST_OF_A_TYPE = 1000
_ANY_MEMORY: Bytes = 1 << 49  # until a node of the type has been seen

log = logging.getLogger(__name__)


class Growth:
    def __init__(self, autoscaling: Autoscaling, fleet: Fleet, engine: Engine) -> None:
        self._autoscaling, self._fleet, self._engine = autoscaling, fleet, engine
        self._memory: dict[str, Bytes] = {}  # by type, as seen
        self._new: dict[str, NodeType] = {}  # by the names under which they are offered
        self._present: list[Node] = []
        self._wanted_since: dict[str, float] = {}
        self._asked: object = None

    def offer(self) -> None:
        """Tell the state machine what could be had. A node that is still joining counts as new."""
        if not self._autoscaling.types:
            return
        fleet, hosts = self._fleet, self._engine.state.tables.hosts
        known = (each for name, each in fleet.members.items() if hosts.get(name))
        settled = {*fleet.resting, *(each.node.id for each in known)}
        self._present = [node for node in fleet.nodes.values() if node.id in settled]
        counts = Counter[str]()
        for node in self._present:
            if (kind := fleet.type_of(node)) is not None:
                counts[kind.name] += 1
                self._memory[kind.name] = node.memory

        room = self._autoscaling.most - counts.total()
        self._new = {
            f"{kind.name}-{number + 1}": kind
            for kind in self._autoscaling.types
            for number in range(min(kind.most - counts[kind.name], room, _MOST_OF_A_TYPE))
        }
        offered = [*fleet.resting.values(), *(self._host(*each) for each in self._new.items())]
        if offered != self._engine.state.tables.prospects.infos:
            self._engine.learn(HostsOnOffer(offered))

    def _host(self, name: str, kind: NodeType) -> HostInfo:
        memory = self._memory.get(kind.name) or kind.memory or _ANY_MEMORY
        gpus = dict.fromkeys(map(str, range(kind.gpus)), kind.gpu_type)
        labels = kind.labels | {TYPE_LABEL: kind.name}
        known = next(iter(self._engine.state.tables.hosts), None)  # it is taken to be set up alike
        info = HostInfo(name, kind.cpus, memory, gpus, labels=labels, custom=kind.custom)
        return replace(info, capabilities=known.info.capabilities) if known else info

    async def ask(self, prospects: list[str]) -> None:
        if not self._autoscaling.types:
            return
        now, fleet = time.monotonic(), self._fleet
        self._wanted_since = {name: self._wanted_since.get(name, now) for name in prospects}
        steady = [name for name, since in self._wanted_since.items() if now - since >= _STEADY_FOR]
        for node_id, info in list(fleet.resting.items()):
            if info.name in steady:
                del fleet.resting[node_id]

        # Ray meets a request whole or not at all, so it must stay within the cluster's bound.
        room = self._autoscaling.most - sum(bool(fleet.type_of(each)) for each in self._present)
        new = [self._new[name] for name in steady if name in self._new][: max(room, 0)]
        # An idle node may go meanwhile, unless Ray would take it for one of the new ones.
        kept = [
            node
            for node in self._present
            if node.id not in fleet.resting
            or any(node.cpus >= each.cpus and node.gpus >= each.gpus for each in new)
        ]
        if (asked := new and (new, kept)) != self._asked:
            self._asked = asked
            log.info(
                "asking the autoscaler for %s", dict(Counter(e.name for e in new)) or "nothing"
            )
            await asyncio.to_thread(autoscaler.ask_for, kept, new)
