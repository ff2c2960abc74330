"""Reads the wall clock, together with the boot time, which shows whether it has been set."""

import time

from rota.model.clock_changes import Clock
from rota.model.units import Moment, Seconds
from rota.node.processes import boot_id

_BOOT = boot_id()
_SAME_INSTANT: Seconds = 0.1


def read() -> tuple[Moment, Clock]:
    while True:  # A process that is frozen between the two readings would see a false jump.
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        now = time.time()
        if time.clock_gettime(time.CLOCK_BOOTTIME) - uptime < _SAME_INSTANT:
            return now, Clock(_BOOT, now - uptime)
