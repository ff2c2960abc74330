"""Serves the web page. None of its routes changes anything."""

import re
from collections.abc import Mapping

from aiohttp import web
from msgspec import to_builtins

from rota.api.http.responses import html_response
from rota.api.http.user_requests import user_of
from rota.model.errors import Invalid, Refused, Unreachable
from rota.model.units import parse_duration
from rota.protocol import requests
from rota.web import render

ASSETS = {"/page.css": "text/css", "/page.js": "text/javascript"}

_LOG_TAIL = 1 << 16
_PARTS = {
    "overview": ["tasks", "names", "use", "waits"],
    "jobs": ["jobs"],
    "hosts": ["timeline"],
    "shares": ["usage", "efficiency"],
}


class WebPages:
    def __init__(self, head: str) -> None:
        self._head = head

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{page:|jobs|hosts|shares}", self._page),
            web.get("/jobs/{id}", self._job),
            *(web.get(path, _asset) for path in ASSETS),
        ]

    async def _page(self, request: web.Request) -> web.Response:
        page, query = request.match_info["page"] or "overview", request.query
        view = await user_of(request).ask(
            requests.Dashboard,
            parts=_PARTS[page],
            period=parse_duration(query.get("period") or "1h"),
            text=query.get("q", ""),
            state=query.get("state") or None,
            host=query.get("host") or None,
            page=_page_numbers(request).get("page", 1),
        )
        return await self._respond(request, page, view)

    async def _job(self, request: web.Request) -> web.Response:
        ask, name = user_of(request).ask, request.match_info["id"]
        view = dict(await ask(requests.Dashboard, parts=[]))
        if view["is_down"]:
            view["problem"] = f"Job {name} cannot be shown now."
            return await self._respond(request, "missing", view)
        job = view["job"] = await ask(requests.Show, id=name)
        view["why"] = await ask(requests.Why, id=name)
        view["curve"] = await ask(requests.UsageCurve, id=name)
        if job.tasks is not None:
            state, page = request.query.get("state") or None, _page_numbers(request).get("page", 1)
            view |= await ask(
                requests.Dashboard, parts=["job_tasks"], id=name, state=state, page=page
            )
        else:
            streams = ["stdout", "stderr"] if job.stderr != job.stdout else ["stdout"]
            view["logs"] = {each: await _log_tail(request, name, each) for each in streams}
        return await self._respond(request, "job", view)

    async def _respond(
        self, request: web.Request, page: str, replies: Mapping[str, object]
    ) -> web.Response:
        view = to_builtins(replies) | {"cluster": self._head, "user": user_of(request).name}
        view |= {"query": dict(request.query), "page_numbers": _page_numbers(request)}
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
