"""Defines advance reservations, which set resources aside for some users for a period."""

from msgspec import Struct

from rota.model.jobs.attempts import Grant
from rota.model.jobs.job import JobSpec
from rota.model.settings.ordering import Members
from rota.model.units import Moment


class AdvanceReservation(Struct, frozen=True):
    id: int
    spec: JobSpec  # its owner, name and request
    start: Moment
    end: Moment
    grants: tuple[Grant, ...]
    users: Members = ()  # who may use it besides its owner
    excluded_users: Members = ()
    submitted_at: Moment = 0.0
