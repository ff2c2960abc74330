"""Keeping the leases, and what is asked of the autoscaler, in step with the queue."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from rota.actors.node_actors import Fleet, Member
from rota.capacity.nodes import free_in_ray
from rota.capacity.scale_up import Growth
from rota.engine.commit_loop import Engine
from rota.model.cluster.ray_capacity import Room, Want
from rota.model.messages.events import Submit
from rota.model.units import Seconds
from rota.protocol.deployment import Deployment

_SHORTEST_PAUSE: Seconds = 0.02
_PAUSE_FACTOR = 9  # so that it takes at most a tenth of the scheduler's time
_WAIT_FOR_IMMEDIATE: Seconds = 5.0


class Steward:
    def __init__(self, deployment: Deployment, fleet: Fleet, engine: Engine) -> None:
        self._deployment, self._fleet, self._engine = deployment, fleet, engine
        self._growth = Growth(deployment.autoscaling, fleet, engine)
        self._coming: Submit | None = None
        self._one_coming = asyncio.Lock()
        self._is_served = asyncio.Event()

    async def run(self) -> None:
        stirred = self._fleet.has_changed
        while True:
            await stirred.wait()
            stirred.clear()
            members = [each for each in self._fleet.members.values() if each.node.cpus]
            for member in members:
                if self._is_whole(member) and not member.is_leaving:
                    member.tenancy.take_all()
            if self._deployment.autoscaling.types or not all(map(self._is_whole, members)):
                self._engine.after_commit.add(stirred)
                took = await self._follow_queue()
                await asyncio.sleep(max(_PAUSE_FACTOR * took, _SHORTEST_PAUSE))
            else:
                self._engine.after_commit.discard(stirred)

    async def lease_for(self, command: Submit) -> None:
        """Before a job that starts at once or never: get it what Ray has free."""
        if all(host.lease is None for host in self._engine.state.tables.hosts if host.up):
            return
        async with self._one_coming:
            self._coming = command
            self._is_served.clear()
            self._fleet.has_changed.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_IMMEDIATE):
                    await self._is_served.wait()
            self._coming = None

    async def end(self) -> None:
        await self._growth.ask([])

    def _is_whole(self, member: Member) -> bool:
        leases = self._engine.state.settings.ray.leases
        if member.kind is not None or leases == "on_demand":
            return False
        return leases == "whole" or self._deployment.owns_ray

    async def _follow_queue(self) -> Seconds:
        """Gives the time for which it held the scheduler up."""
        state, fleet = self._engine.state, self._fleet
        has_work = self._coming is not None or len(state.tables.jobs.backlog) > 0
        free = await asyncio.to_thread(free_in_ray) if has_work else {}

        began = time.monotonic()
        self._growth.offer()
        at_hand = {
            name: member.tenancy.at_hand(free.get(member.node.id, Room()))
            for name, member in fleet.members.items()
        }
        demand = self._engine.ask(lambda job, now: state.demand(at_hand, job, now), self._coming)
        is_served = self._coming is not None
        for name, member in fleet.members.items():
            want = demand.wants.get(name, Want())
            if member.node.cpus and not self._is_whole(member):
                spare = free.get(member.node.id, Room(want.cpus, want.gpus))
                member.tenancy.adjust(want, spare, state.settings.ray.idle_timeout)
            if want or member.link.session is None:
                member.busy_at = began
            is_served &= member.tenancy.covers(want)
        if is_served:
            self._is_served.set()
        self._dismiss_idle(began)
        seconds = time.monotonic() - began
        await self._growth.ask(demand.prospects)
        return seconds

    def _dismiss_idle(self, now: float) -> None:
        """While an actor is on a node, the autoscaler takes it for busy."""
        tables = self._engine.state.tables
        staying = [each for each in self._fleet.members.values() if not each.is_leaving]
        counts = Counter(each.kind.name for each in staying if each.kind)
        reserved = tables.reservations.hosts
        for member in staying:
            is_idle = now - member.busy_at >= tables.settings.ray.idle_timeout
            is_free = is_idle and not member.tenancy and member.link.name not in reserved
            if is_free and member.kind and counts[member.kind.name] > member.kind.least:
                if member.link.name in self._engine.store.hosts_keeping_outputs():
                    member.busy_at = now
                    continue
                counts[member.kind.name] -= 1
                self._fleet.dismiss(member)
