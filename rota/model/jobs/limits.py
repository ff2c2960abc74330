"""What a task is held to, beyond the memory and the time of its request."""

from msgspec import Struct

from rota.model.units import Bytes, Seconds

# A task that asked for no memory may always use this much, even if all of its host's is reserved.
UNRESERVED_ALLOWANCE: Bytes = 128 << 20


class Limits(Struct, frozen=True, omit_defaults=True, gc=False):
    cpu_time: Seconds | None = None
    soft_time: Seconds | None = None
    soft_cpu_time: Seconds | None = None
    soft_memory: Bytes | None = None
    signal: tuple[int, Seconds] | None = None  # this signal, so long before the time limit
    bind: bool = False
    notify: bool = False  # ask it to end with SIGUSR2, and not SIGTERM
    defaulted: tuple[str, ...] = ()  # the options whose values are the queue's, not the user's


def memory_ceiling(limit: Bytes) -> Bytes:
    """Past its limit a task is asked to end. Past this it is killed, with no grace time."""
    return limit + max(limit // 4, 32 << 20)
