"""Builds the audit records, which say who did what. A record's size is bounded."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.model.views.events import AuditEvent

_MOST_JOBS = 100
_MOST_OWNERS = 1000
_LONGEST_LIST = 100
_LONGEST_TEXT = 1024


def audit_record(
    at: Moment,
    user: str,
    action: str,
    details: Mapping[str, Any],
    jobs: Mapping[str, str] | None = None,
) -> AuditEvent:
    """`jobs` maps the id of each job or range of tasks that was affected to its owner."""
    jobs = jobs or {}
    return AuditEvent(
        at=at,
        by=user,
        action=action,
        details={key: _shortened(value) for key, value in details.items()},
        jobs=dict(islice(jobs.items(), _MOST_JOBS)),
        job_count=len(jobs),
        owners=dict(Counter(jobs.values()).most_common(_MOST_OWNERS)),
    )


def settings_records(at: Moment, user: str, old: Settings, new: Settings) -> list[AuditEvent]:
    """Returns one record, or none if nothing has changed. It has no values, which may be secret."""
    sections = [
        name
        for name in Settings.__struct_fields__
        if _differ(getattr(old, name), getattr(new, name))
    ]
    return [audit_record(at, user, "apply_settings", {"sections": sections})] if sections else []


def _differ(old: Any, new: Any) -> bool:
    """The order of names counts too, since a user belongs to the first department that matches."""
    return bool(old != new) or (isinstance(old, dict) and list(old) != list(new))


def _shortened(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return value[:_LONGEST_TEXT] + "..."
    if isinstance(value, list | tuple):
        rest = [f"and {len(value) - _LONGEST_LIST:,} more"] if len(value) > _LONGEST_LIST else []
        return [*map(_shortened, value[:_LONGEST_LIST]), *rest]
    return value
