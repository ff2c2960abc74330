"""Checks for shepherds that have been stopped, or that hang on their task's files."""

import math
import time

from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.spool import Spool

_CHECK_ALL_EVERY = 10  # The checks in between cover only the shepherds that were sent a message.
_HUNG_AFTER = 5.0  # Before this, a spawn is only slow.


def check_shepherds(spool: Spool, pool: ShepherdPool, check_number: int) -> None:
    checks_all = check_number % _CHECK_ALL_EVERY == 0
    for attempt, shepherd in pool.busy.items():
        if shepherd.is_closed or not (shepherd.needs_check or checks_all):
            continue
        shepherd.resume_if_stopped()
        status, now = spool.status(shepherd.name), time.monotonic()
        if status.get("attempt") != attempt:
            continue
        spawning, is_ending = status.get("spawning"), shepherd.stopped_as is not None
        shepherd.needs_check = spawning is not None or is_ending
        if spawning is None or now - spawning["since"] < _HUNG_AFTER:
            continue

        is_in_epilog = spawning["outcome"][0] is not None and spawning["deadline"] < math.inf
        if is_ending and not is_in_epilog:  # In an epilog, the command's outcome stands.
            pool.give_up(shepherd, (None, None, shepherd.stopped_as, ""))
        elif is_ending or now >= spawning["deadline"]:
            pool.give_up(shepherd, spawning["outcome"])
