"""Says which actions the page offers for a job or a host, and carries them out.

Each action sends the same request as its command, and the scheduler checks the user's rights.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp import web

from rota.api.http import cross_site
from rota.api.http.user_requests import HttpUser, user_of
from rota.model.errors import Invalid, NotFound, Refused
from rota.model.units import plural
from rota.model.views.cluster import HostSummary
from rota.model.views.listings import JobView
from rota.model.wildcards import list_matches_host
from rota.protocol import replies, requests
from rota.store.web_tokens import digest

# An action applies to a job that has a task in one of these states.
JOB_ACTIONS = {
    "hold": ("pending", "waiting"),
    "release": ("held", "error"),
    "requeue": ("failed",),
    "cancel": ("running", "suspended", "pending", "waiting", "held", "error"),
    "priority": ("pending", "waiting", "held", "error"),
}
HOST_ACTIONS = ("drain", "undrain")

_CONTROLS: dict[str, tuple[type[requests.Control], str]] = {
    "hold": (requests.Hold, "Held"),
    "release": (requests.Release, "Released"),
    "requeue": (requests.Requeue, "Requeued"),
    "cancel": (requests.Cancel, "Cancelled"),
}


class Form(NamedTuple):
    """A form that has come from the page's own origin, with the page key of its login."""

    action: str
    target: str  # the id of a job, or the name of a host
    priority: str
    reason: str
    token: str  # for the scheduler; it is the same whenever the same form is sent again


class Outcome(NamedTuple):
    """What the page tells the user after an action."""

    done: str | None  # None if nothing has changed
    notes: list[str]


def task_counts(job: JobView) -> Mapping[str, int]:
    return job.tasks or {job.state: 1}


def for_job(job: JobView) -> list[str]:
    """Returns the actions that apply to the states of a job's tasks."""
    counts, is_whole = task_counts(job), "." not in job.id
    return [
        action
        for action, states in JOB_ACTIONS.items()
        if any(map(counts.get, states)) and (is_whole or action != "priority")
    ]


def for_host(host: HostSummary) -> list[str]:
    """A failing host has both actions, since undraining opens it again."""
    if host["state"] == "failing":
        return ["drain", "undrain"]
    return ["drain"] if host["reason"] is None else ["undrain"]


async def read_form(request: web.Request) -> Form:
    """Raises an HTTP error unless the form comes from the page and has this login's page key."""
    user, action = user_of(request), request.match_info["action"]
    cross_site.require_same_origin(request)
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType(text="the request is not a form of the page")
    try:
        fields = await request.post()
    except (ValueError, LookupError):
        raise Invalid("the form is not written in UTF-8") from None
    if not user.login.is_page_key(str(fields.get("page_key", ""))):
        raise web.HTTPForbidden(
            text="this login is read-only, so nothing was done; to make changes, open the link "
            "that `rota web` prints in a browser that runs JavaScript"
        )
    form_id, target, priority, reason = (
        str(fields.get(name, "")) for name in ("form_id", "target", "priority", "reason")
    )
    if not form_id:
        raise Invalid("the form has no id, so nothing was done; load the page again")
    token = digest(json.dumps([user.name, form_id, action, target, priority, reason])).hex()
    return Form(action, target, priority.strip(), reason.strip(), token)


async def perform(user: HttpUser, form: Form) -> Outcome:
    """Raises `Unreachable` if it is unknown whether the scheduler has acted."""
    try:
        if form.action in HOST_ACTIONS:
            return await _set_drained(user, form)
        if form.action == "priority":
            return await _set_priority(user, form)
        return await _control(user, form)
    except (Refused, Invalid) as refusal:
        return Outcome(None, [str(refusal)])


async def _control(user: HttpUser, form: Form) -> Outcome:
    kind, verb = _CONTROLS[form.action]
    only_failed = form.action == "requeue"
    select = {"ids": [form.target], "states": ["failed"] if only_failed else []}
    change = await user.ask(kind, token=form.token, select=select)
    count, notes = sum(change.changed.values()), _notes(change)
    if not count:
        return Outcome(None, notes or [f"job {form.target} has no failed task to requeue"])
    (job,) = await user.ask(requests.ListJobs, select={"ids": [form.target]})
    tasks = f"{plural(count, 'task')} of " if job.tasks else ""
    return Outcome(f"{verb} {tasks}job {form.target}", notes)


async def _set_priority(user: HttpUser, form: Form) -> Outcome:
    select, options = {"ids": [form.target]}, {"priority": form.priority}
    change = await user.ask(requests.Alter, token=form.token, select=select, options=options)
    done = f"Set the priority of job {form.target} to {form.priority}"
    return Outcome(done if change.changed else None, _notes(change))


async def _set_drained(user: HttpUser, form: Form) -> Outcome:
    host, is_on = form.target, form.action == "drain"
    _require_plain_name(host, [each.name for each in await user.ask(requests.Hosts)])
    change = await user.ask(
        requests.SetQueueState,
        token=form.token,
        kind="drained",
        is_on=is_on,
        patterns=[host],
        reason=form.reason,
    )
    user.context.services.dashboard.forget_summary()
    if not change.changed:
        return Outcome(None, [f"no operator has drained host {host}"])
    done = f"Drained host {host}, which starts no new tasks" if is_on else f"Undrained host {host}"
    return Outcome(done, _notes(change))


def _require_plain_name(host: str, known: list[str]) -> None:
    """The scheduler reads the name as a pattern, which must reach no host but this one."""
    if host not in known:
        raise NotFound(f'there is no host "{host}"')
    if [name for name in known if list_matches_host([host], name, {})] != [host]:
        raise Refused(
            f'the name "{host}" reads as a pattern that does not match just this host; '
            "use `rota drain`"
        )


def _notes(change: replies.Change) -> list[str]:
    return [*change.unaffected, *change.problems, *change.left_out, *change.notes]
