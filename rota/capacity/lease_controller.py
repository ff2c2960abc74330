"""Keeps the node leases, and the requests to the autoscaler, in step with the waiting jobs."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from rota.capacity.node_table import Member, NodeTable
from rota.capacity.ray_nodes import free_in_ray
from rota.capacity.scale_up import ScaleUp
from rota.capacity.stalled_leases import StalledLeases
from rota.engine.commit_loop import Engine
from rota.model.cluster.ray_capacity import Capacity, HostDemand
from rota.model.messages.events import Submit
from rota.model.units import Seconds
from rota.protocol.deployment import Deployment

_MIN_PAUSE: Seconds = 0.02
_PAUSE_FACTOR = 9  # This keeps the controller to a tenth of the scheduler's time.
_IMMEDIATE_TIMEOUT: Seconds = 5.0


class LeaseController:
    def __init__(self, deployment: Deployment, table: NodeTable, engine: Engine) -> None:
        self._deployment, self._table, self._engine = deployment, table, engine
        self._scale_up = ScaleUp(deployment.autoscaling, table, engine)
        self._stalls = StalledLeases()
        self._immediate: Submit | None = None  # the job that `lease_for` is waiting with
        self._immediate_lock = asyncio.Lock()
        self._is_served = asyncio.Event()

    async def run(self) -> None:
        wake_up = self._table.has_changed
        while True:
            await wake_up.wait()
            wake_up.clear()
            members = [each for each in self._table.members.values() if each.node.cpus]
            for member in members:
                if self._leases_whole_node(member) and not member.is_leaving:
                    member.lease.claim_whole_node()
            if self.shares_ray or self._deployment.autoscaling.types:
                self._engine.after_commit.add(wake_up)
                took = await self._follow_queue()
                await asyncio.sleep(max(_PAUSE_FACTOR * took, _MIN_PAUSE))
            else:
                self._engine.after_commit.discard(wake_up)

    async def lease_for(self, command: Submit) -> None:
        """Leases what Ray has free for a job that must start at once or never."""
        if all(host.lease is None for host in self._engine.state.tables.hosts if host.up):
            return
        async with self._immediate_lock:
            self._immediate = command
            self._is_served.clear()
            self._table.has_changed.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_IMMEDIATE_TIMEOUT):
                    await self._is_served.wait()
            self._immediate = None

    @property
    def shares_ray(self) -> bool:
        """Says whether some node is leased on demand, and so is open to Ray's own work."""
        members = self._table.members.values()
        return any(each.node.cpus and not self._leases_whole_node(each) for each in members)

    def _leases_whole_node(self, member: Member) -> bool:
        leases = self._engine.state.settings.ray.leases
        if member.node_type is not None or leases == "on_demand":
            return False
        return leases == "whole" or self._deployment.owns_ray

    async def _follow_queue(self) -> Seconds:
        """Adjusts the leases once, and returns for how long that blocked the scheduler."""
        state, members = self._engine.state, self._table.members
        has_work = self._immediate is not None or len(state.tables.jobs.backlog) > 0
        may_claim = has_work or not state.settings.ray.lend_idle
        free = await asyncio.to_thread(free_in_ray) if may_claim else {}

        began = time.monotonic()
        self._scale_up.update_launchable_hosts()
        supply = {}
        for name, member in members.items():
            available = member.lease.available(free.get(member.node.id, Capacity()))
            supply[name] = self._stalls.supply(name, member.lease.whole, available, began)
        demand = self._engine.ask(partial(state.demand, supply), self._immediate)
        self._stalls.update(demand, {name: m.lease.granted for name, m in members.items()}, began)
        is_served = self._immediate is not None
        for name, member in members.items():
            want = demand.by_host.get(name, HostDemand())
            if member.node.cpus and not self._leases_whole_node(member):
                spare = free.get(member.node.id, Capacity(want.cpus, want.gpus))
                entitled = demand.entitled.get(name, Capacity())
                member.lease.adjust(want, entitled, spare, state.settings.ray.idle_timeout)
            if want or not member.is_connected():
                member.busy_at = began
            is_served &= member.lease.covers(want)
        if is_served:
            self._is_served.set()
        self._drain_idle_nodes(began)
        seconds = time.monotonic() - began
        await self._scale_up.request(demand.launchable_hosts)
        return seconds

    def _drain_idle_nodes(self, now: float) -> None:
        """The autoscaler takes a node for busy as long as one of rota's actors is on it."""
        tables = self._engine.state.tables
        staying = [each for each in self._table.members.values() if not each.is_leaving]
        counts = Counter(each.node_type.name for each in staying if each.node_type)
        reserved = tables.reservations.hosts
        for member in staying:
            node_type = member.node_type
            is_idle = now - member.busy_at >= tables.settings.ray.idle_timeout
            is_free = is_idle and not member.lease and member.name not in reserved
            if is_free and node_type and counts[node_type.name] > node_type.min_workers:
                if member.name in self._engine.store.hosts_with_undelivered_outputs():
                    member.busy_at = now
                else:
                    counts[node_type.name] -= 1
                    self._table.drain(member)
