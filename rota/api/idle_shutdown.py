"""Noticing that a personal cluster, which nobody asked to start, is no longer in use."""

import asyncio
import logging
import subprocess
import sys
import time
from contextlib import suppress

from rota.api.queries.store_reader import StoreReader
from rota.protocol.cluster_folder import Home
from rota.store.queries import totals

_LOOK_EVERY = 60.0
_STOP_TIMEOUT = 60.0

log = logging.getLogger(__name__)


class Activity:
    """A context for each request that counts as use."""

    def __init__(self) -> None:
        self._open = 0
        self._last = time.monotonic()

    def __enter__(self) -> None:
        self._open += 1

    def __exit__(self, *_: object) -> None:
        self._open -= 1
        self._last = time.monotonic()

    @property
    def quiet_for(self) -> float:
        return 0.0 if self._open else time.monotonic() - self._last


class IdleShutdown:
    def __init__(self, home: Home, store_reader: StoreReader, activity: Activity) -> None:
        self._home, self._store_reader, self._activity = home, store_reader, activity
        self.reconfigured = asyncio.Event()
        self.is_stopping = False  # so no request may be taken

    @property
    def _is_unasked(self) -> bool:
        return bool(self._home.plan.get("is_unasked"))

    async def watch(self) -> None:
        while self._is_unasked:
            limit = (await self._store_reader.read(totals.settings)).scheduler.idle_stop
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self.reconfigured.wait(), min(limit / 4 or _LOOK_EVERY, _LOOK_EVERY)
                )
                self.reconfigured.clear()
                continue
            began = time.monotonic()
            last_end = await self._store_reader.read(totals.idle_since)
            if last_end is None or not limit or time.time() - last_end < limit:
                continue
            # No request has come since before the store was read, and none is taken from now on.
            quiet_for = self._activity.quiet_for
            if quiet_for >= max(limit, time.monotonic() - began) and self._is_unasked:
                await self._stop()

    async def _stop(self) -> None:
        self.is_stopping = True
        log.info("the cluster has been idle, so it stops")
        command = [sys.executable, "-P", "-m", "rota.client.admin.idle_shutdown", self._home.path]
        await asyncio.to_thread(subprocess.run, command, cwd="/")
        deadline = time.monotonic() + _STOP_TIMEOUT
        while time.monotonic() < deadline and self._is_unasked:
            await asyncio.sleep(0.1)  # `rota start` may have come first
        self.is_stopping = False
