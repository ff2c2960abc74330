"""Checks what a caller may ask for in a job, and applies the site's caps to it."""

from collections.abc import Callable

from msgspec.structs import replace

from rota.model.jobs.job import JobSpec
from rota.model.settings.ordering import CLASSIC_ORDERS, PREDICTIVE_ORDER
from rota.model.units import plural
from rota.model.users import Caller
from rota.policies.limits import access_lists
from rota.state.jobs import notify_targets
from rota.state.tables import Tables

_PLAIN = JobSpec("", "", b"")
_OPERATOR_ACTIONS = {
    "priority": "raise a priority above 0",
    "override_tickets": "set override tickets",
    "deadline": "set a deadline here",
}


def check_rights(tables: Tables, caller: Caller, spec: JobSpec, before: JobSpec = _PLAIN) -> None:
    """Checks only what differs from `before`, so that a job keeps what an operator gave it."""
    settings = tables.settings
    for option in operator_options(tables, caller, spec, before):
        access_lists.require_operator(caller, settings, _OPERATOR_ACTIONS[option])
    if spec.project is not None and spec.project != before.project:
        in_tree = tables.jobs.backlog.owners.tree.projects
        access_lists.check_project(caller, spec.project, in_tree, settings)
    if spec.notify:
        notify_targets.check(settings, caller, spec, before)


def operator_options(
    tables: Tables, caller: Caller, spec: JobSpec, before: JobSpec = _PLAIN
) -> dict[str, object]:
    """Returns the values that differ from `before`, and that only an operator may give."""
    settings = tables.settings
    options: dict[str, object] = {}
    if spec.priority > max(before.priority, 0):
        options["priority"] = spec.priority
    if spec.override_tickets != before.override_tickets:
        options["override_tickets"] = spec.override_tickets
    allowed = settings.access.deadline_users
    if spec.deadline != before.deadline and not access_lists.is_among(caller, allowed, settings):
        options["deadline"] = spec.deadline
    return options


def identify(tables: Tables, caller: Caller, spec: JobSpec) -> JobSpec:
    """Returns the spec with the submitter's groups, department and default project."""
    settings = tables.settings
    access_lists.check_submitter(caller, settings)
    user = settings.users.get(spec.user)
    project = spec.project or (user.default_project if user else None)
    department = access_lists.department_of(caller, settings)
    spec = replace(spec, project=project, department=department, unix_groups=caller.unix_groups)
    check_rights(tables, caller, spec)
    return spec


def cap_array(tables: Tables, spec: JobSpec, notes: list[str]) -> JobSpec:
    most = tables.settings.caps.running_per_array
    if most is None or spec.size <= most or (spec.max_running or spec.size) <= most:
        return spec
    if spec.max_running is not None:
        notes.append(f"--max-running is {most}, the most that this cluster allows")
    return replace(spec, max_running=most)


def notes_on(tables: Tables, given: Callable[[str], object]) -> list[str]:
    """Returns a note for each given option that the configured order ignores."""
    order = tables.settings.order
    if order.policy == PREDICTIVE_ORDER:
        effective = {"priority", "override_tickets"}
    elif order.policy in CLASSIC_ORDERS:
        effective = {"priority"} if any("priority" in key for key in order.sort_by) else set()
    else:
        return []
    return [
        f"--{name.replace('_', '-')} has no effect on this cluster's order, {order.policy}"
        for name in ("priority", "deadline", "job_share", "override_tickets")
        if given(name) and name not in effective
    ]


def queue_is_full(tables: Tables, user: str) -> str | None:
    most = tables.settings.caps.queued_per_user
    if most is None or len(tables.jobs.of_user(user)) < most:
        return None
    return f"{user} has {plural(most, 'unfinished job')}, the most that one user may have here"
