"""Records when a host last heard from its scheduler. Shepherds import this, so it imports little.

The scheduler starts a retryable task elsewhere once its host has been silent for long enough. So
such a task has a lease, and its shepherd ends it when that expires, even if the keeper has gone.
Times are by the boot clock, which keeps running while a machine sleeps.
"""

import os
import time

_WIDTH = 24  # The file keeps its size, so that it can be written on a full disk.


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def renew(path: str, contact: float) -> None:
    """An infinite `contact` lifts all leases. If this fails, they expire early, which is safe."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
            file.write(b"%*.3f" % (_WIDTH, contact))
    except OSError:
        pass


def seconds_left(path: str, length: float) -> float:
    try:
        with open(path, "rb") as file:
            return float(file.read()) + length - now()
    except (OSError, ValueError):
        return 0.0
