"""Manages the claims that make up rota's lease of one node.

A claim is a placement group or, if Ray's own tasks keep the node full, a holder actor. A lease on
demand has one claim for each CPU and each GPU, since Ray grants a claim whole or not at all, and
takes none back in part.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup

from rota.capacity import claims as ray_claims
from rota.capacity import placement_groups
from rota.capacity.claims import Granted
from rota.capacity.holder_actors import Holder
from rota.capacity.holder_requests import HolderRequests
from rota.capacity.ray_nodes import Node
from rota.engine.background_tasks import in_background
from rota.model.cluster.ray_capacity import Capacity, HostDemand, Lease
from rota.model.units import Seconds

_CPU, _GPU = Capacity(cpus=1), Capacity(gpus=1)
_MAX_EXTRA_CLAIMS = 2  # beyond what is free; they wait in Ray's queue, and Ray keeps retrying them
_GRANT_DELAY: Seconds = 1.0  # A claim younger than this is expected to be granted.
_WHOLE_NODE_DELAY: Seconds = 15.0  # After this, a busy node is claimed CPU by CPU.

log = logging.getLogger(__name__)


class _Claim:
    def __init__(self, size: Capacity, *, is_granted: bool) -> None:
        self.size = size
        self.created_at = self.needed_at = time.monotonic()
        self.is_granted = is_granted
        self.is_usable = False  # It is granted, and it is known which GPU it holds.
        self.device = ""
        self.dropped = asyncio.Event()
        self.became_usable = asyncio.get_running_loop().create_future()

    @property
    def is_expected(self) -> bool:
        return self.is_granted or time.monotonic() - self.created_at < _GRANT_DELAY


class NodeLease:
    def __init__(
        self, node: Node, granted: list[Granted], notify: Callable[[Lease | None], None]
    ) -> None:
        """`notify` must act at once, since what a lease no longer has goes back to Ray next."""
        self._node, self.whole, self._notify = node.id, Capacity(node.cpus, node.gpus), notify
        self._claims: list[_Claim] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._holder_requests = {
            size: HolderRequests(node.id, size, partial(self._add, size)) for size in (_CPU, _GPU)
        }
        self._reported: Lease | None = Lease()
        notify(self._reported)
        for size, group in granted:
            self._add(size, group)

    def __bool__(self) -> bool:
        return bool(self._claims)

    @property
    def granted(self) -> Capacity:
        return Capacity.sum(each.size for each in self._claims if each.is_granted)

    def available(self, free: Capacity) -> Capacity:
        """Returns what the lease holds or is about to hold, plus what Ray has free."""
        return Capacity.sum([free, *(each.size for each in self._claims if each.is_expected)])

    def covers(self, want: HostDemand) -> bool:
        lease = self._reported
        return lease is None or (lease.cpus >= want.cpus and len(lease.gpus) >= want.gpus)

    def claim_whole_node(self) -> None:
        if not self._claims:
            self._add(self.whole)
        elif (first := self._claims[0]).size == self.whole and first.size != _CPU:
            if first.is_granted or time.monotonic() - first.created_at < _WHOLE_NODE_DELAY:
                return
            self._drop(first)
            self._add(_CPU)
        else:
            self.adjust(HostDemand(self.whole.cpus, self.whole.gpus), self.whole, self.whole, 0.0)

    def adjust(
        self, want: HostDemand, entitled: Capacity, free: Capacity, idle_timeout: Seconds
    ) -> None:
        """Claims what is lacking, and gives back what has not been needed for `idle_timeout`."""
        whole = [each for each in self._claims if each.size not in (_CPU, _GPU)]
        if whole:
            self._keep(whole, int(bool(want) and whole[0].is_granted), idle_timeout)
            return

        cpu_claims = [each for each in self._claims if each.size == _CPU]
        gpu_claims = [each for each in self._claims if each.size == _GPU]
        gpu_claims.sort(key=lambda each: each.device not in want.devices)
        gpus, usable = want.gpus, [each.device for each in gpu_claims if each.is_usable]
        if not want.devices <= set(usable):  # The scheduler or Ray has restarted under a task.
            gpus = min(max(gpus, len(gpu_claims), len(usable) + 1), self.whole.gpus)
            entitled = entitled.at_least(Capacity(gpus=min(len(usable) + 1, gpus)))
        lacking = entitled - self.granted
        for size, claims, count, spare, owed in (
            (_CPU, cpu_claims, want.cpus, free.cpus, lacking.cpus),
            (_GPU, gpu_claims, gpus, free.gpus, lacking.gpus),
        ):
            waiting = sum(not each.is_granted for each in claims)
            for _ in range(min(count - len(claims), spare + _MAX_EXTRA_CLAIMS - waiting)):
                self._add(size)
            self._keep(claims, count, idle_timeout)

            # Holder actors cost a process each, so they are used only when groups do not get in.
            requests = self._holder_requests[size]
            is_contested = requests.needed or not all(each.is_expected for each in claims)
            requests.ask_for(owed if is_contested else 0)

    def _keep(self, claims: list[_Claim], count: int, idle_timeout: Seconds) -> None:
        now = time.monotonic()
        claims.sort(key=lambda each: (not each.is_usable, not each.is_granted))
        for claim in claims[:count]:
            claim.needed_at = now
        for claim in claims[count:]:
            if not claim.is_granted or now - claim.needed_at >= idle_timeout:
                self._drop(claim)

    async def end(self) -> None:
        await asyncio.gather(*(each.end() for each in self._holder_requests.values()))
        for claim in list(self._claims):
            self._drop(claim)
        await asyncio.gather(*self._tasks)

    def _add(self, size: Capacity, handle: PlacementGroup | Holder | None = None) -> None:
        self._claims.append(claim := _Claim(size, is_granted=handle is not None))
        self._tasks.add(task := in_background(self._hold(claim, handle)))
        task.add_done_callback(self._tasks.discard)

    def _drop(self, claim: _Claim) -> None:
        if claim in self._claims:
            self._claims.remove(claim)
            self._report()
            claim.dropped.set()

    async def _hold(self, claim: _Claim, handle: PlacementGroup | Holder | None) -> None:
        handle = handle or await asyncio.to_thread(placement_groups.create, self._node, claim.size)
        following = in_background(self._follow(claim, handle))
        await claim.dropped.wait()
        following.cancel()
        await asyncio.to_thread(ray_claims.remove, handle)

    async def _follow(self, claim: _Claim, handle: PlacementGroup | Holder) -> None:
        try:
            if isinstance(handle, Holder):
                if claim.size == _GPU and not handle.device:  # It was taken over without an answer.
                    await handle.wait_for_start()
                await self._use(claim, handle.device)
                await handle.raise_at_death()
            else:
                await handle.ready()
                claim.is_granted = True
                is_gpu = claim.size == _GPU
                await self._use(claim, await placement_groups.device_of(handle) if is_gpu else "")
        except RayError as error:
            log.warning("a claim on node %s has failed: %s", self._node[:8], error)
            self._drop(claim)

    async def _use(self, claim: _Claim, device: str) -> None:
        claim.device, claim.is_usable, claim.needed_at = device, True, time.monotonic()
        claim.became_usable.set_result(None)
        await self._await_other_claims()
        self._report()

    async def _await_other_claims(self) -> None:
        """If claims were reported one by one, those made for a wide job would go to narrow ones."""
        expected = [each for each in self._claims if each.is_expected and not each.is_usable]
        if expected:
            await asyncio.wait([each.became_usable for each in expected], timeout=_GRANT_DELAY)

    def _report(self) -> None:
        usable = [each for each in self._claims if each.is_usable]
        total = Capacity.sum([each.size for each in usable])
        devices = frozenset(each.device for each in usable if each.size == _GPU)
        lease = None if total == self.whole else Lease(total.cpus, devices)
        if lease != self._reported:
            self._reported = lease
            self._notify(lease)
