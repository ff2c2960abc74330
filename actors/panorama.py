"""The one set of queries that the page, the report and `rota top` draw on.

Nearly all of it is read from the store. The scheduler gives only a glance, which viewers share.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import to_builtins

from rota.actors import audit
from rota.actors.directory import SCHEDULER
from rota.actors.discretion import Discretion
from rota.actors.inspection import Inspector
from rota.actors.library import Library
from rota.actors.peers import Peers
from rota.config.requests import PanoramaRequest
from rota.model.errors import Unreachable
from rota.model.views import Glance, Scope, Selection
from rota.policies.efficiency import Thresholds
from rota.store import listing, panorama

_PATIENCE = 3.0
_FRESH_FOR = 1.0
_REST = 30  # times as long as a query took, so that a view costs little however large the store
_MOST_KEPT = 64
_MOST_ROWS = 15


class Panorama:
    def __init__(self, peers: Peers, library: Library, inspector: Inspector) -> None:
        self._peers, self._library, self._inspector = peers, library, inspector
        self._kept: dict[object, tuple[float, asyncio.Future[Any]]] = {}

    async def answer(self, request: PanoramaRequest, discretion: Discretion) -> dict[str, Any]:
        now = time.time()
        glance = await self.glance()
        until = min(request.until or now, now)
        period, read = (until - request.period, until), self._library.read
        queries: dict[str, Callable[[], Awaitable[Any]]] = {
            "tasks": lambda: read(panorama.task_counts),
            "names": lambda: read(panorama.names),
            "use": lambda: read(panorama.use, *period, now),
            "waits": lambda: read(panorama.waits, *period),
            "timeline": lambda: read(panorama.bars, *period, now),
            "efficiency": lambda: self._efficiency(
                period, Scope(period[0], until if until < now - 60 else None)
            ),
        }
        found: dict[str, Any] = {"now": now, "is_down": glance is None} | _fields(glance)
        for part in request.parts:
            if part == "jobs":
                found[part] = await self._jobs(request, glance is None, discretion)
            elif part == "efficiency" and glance is None:
                found[part] = []
            else:
                found[part] = await self._shared(
                    (part, request.period, request.until), queries[part]
                )
        return found

    async def glance(self) -> Glance | None:
        """None if the scheduler is down."""

        async def ask() -> Glance | None:
            try:
                glance: Glance = await self._peers.call(SCHEDULER, "glance", patience=_PATIENCE)
            except Unreachable:
                return None
            return glance

        answer: Glance | None = await self._shared("glance", ask)
        return answer

    async def _shared(self, key: object, query: Callable[[], Awaitable[Any]]) -> Any:
        async def timed() -> Any:
            began, spent = time.monotonic(), time.process_time()
            try:
                result = await query()
            except BaseException:
                self._kept.pop(key, None)
                raise
            took = min(time.monotonic() - began, time.process_time() - spent)
            self._kept[key] = time.monotonic() + max(_FRESH_FOR, _REST * took), task
            return result

        if key not in self._kept or self._kept[key][0] < time.monotonic():
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            task = asyncio.ensure_future(timed())
            self._kept[key] = float("inf"), task
        return await asyncio.shield(self._kept[key][1])

    async def _jobs(self, request: PanoramaRequest, is_down: bool, discretion: Discretion) -> Any:
        which = request.text, request.state
        selection = Selection(
            await self._shared(which, lambda: self._library.read(panorama.jobs, *which))
        )
        if is_down:
            jobs = (await self._library.read(listing.list_jobs, selection, time.time())).jobs
            return to_builtins(discretion.viewed_by_owners(jobs))
        return to_builtins(await discretion.viewed(await self._inspector.jobs(selection)))

    async def _efficiency(self, period: tuple[float, float], scope: Scope) -> list[dict[str, Any]]:
        selection = Selection(await self._library.read(panorama.wasters, *period))
        report = await audit.efficiency(
            self._library, self._inspector, selection, "job", Thresholds(), scope
        )
        return list(report["rows"][:_MOST_ROWS])


def _fields(glance: Glance | None) -> dict[str, Any]:
    if glance is None:
        return {"problems": [], "hosts": [], "queues": [], "reservations": [], "shares": []}
    return {
        "problems": glance.problems,
        "hosts": glance.hosts,
        "queues": glance.queues,
        "reservations": to_builtins(glance.reservations),
        "shares": to_builtins(glance.shares),
    }
