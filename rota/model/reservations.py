"""An advance reservation: room that is set aside for some users, from one time to another."""

from msgspec import Struct

from rota.model.attempts import Grant
from rota.model.jobs import JobSpec
from rota.model.ordering import Members
from rota.model.units import Moment


class AdvanceReservation(Struct, frozen=True):
    id: int
    spec: JobSpec  # its owner, name and request
    start: Moment
    end: Moment
    grants: tuple[Grant, ...]
    users: Members = ()  # besides its owner
    excluded_users: Members = ()
    submitted_at: Moment = 0.0
