"""The claims that make up the lease of one node.

On demand each is one CPU or one GPU, since Ray grants a claim whole or not at all, and gives none
back in part.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup

from rota.capacity import claims
from rota.capacity.nodes import Node
from rota.engine.background_tasks import in_background
from rota.model.cluster.ray_capacity import Lease, Room, Want
from rota.model.units import Seconds

_CPU, _GPU = Room(cpus=1), Room(gpus=1)
_BEYOND_FREE = 2  # claims that wait in Ray's queue, which Ray tries again and again
_ABOUT_TO_COME: Seconds = 1.0

log = logging.getLogger(__name__)


class _Claim:
    def __init__(self, room: Room, *, is_granted: bool) -> None:
        self.room = room
        self.filed_at = self.needed_at = time.monotonic()
        self.is_granted = is_granted
        self.is_usable = False  # granted, and it is known which GPU it is
        self.device = ""
        self.dropped = asyncio.Event()
        self.settled = asyncio.get_running_loop().create_future()  # once it is usable


class Tenancy:
    def __init__(
        self, node: Node, filed: list[claims.Filed], tell: Callable[[Lease | None], None]
    ) -> None:
        """`tell` must take effect at once, since what it no longer names goes back to Ray next."""
        self._node, self._whole, self._tell = node.id, Room(node.cpus, node.gpus), tell
        self._claims: list[_Claim] = []
        self._holding: set[asyncio.Task[None]] = set()
        self._told: Lease | None = Lease()
        tell(self._told)
        for room, group in filed:
            self._add(room, group)

    def __bool__(self) -> bool:
        return bool(self._claims)

    def at_hand(self, free: Room) -> Room:
        """What it holds or is about to, and what Ray has free."""
        young = time.monotonic() - _ABOUT_TO_COME
        rooms = [free, *(e.room for e in self._claims if e.is_granted or e.filed_at > young)]
        return Room(sum(each.cpus for each in rooms), sum(each.gpus for each in rooms))

    def covers(self, want: Want) -> bool:
        lease = self._told
        return lease is None or (lease.cpus >= want.cpus and len(lease.gpus) >= want.gpus)

    def take_all(self) -> None:
        if not self._claims:
            self._add(self._whole)
        elif self._claims[0].room != self._whole:
            self.adjust(Want(self._whole.cpus, self._whole.gpus), self._whole, 0.0)

    def adjust(self, want: Want, free: Room, patience: Seconds) -> None:
        """Claim what is lacking, and give back what has not been wanted for `patience`."""
        whole = [each for each in self._claims if each.room not in (_CPU, _GPU)]
        if whole:
            self._keep(whole, int(bool(want) and whole[0].is_granted), patience)
            return

        own = [each for each in self._claims if each.room == _GPU]
        own.sort(key=lambda each: each.device not in want.devices)
        gpus, usable = want.gpus, [each.device for each in own if each.is_usable]
        if not want.devices <= set(usable):  # the scheduler or Ray has restarted under a task
            gpus = min(max(gpus, len(own), len(usable) + 1), self._whole.gpus)
        for room, kind, count, spare in (
            (_CPU, [each for each in self._claims if each.room == _CPU], want.cpus, free.cpus),
            (_GPU, own, gpus, free.gpus),
        ):
            waiting = sum(not each.is_granted for each in kind)
            for _ in range(min(count - len(kind), spare + _BEYOND_FREE - waiting)):
                self._add(room)
            self._keep(kind, count, patience)

    def _keep(self, kind: list[_Claim], count: int, patience: Seconds) -> None:
        now = time.monotonic()
        kind.sort(key=lambda each: (not each.is_usable, not each.is_granted))
        for claim in kind[:count]:
            claim.needed_at = now
        for claim in kind[count:]:
            if not claim.is_granted or now - claim.needed_at >= patience:
                self._drop(claim)

    async def end(self) -> None:
        for claim in list(self._claims):
            self._drop(claim)
        await asyncio.gather(*self._holding)

    def _add(self, room: Room, group: PlacementGroup | None = None) -> None:
        self._claims.append(claim := _Claim(room, is_granted=group is not None))
        self._holding.add(task := in_background(self._hold(claim, group)))
        task.add_done_callback(self._holding.discard)

    def _drop(self, claim: _Claim) -> None:
        if claim in self._claims:
            self._claims.remove(claim)
            self._report()
            claim.dropped.set()

    async def _hold(self, claim: _Claim, group: PlacementGroup | None) -> None:
        group = group or await asyncio.to_thread(claims.file, self._node, claim.room)
        waiting = in_background(self._await_grant(claim, group))
        await claim.dropped.wait()
        waiting.cancel()
        with suppress(RayError):
            await asyncio.to_thread(claims.withdraw, group)

    async def _await_grant(self, claim: _Claim, group: PlacementGroup) -> None:
        try:
            await group.ready()
            claim.is_granted = True
            if claim.room == _GPU:
                claim.device = await claims.device_of(group)
        except RayError as error:
            log.warning("a claim on node %s has failed: %s", self._node[:8], error)
            self._drop(claim)
        else:
            claim.is_usable, claim.needed_at = True, time.monotonic()
            claim.settled.set_result(None)
            await self._await_companions()
            self._report()

    async def _await_companions(self) -> None:
        """Told of one at a time, claims that were made for a wide job would go to narrow ones."""
        now = time.monotonic()
        coming = [
            each.settled
            for each in self._claims
            if not each.is_usable and (each.is_granted or each.filed_at > now - _ABOUT_TO_COME)
        ]
        if coming:
            await asyncio.wait(coming, timeout=_ABOUT_TO_COME)

    def _report(self) -> None:
        usable = [each for each in self._claims if each.is_usable]
        cpus, gpus = sum(e.room.cpus for e in usable), sum(e.room.gpus for e in usable)
        devices = frozenset(each.device for each in usable if each.room == _GPU)
        lease = None if Room(cpus, gpus) == self._whole else Lease(cpus, devices)
        if lease != self._told:
            self._told = lease
            self._tell(lease)
