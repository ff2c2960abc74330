"""Keeps tasks that asked for no memory out of the memory that other tasks have reserved."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psutil

from rota.model.jobs.job import Cause
from rota.model.jobs.limits import UNRESERVED_ALLOWANCE
from rota.model.messages.host_orders import Start
from rota.model.units import Bytes, format_size

_LEAST_AVAILABLE: Bytes = 256 << 20  # for the system and rota's daemons
_LEAST_AVAILABLE_PART = 0.02


class Review(NamedTuple):
    headroom: Bytes  # how much these tasks may grow before one must be ended
    victim: int | None = None  # the attempt to end
    cause: Cause | None = None


def review(offered: Bytes | None, orders: Iterable[Start], using: Mapping[int, Bytes]) -> Review:
    """`offered` is the host's memory for jobs, and `using` has the tasks that reserved none.

    Together they may use what is not reserved. Beyond that, the largest of them is ended.
    """
    machine = psutil.virtual_memory()
    reserved = sum(order.resources.memory for order in orders)
    free = max(min(offered or machine.total, machine.total) - reserved, 0)
    largest = max(using, key=using.__getitem__)
    size = using[largest]
    used = f"it asked for no memory and used {format_size(size)}"
    advice = "ask for what it needs with --memory"

    share_left = max(free - sum(using.values()), UNRESERVED_ALLOWANCE - size)
    if share_left < 0:
        others = len(using) - 1
        shared = f", for it and {others} more such tasks" if others else ""
        room = f"only {format_size(free)} of its host's memory was not reserved by other jobs"
        return Review(0, largest, Cause("memory_limit", f"{used}, but {room}{shared}; {advice}"))

    # A task that is smaller than the safety margin is not what has filled the machine.
    least = max(_LEAST_AVAILABLE, int(_LEAST_AVAILABLE_PART * machine.total))
    spare = machine.available + psutil.swap_memory().free - least
    if (machine_left := max(spare, least - size)) < 0:
        message = f"{used}, and its host was about to run out; {advice}"
        return Review(0, largest, Cause("memory_limit", message))
    return Review(min(share_left, machine_left))
