"""Reading the wall clock, together with what shows whether it has been set."""

import time

from rota.model.clock_changes import Clock
from rota.model.units import Moment, Seconds
from rota.node.processes import boot_id

_BOOT = boot_id()
_SAME_INSTANT: Seconds = 0.1


def read() -> tuple[Moment, Clock]:
    while True:  # a process that is frozen between two readings would see a jump
        uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
        now = time.time()
        if time.clock_gettime(time.CLOCK_BOOTTIME) - uptime < _SAME_INSTANT:
            return now, Clock(_BOOT, now - uptime)
