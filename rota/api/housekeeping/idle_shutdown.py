"""Stops a personal cluster when it is idle, if a command started it on demand."""

import asyncio
import logging
import subprocess
import sys
import time
from contextlib import suppress

from rota.api.queries.store_reader import StoreReader
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.queries import cluster_state

_POLL_INTERVAL = 60.0
_STOP_TIMEOUT = 60.0
_WAIT_FOR_FIRST_USE = 120.0  # The command that starts a cluster sends its request when that is up.

log = logging.getLogger(__name__)


class Activity:
    """Measures the idle time. Each request that counts as use runs in this context manager."""

    def __init__(self) -> None:
        self._open = 0
        self._last = time.monotonic() + _WAIT_FOR_FIRST_USE

    def __enter__(self) -> None:
        self._open += 1

    def __exit__(self, *_: object) -> None:
        self._open -= 1
        self._last = time.monotonic()

    @property
    def idle_for(self) -> float:
        return 0.0 if self._open else time.monotonic() - self._last


class IdleShutdown:
    def __init__(self, home: ClusterFolder, store_reader: StoreReader, activity: Activity) -> None:
        self._home, self._store_reader, self._activity = home, store_reader, activity
        self.reconfigured = asyncio.Event()
        self.is_stopping = False  # While it is, no request may be taken.

    @property
    def _was_started_on_demand(self) -> bool:
        return bool(self._home.plan.get("is_unasked"))

    async def watch(self) -> None:
        while self._was_started_on_demand:
            limit = (await self._store_reader.read(cluster_state.settings)).scheduler.idle_stop
            pause = min(limit / 4 or _POLL_INTERVAL, _POLL_INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self.reconfigured.wait()
                self.reconfigured.clear()
                continue
            began = time.monotonic()
            last_end = await self._store_reader.read(cluster_state.idle_since)
            if last_end is None or not limit or time.time() - last_end < limit:
                continue
            # No request has come since before the store was read, and none is taken from now on.
            idle_for = self._activity.idle_for
            if idle_for >= max(limit, time.monotonic() - began) and self._was_started_on_demand:
                await self._stop()

    async def _stop(self) -> None:
        self.is_stopping = True
        log.info("the cluster has been idle, so it stops")
        program = "rota.client.admin.stop_idle_cluster"
        command = [sys.executable, "-P", "-m", program, self._home.path]
        await asyncio.to_thread(subprocess.run, command, cwd="/")
        deadline = time.monotonic() + _STOP_TIMEOUT
        while time.monotonic() < deadline and self._was_started_on_demand:
            await asyncio.sleep(0.1)  # If `rota start` came first, the cluster stays up.
        self.is_stopping = False
