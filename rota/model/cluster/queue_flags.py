"""Defines the flags that operators and failures set on queues and hosts."""

from msgspec import Struct

from rota.model.units import Moment

DISABLED, SUSPENDED, ERROR, DRAINED = "disabled", "suspended", "error", "drained"


class QueueFlag(Struct, frozen=True):
    """A flag on queue instances. An empty `queue` or `host` means all queues or all hosts."""

    kind: str
    queue: str
    host: str
    reason: str = ""
    at: Moment = 0.0
