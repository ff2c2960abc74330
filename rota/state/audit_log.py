"""Adds audit records to the changes, so that each is committed with the change that it describes.

A command calls `record` once it has changed something. It must not be refused after that.
"""

from collections.abc import Mapping
from typing import Any

from rota.model.audit import audit_record
from rota.model.messages.events import Answer, RecordAction
from rota.model.units import Moment
from rota.model.users import Caller
from rota.policies.limits.access_lists import is_operator
from rota.state.tables import Tables


def record(
    tables: Tables,
    caller: Caller | None,
    action: str,
    now: Moment,
    details: Mapping[str, Any],
    jobs: Mapping[str, str] | None = None,
) -> None:
    """`jobs` maps ids to owners. What rota does by itself has no caller, and gets no record."""
    if caller is not None and caller.user:
        tables.outbox.changes.audit.append(audit_record(now, caller.user, action, details, jobs))


def record_on_jobs(
    tables: Tables,
    caller: Caller,
    action: str,
    now: Moment,
    details: Mapping[str, Any],
    jobs: Mapping[str, str],
) -> None:
    """Records what an operator did to jobs. Anybody else can reach only their own jobs."""
    if jobs and is_operator(caller, tables.settings):
        record(tables, caller, action, now, details, jobs)


def record_outside_action(tables: Tables, command: RecordAction, now: Moment) -> Answer:
    jobs = {str(target): tables.jobs[target.job].spec.user for target in command.targets}
    record(tables, command.caller, command.action, now, command.details, jobs)
    return Answer()


def retract(tables: Tables, jobs: set[int], reservations: set[int]) -> None:
    """Removes the records of new jobs and reservations whose commit has failed."""
    changes = tables.outbox.changes
    job_ids, reservation_ids = set(map(str, jobs)), set(map(str, reservations))
    changes.audit = [
        each
        for each in changes.audit
        if each.details.get("new_job") not in job_ids
        and not (each.action == "reserve" and each.details["reservation"] in reservation_ids)
    ]
