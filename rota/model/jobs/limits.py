"""Defines the limits of a task, besides the memory and the time in its request."""

from msgspec import Struct

from rota.model.units import Bytes, Seconds

# A task that asked for no memory may always use this much, even if all of its host's is reserved.
UNRESERVED_ALLOWANCE: Bytes = 128 << 20


class Limits(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    cpu_time: Seconds | None = None
    soft_time: Seconds | None = None
    soft_cpu_time: Seconds | None = None
    soft_memory: Bytes | None = None
    signal: tuple[int, Seconds] | None = None  # a signal, and how long before the time limit
    signal_to: str = "handlers"  # one of `SIGNAL_RECIPIENTS`
    bind: bool = False
    notify: bool = False  # The task is asked to end with SIGUSR2 instead of SIGTERM.
    defaulted: tuple[str, ...] = ()  # the options whose values come from the queue, not the user


def memory_ceiling(limit: Bytes) -> Bytes:
    """A task over its limit is asked to end. Over this ceiling it is killed with no grace time."""
    return limit + max(limit // 4, 32 << 20)
