"""Prunes old jobs from the store from time to time, in the gaps of the scheduler's work."""

import asyncio
import logging
import time
from contextlib import closing
from functools import partial

from rota.engine.commit_loop import Engine
from rota.model.units import Moment, Seconds
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.http_state import forget_submissions

_POLL_INTERVAL: Seconds = 1.0
_PASS_INTERVAL: Seconds = 3600.0
_PAUSE_FACTOR = 4  # This keeps pruning to a fifth of the scheduler's time.
_SUSPECT_GAP: Seconds = 7 * 86400.0
_CLOCK_SYNC_DELAY: Seconds = 600.0  # A personal cluster may stay up for only half an hour.

log = logging.getLogger(__name__)


class PruningSchedule:
    """Decides when a pass is due and what the time is, given a wall clock that may be wrong."""

    def __init__(self, now: Moment, last_pass: Moment | None) -> None:
        self._started_at, self._origin = now, _uptime()
        # After so long a gap the clock may have been wrong at boot, so it gets time to be set.
        is_suspect = last_pass is not None and abs(now - last_pass) > _SUSPECT_GAP
        self._not_before = self._origin + (_CLOCK_SYNC_DELAY if is_suspect else 0.0)
        self._last_pass = -_PASS_INTERVAL
        self._history: Seconds | None = None

    def begin_pass_if_due(self, history: Seconds, now: Moment) -> Moment | None:
        """Returns the time if a pass is due. A jump ahead since the start does not count."""
        uptime = _uptime()
        is_new = history != self._history
        if uptime < self._not_before or not (is_new or uptime >= self._last_pass + _PASS_INTERVAL):
            return None
        self._history, self._last_pass = history, uptime
        return min(now, self._started_at + uptime - self._origin)


async def prune_regularly(engine: Engine, home: ClusterFolder) -> None:
    schedule = PruningSchedule(engine.now(), engine.store.pruned_at)
    while True:
        history = engine.state.settings.retention.history
        if history is not None and (now := schedule.begin_pass_if_due(history, engine.now())):
            try:
                await _prune(engine, home, history, now)
            except Exception:  # Pruning does not touch the state, so a restart would not help.
                log.exception("history is not pruned this time")
        await asyncio.sleep(_POLL_INTERVAL)


async def _prune(engine: Engine, home: ClusterFolder, history: Seconds, now: Moment) -> None:
    """Runs one pass, which ends early if the setting changes."""
    forget = partial(forget_submissions, home.web_store)
    with closing(engine.store.prune(now - history, now, forget)) as steps:
        is_over = False
        while not is_over:
            await engine.wait_until_committed()
            if engine.state.settings.retention.history != history:
                return
            began = time.perf_counter()
            is_over = next(steps, True) is True
            await asyncio.sleep(_PAUSE_FACTOR * (time.perf_counter() - began))


def _uptime() -> Seconds:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # This clock runs on while a laptop sleeps.
