"""Describes the changes of state that `rota events` prints. The store keeps them in field order."""

from msgspec import Struct

from rota.model.units import Moment


class JobEvent(Struct, tag_field="event", tag="job"):
    at: Moment
    id: str
    name: str
    user: str
    state: str
    before: str | None
    reason: str | None


class HostEvent(Struct, tag_field="event", tag="host"):
    at: Moment
    host: str
    state: str


class Gap(Struct, tag_field="event", tag="gap"):
    """Stands in the place of events that are no longer kept."""
