"""The keeper's eye on its shepherds, any of which may be frozen, or hang on its task's files."""

import math
import time
from itertools import count

from rota.node.keeper.shepherd_connection import ShepherdLink
from rota.node.keeper.shepherd_pool import Flock
from rota.node.spool import Spool

_EVERYONE_EVERY = 10  # rounds; in the others, only those that have been told something
_HUNG_AFTER = 5.0  # so that a slow start is not taken for a hang


class Oversight:
    def __init__(self, spool: Spool, flock: Flock) -> None:
        self._spool = spool
        self._flock = flock
        self._rounds = count(1)

    def make_round(self) -> None:
        is_for_everyone = next(self._rounds) % _EVERYONE_EVERY == 0
        for attempt, shepherd in self._flock.busy.items():
            if (shepherd.was_told or is_for_everyone) and not shepherd.is_closed:
                self._look_at(attempt, shepherd)

    def _look_at(self, attempt: int, shepherd: ShepherdLink) -> None:
        shepherd.thaw()
        status, now = self._spool.status(shepherd.name), time.monotonic()
        if status.get("attempt") != attempt:
            return
        if (spawning := status.get("spawning")) is None:
            shepherd.was_told = shepherd.stopped_as is not None
            return

        shepherd.was_told = True
        if now - spawning["since"] < _HUNG_AFTER:
            return
        is_in_epilog = spawning["outcome"][0] is not None and spawning["deadline"] < math.inf
        if shepherd.stopped_as is not None and is_in_epilog:  # the command's outcome stands
            self._flock.give_up(shepherd, spawning["outcome"])
        elif shepherd.stopped_as is not None:
            self._flock.give_up(shepherd, (None, None, shepherd.stopped_as, ""))
        elif now >= spawning["deadline"]:
            self._flock.give_up(shepherd, spawning["outcome"])
