"""The routes of the web page. None of them changes anything."""

import asyncio
from typing import Any

from aiohttp import web
from msgspec import to_builtins

from rota.actors.desk import Desk
from rota.actors.web.visits import visit_of
from rota.config import requests
from rota.model.errors import NotFound, Refused, Unreachable
from rota.model.units import parse_duration
from rota.pages import render

_LOG_TAIL = 1 << 16
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PARTS = {
    "overview": ["tasks", "names", "use", "waits"],
    "jobs": ["tasks", "jobs"],
    "hosts": ["tasks", "timeline"],
    "shares": ["tasks", "efficiency"],
}


class Site:
    def __init__(self, desk: Desk, head: str) -> None:
        self._desk, self._head = desk, head

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{page:|jobs|hosts|shares}", self._page),
            web.get("/jobs/{id}", self._job),
            web.get(r"/{name:page\.(css|js)}", self._asset),
        ]

    async def _page(self, request: web.Request) -> web.Response:
        page, query = request.match_info["page"] or "overview", request.query
        given = {
            "period": query.get("period") or "1h",
            "text": query.get("q", ""),
            "state": query.get("state"),
        }
        asked = given | {
            "period": parse_duration(given["period"] or ""),
            "state": given["state"] or None,
        }
        view = await self._ask(request, op="panorama", parts=_PARTS[page], **asked)
        return await self._respond(request, page, view | {"given": given})

    async def _job(self, request: web.Request) -> web.Response:
        name = request.match_info["id"]
        view = await self._ask(request, op="panorama", parts=["tasks"])
        if view["is_down"]:
            return await self._respond(
                request, "missing", view | {"problem": f"Job {name} cannot be shown now."}
            )
        try:
            job = await self._ask(request, op="show", id=name)
        except NotFound as error:
            return await self._respond(request, "missing", view | {"problem": f"{error}."}, 404)
        view |= {"job": job, "why": await self._ask(request, op="why", id=name)}
        view["curve"] = await self._ask(request, op="curve", id=name)
        if "tasks" in job:
            view["rows"] = (await self._ask(request, op="task_rows", id=name, most=100))["rows"]
        else:
            streams = {"Log": "stdout"} | (
                {"Errors": "stderr"} if job["stderr"] != job["stdout"] else {}
            )
            view["logs"] = {
                title: await self._log(request, name, each) for title, each in streams.items()
            }
        return await self._respond(request, "job", view)

    async def _log(self, request: web.Request, job: str, stream: str) -> dict[str, Any]:
        fields = {
            "op": "output",
            "id": job,
            "stream": stream,
            "since": 0.0,
            "position": -_LOG_TAIL,
        }
        asked = requests.OutputRequest.model_validate(fields)
        try:
            found, content = await self._desk.output(asked, visit_of(request).discretion)
        except (Refused, Unreachable) as error:
            return {"problem": str(error)}
        return found | {
            "text": content.decode(errors="replace"),
            "is_cut": len(content) >= _LOG_TAIL,
        }

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        kind = "text/css" if name.endswith("css") else "text/javascript"
        return web.Response(text=render.asset(name), content_type=kind)

    async def _ask(self, request: web.Request, **fields: Any) -> Any:
        visit, asked = visit_of(request), requests.read_request(fields)
        return to_builtins(await self._desk.answer(asked, b"", visit.caller, visit.discretion))  # type: ignore[arg-type]

    async def _respond(
        self, request: web.Request, page: str, view: dict[str, Any], status: int = 200
    ) -> web.Response:
        view |= {"cluster": self._head, "user": visit_of(request).caller.user}
        text = await asyncio.to_thread(render.page, page, view)
        return web.Response(
            body=text.encode(errors="replace"),
            status=status,
            content_type="text/html",
            charset="utf-8",
            headers=_HEADERS,
        )
