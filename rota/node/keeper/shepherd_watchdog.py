"""Checks for shepherds that have been stopped, or that hang on their task's files."""

import math
import time
from itertools import count

from rota.node.keeper.shepherd_connection import ShepherdConnection
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.spool import Spool

_CHECK_ALL_EVERY = 10  # The checks in between cover only the shepherds that were sent a message.
_HUNG_AFTER = 5.0  # Before this, a spawn is only slow.


class ShepherdWatchdog:
    def __init__(self, spool: Spool, pool: ShepherdPool) -> None:
        self._spool = spool
        self._pool = pool
        self._checks = count(1)

    def check(self) -> None:
        checks_all = next(self._checks) % _CHECK_ALL_EVERY == 0
        for attempt, shepherd in self._pool.busy.items():
            if (shepherd.needs_check or checks_all) and not shepherd.is_closed:
                self._check_one(attempt, shepherd)

    def _check_one(self, attempt: int, shepherd: ShepherdConnection) -> None:
        shepherd.resume_if_stopped()
        status, now = self._spool.status(shepherd.name), time.monotonic()
        if status.get("attempt") != attempt:
            return
        if (spawning := status.get("spawning")) is None:
            shepherd.needs_check = shepherd.stopped_as is not None
            return

        shepherd.needs_check = True
        if now - spawning["since"] < _HUNG_AFTER:
            return
        is_in_epilog = spawning["outcome"][0] is not None and spawning["deadline"] < math.inf
        if shepherd.stopped_as is not None and is_in_epilog:  # The command's outcome stands.
            self._pool.give_up(shepherd, spawning["outcome"])
        elif shepherd.stopped_as is not None:
            self._pool.give_up(shepherd, (None, None, shepherd.stopped_as, ""))
        elif now >= spawning["deadline"]:
            self._pool.give_up(shepherd, spawning["outcome"])
