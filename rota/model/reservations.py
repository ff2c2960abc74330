"""Advance reservations, and the marks that operators and failures leave on queues."""

from msgspec import Struct

from rota.model.attempts import Grant
from rota.model.jobs import JobSpec
from rota.model.ordering import Members
from rota.model.units import Moment

DISABLED, SUSPENDED, ERROR, DRAINED = "disabled", "suspended", "error", "drained"


class AdvanceReservation(Struct, frozen=True):
    id: int
    spec: JobSpec  # its owner, name and request
    start: Moment
    end: Moment
    grants: tuple[Grant, ...]
    users: Members = ()  # besides its owner
    excluded_users: Members = ()
    submitted_at: Moment = 0.0


class Mark(Struct, frozen=True):
    """An empty queue or host stands for all of them."""

    kind: str
    queue: str
    host: str
    reason: str = ""
    at: Moment = 0.0
