"""Connects the scheduler to one host actor, with one call in flight in each direction.

A session opens with the host's inventory. If any call of it fails, nothing is sent again. A new
session opens instead, and its inventory shows what had arrived.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from msgspec import msgpack

from rota.actors.host import HEARTBEAT, Session
from rota.actors.registry import Handle, NoAnswer, answer
from rota.engine.commit_loop import Engine
from rota.model.jobs.launch import Launch
from rota.model.messages.events import HostDown, HostReported, HostUp
from rota.model.messages.host_orders import (
    Acknowledge,
    ApplySettings,
    CacheBlob,
    ClearBlobCache,
    HostOrder,
    Start,
)
from rota.model.messages.host_reports import Ended, HostReport
from rota.model.settings.site import RENEWALS_IN_A_LEASE
from rota.node.keeper import framing

_CALL_TIMEOUT = 30.0
_FIRST_PAUSE, _MAX_PAUSE = 0.05, 2.0
_MAX_CACHED_BLOBS, _MAX_CACHED_BYTES = 2000, 64 << 20

log = logging.getLogger(__name__)


class HostConnection:
    def __init__(self, name: str, actor: Handle, engine: Engine) -> None:
        self.name = name
        self.actor = actor
        self.session: Session | None = None
        self._engine = engine
        self._outgoing: list[HostOrder] = []
        self._has_outgoing = asyncio.Event()
        self._is_reconfigured = asyncio.Event()
        self._is_collecting_soon = False
        self._numbers = count()
        self._cached: set[bytes] = set()
        self._cached_bytes = 0

    def send(self, orders: list[HostOrder]) -> None:
        if self.session is not None:
            self._outgoing += orders
            self._has_outgoing.set()
            if any(isinstance(order, ApplySettings) for order in orders):
                self._is_reconfigured.set()

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                session = await answer(self.actor.open.remote(), _CALL_TIMEOUT)
                if isinstance(session, str):
                    raise NoAnswer(session)
                pause = _FIRST_PAUSE
                await self._run_session(session)
            except* NoAnswer as failure:
                if pause < _MAX_PAUSE:
                    log.warning("host %s does not answer: %s", self.name, failure.exceptions[0])
            await asyncio.sleep(pause)
            pause = min(2 * pause, _MAX_PAUSE)

    async def _run_session(self, session: Session) -> None:
        self.session = session
        self._numbers = count()
        self._outgoing.clear()
        self._cached.clear()
        self._cached_bytes = 0
        try:
            on_disk = self._engine.notify(HostUp(session.info, session.inventory))
            await self._renew_leases(session)  # This must come before any task can start there.
            async with asyncio.TaskGroup() as directions:
                directions.create_task(self._keep_renewing(session))
                await on_disk
                directions.create_task(self._deliver(session))
                directions.create_task(self._collect(session))
        finally:
            self.session = None
            self._engine.notify(HostDown(self.name))

    async def _keep_renewing(self, session: Session) -> None:
        """This goes on while commits fail, since the host still counts as up then."""
        while True:
            state = self._engine.state
            running = state.tables.hosts[self.name].attempts.values()
            leases = [each.lease for each in running if each.lease]
            interval = min([state.settings.scheduler.lease, *leases]) / RENEWALS_IN_A_LEASE
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._is_reconfigured.wait()
            self._is_reconfigured.clear()
            await self._renew_leases(session)

    async def _renew_leases(self, session: Session) -> None:
        """A lease counts from a reading of the host's own clock, so a late call gains nothing."""
        contact = await answer(self.actor.read_clock.remote(), _CALL_TIMEOUT)
        if not await answer(self.actor.renew_leases.remote(session.id, contact), _CALL_TIMEOUT):
            raise NoAnswer("its keeper has gone")

    async def _deliver(self, session: Session) -> None:
        while True:
            await self._has_outgoing.wait()
            self._has_outgoing.clear()
            if self._outgoing and not self._is_collecting_soon:
                call = self.actor.deliver.remote(session.id, *self._next_batch())
                if not await answer(call, _CALL_TIMEOUT):
                    raise NoAnswer("its keeper has gone")

    def _next_batch(self) -> tuple[int, bytes]:
        """Batches are numbered, since one call can overtake another."""
        frame = framing.frame(list(self._with_blobs(self._outgoing)))
        self._outgoing.clear()
        return next(self._numbers), frame

    async def _collect(self, session: Session) -> None:
        """The orders that result from some reports travel with the call for the next reports."""
        reports: list[HostReport] = list(session.inventory.ended)
        while True:
            committed = [report.attempt for report in reports if isinstance(report, Ended)]
            self._outgoing.append(Acknowledge(committed))
            self._is_collecting_soon = False
            call = self.actor.collect.remote(session.id, *self._next_batch())
            frames = await answer(call, HEARTBEAT + _CALL_TIMEOUT)
            if frames is None:
                raise NoAnswer("its keeper has gone")
            reports = [report for frame in frames for report in framing.decode_reports(frame)]
            if reports:
                self._is_collecting_soon = True
                await self._engine.notify(HostReported(self.name, reports))

    def _with_blobs(self, orders: list[HostOrder]) -> Iterator[HostOrder]:
        """Puts a launch, its environment and its script before the first start that needs them."""
        for order in orders:
            if isinstance(order, Start) and order.launch not in self._cached:
                yield from self._blobs_for(order.launch)
            yield order

    def _blobs_for(self, launch_digest: bytes) -> Iterator[HostOrder]:
        if len(self._cached) > _MAX_CACHED_BLOBS or self._cached_bytes > _MAX_CACHED_BYTES:
            self._cached.clear()
            self._cached_bytes = 0
            yield ClearBlobCache()

        launch = msgpack.decode(self._engine.store.blob(launch_digest), type=Launch)
        for digest in (launch_digest, *launch.digests):
            if digest not in self._cached:
                content = self._engine.store.blob(digest)
                self._cached.add(digest)
                self._cached_bytes += len(content)
                yield CacheBlob(digest, content)
