"""Serves the web page. Only its forms, which are sent with POST, change anything."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from aiohttp import web
from msgspec import to_builtins

from rota.api.http import page_actions, page_confirmations
from rota.api.http.page_outcomes import RecentOutcomes
from rota.api.http.responses import html_response
from rota.api.http.user_requests import user_of
from rota.model.errors import Invalid, Refused, Unreachable
from rota.model.units import parse_duration
from rota.protocol import requests
from rota.web import render

ASSETS = {"/page.css": "text/css", "/login.js": "text/javascript", "/page.js": "text/javascript"}

_LOG_TAIL = 1 << 16
_OUTCOME_KEY_LENGTH = 16
_PARTS = {
    "overview": ["tasks", "names", "use", "waits", "team_gpus"],
    "jobs": ["jobs"],
    "hosts": ["timeline"],
    "shares": ["usage", "efficiency"],
}


class WebPages:
    def __init__(self, head: str) -> None:
        self._head = head
        self._outcomes = RecentOutcomes()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{page:|jobs|hosts|shares}", self._page),
            web.get("/jobs/{id}", self._job),
            web.get("/confirm/{action}", self._confirm),
            web.post("/actions/{action}", self._act),
            *(web.get(path, _asset) for path in ASSETS),
        ]

    async def _page(self, request: web.Request) -> web.Response:
        page, query = request.match_info["page"] or "overview", request.query
        user = user_of(request)
        view = await user.ask(
            requests.Dashboard,
            parts=_PARTS[page],
            period=parse_duration(query.get("period") or "1h"),
            text=query.get("q", ""),
            state=query.get("state") or None,
            host=query.get("host") or None,
            page=_page_numbers(request).get("page", 1),
        )
        host_actions = {}
        if page == "hosts" and not view["is_down"] and await user.context.visibility.is_operator():
            host_actions = {host["name"]: page_actions.for_host(host) for host in view["hosts"]}
        return await self._respond(request, page, {**view, "host_actions": host_actions})

    async def _job(self, request: web.Request) -> web.Response:
        user = user_of(request)
        ask, name = user.ask, request.match_info["id"]
        view = dict(await ask(requests.Dashboard, parts=[]))
        if view["is_down"]:
            view["problem"] = f"Job {name} cannot be shown now."
            return await self._respond(request, "missing", view)
        job = view["job"] = await ask(requests.Show, id=name)
        view["why"] = await ask(requests.Why, id=name)
        view["curve"] = await ask(requests.UsageCurve, id=name)
        view |= await ask(requests.Dashboard, parts=["dependencies"], id=name)
        may_change = await user.context.visibility.may_see(job.user)
        view["actions"] = page_actions.for_job(job) if may_change else []
        if job.tasks is not None:
            state, page = request.query.get("state") or None, _page_numbers(request).get("page", 1)
            view |= await ask(
                requests.Dashboard, parts=["job_tasks"], id=name, state=state, page=page
            )
        else:
            streams = ["stdout", "stderr"] if job.stderr != job.stdout else ["stdout"]
            view["logs"] = {each: await _log_tail(request, name, each) for each in streams}
        return await self._respond(request, "job", view)

    async def _confirm(self, request: web.Request) -> web.Response:
        action, target = request.match_info["action"], request.query.get("target", "")
        if action not in page_confirmations.ACTIONS:
            raise web.HTTPNotFound()
        page_key = request.headers.get("Rota-Page-Key", "")
        view = await page_confirmations.view(user_of(request), action, target, page_key)
        return await self._respond(request, f"confirm_{action}", view)

    async def _act(self, request: web.Request) -> web.Response:
        """Carries a form out, and sends the browser on to a page that tells of the outcome."""
        if request.match_info["action"] not in (
            *page_actions.JOB_ACTIONS,
            *page_actions.HOST_ACTIONS,
        ):
            raise web.HTTPNotFound()
        user, form = user_of(request), await page_actions.read_form(request)
        try:
            outcome = await page_actions.perform(user, form)
        except Unreachable as error:
            raise Unreachable(
                f"{error}, so it is unknown whether the change was made; "
                "reloading this page tries again, and will not make it twice"
            ) from None
        key = form.token[:_OUTCOME_KEY_LENGTH]
        self._outcomes.add(user.name, key, outcome)
        is_host = form.action in page_actions.HOST_ACTIONS
        path = "/hosts" if is_host else f"/jobs/{quote(form.target, safe='')}"
        return web.Response(status=303, headers={"Location": f"{path}?outcome={key}"})

    async def _respond(
        self, request: web.Request, page: str, replies: Mapping[str, object]
    ) -> web.Response:
        user, query = user_of(request), dict(request.query)
        outcome = self._outcomes.find(user.name, query.pop("outcome", ""))  # Links leave it out.
        view = to_builtins(replies) | {"cluster": self._head, "user": user.name}
        view |= {"query": query, "page_numbers": _page_numbers(request), "outcome": outcome}
        view |= {"login_id": user.login.id}
        return await html_response(page, view)


async def _asset(request: web.Request) -> web.Response:
    return web.Response(text=render.asset(request.path[1:]), content_type=ASSETS[request.path])


async def _log_tail(request: web.Request, job: str, stream: str) -> dict[str, object]:
    try:
        reply = await user_of(request).read_log(job, stream, -_LOG_TAIL)
    except (Refused, Unreachable) as error:
        return {"problem": str(error)}
    if reply.result.problem is not None:
        return {"problem": reply.result.problem}
    content = reply.payload
    is_cut = reply.result.position != len(content)
    if is_cut:  # It begins in the middle of a line.
        content = content.partition(b"\n")[2] or content
    return {"text": content.decode(errors="replace"), "is_cut": is_cut}


def _page_numbers(request: web.Request) -> dict[str, int]:
    """Each list has a parameter of its own for its page, such as `page` or `hosts_page`."""
    numbers = {name: text for name, text in request.query.items() if name.endswith("page")}
    for text in numbers.values():
        if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
            raise Invalid(f'"{text:.40}" is not the number of a page; they count from 1')
    return {name: int(text) for name, text in numbers.items()}
