"""The marks that operators and failures leave on queues and hosts."""

from msgspec import Struct

from rota.model.units import Moment

DISABLED, SUSPENDED, ERROR, DRAINED = "disabled", "suspended", "error", "drained"


class Mark(Struct, frozen=True):
    """An empty queue or host stands for all of them."""

    kind: str
    queue: str
    host: str
    reason: str = ""
    at: Moment = 0.0
