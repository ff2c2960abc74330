"""Describes what `rota events` prints. The store keeps changes of state in field order."""

from typing import Any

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


class AuditEvent(Struct, tag_field="event", tag="audit"):
    """Says who did what. It has no `id`, `user` or `state`, so no filter on those selects it."""

    at: Moment
    by: str
    action: str
    details: dict[str, Any]  # `rota.api.visibility` empties this for other users.
    jobs: dict[str, str]  # the owners of the first jobs, by id
    job_count: int
    owners: dict[str, int]  # how many of the jobs each user owns


class Gap(Struct, tag_field="event", tag="gap"):
    """Stands in the place of events that are no longer kept."""


Event = JobEvent | HostEvent | AuditEvent | Gap
