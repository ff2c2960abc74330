"""Gathers what a cancel, a requeue or a drain would affect, for the page that asks first."""

from contextlib import suppress

from aiohttp import web

from rota.api.http import page_actions
from rota.api.http.user_requests import HttpUser
from rota.model.errors import NotFound, Refused, Unreachable
from rota.model.views.dashboard import DashboardView
from rota.protocol import requests

ACTIONS = ("cancel", "requeue", "drain")

_SCRIPT_SHOWN = 1 << 16


async def view(user: HttpUser, action: str, target: str, page_key: str) -> dict[str, object]:
    """Refuses a user who could not carry the action out."""
    cluster = await user.ask(requests.Dashboard, parts=[])
    if cluster["is_down"]:  # With this status, an open page keeps what has been typed into it.
        raise Unreachable("the scheduler is down, so nothing can be changed now")
    if action == "drain":
        return {**cluster, **await _host_view(user, cluster, target)}
    job_view = await _job_view(user, action, target)
    script = await _stored_script(user, target, page_key) if action == "requeue" else None
    return {**cluster, **job_view, "script": script}


async def _host_view(user: HttpUser, cluster: DashboardView, name: str) -> dict[str, object]:
    if not await user.context.visibility.is_operator():
        problem = f"only an operator may drain a host, and {user.name} is not one"
        raise web.HTTPForbidden(text=problem)
    host = next((each for each in cluster["hosts"] if each["name"] == name), None)
    if host is None:
        raise NotFound(f'there is no host "{name:.200}"')
    return {"host": host, "actions": page_actions.for_host(host)}


async def _job_view(user: HttpUser, action: str, name: str) -> dict[str, object]:
    job = await user.ask(requests.Show, id=name)
    try:
        await user.context.visibility.require_owner(job.id, job.user)
    except Refused as refusal:
        raise web.HTTPForbidden(text=str(refusal)) from None
    counts = page_actions.task_counts(job)
    graph = await user.ask(requests.Dashboard, parts=["dependencies"], id=name)
    return {
        "job": job,
        "actions": page_actions.for_job(job),
        "affected": {state: counts.get(state, 0) for state in page_actions.JOB_ACTIONS[action]},
        "dependencies": graph["dependencies"],
    }


async def _stored_script(user: HttpUser, job: str, page_key: str) -> dict[str, object] | None:
    """A script may hold passwords, so the cookie alone is not enough to read its text."""
    with suppress(Refused):  # The job runs a command.
        content = (await user.ask(requests.Script, id=job)).payload
        if not user.login.is_page_key(page_key):
            return {"text": None, "is_cut": False}
        text = content[:_SCRIPT_SHOWN].decode(errors="replace")
        return {"text": text, "is_cut": len(content) > _SCRIPT_SHOWN}
    return None
