"""Builds HTML responses, and turns errors into a page for browsers or into text for programs."""

import asyncio
import logging
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any

from aiohttp import web

from rota.api.user_limits import TooManyRequests
from rota.model.errors import Invalid, NotFound, Refused, RotaError, Unreachable
from rota.web import render

_STATUSES = {NotFound: 404, Invalid: 400, Refused: 400, TooManyRequests: 429, Unreachable: 503}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'",
    # With "no-referrer", a browser would send the page's own forms with the origin "null".
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ROUTER_ERRORS = {
    404: "there is no page at this address",
    405: "this address does not take such a request; only the page's buttons make changes",
}

log = logging.getLogger(__name__)


async def html_response(page: str, view: dict[str, Any], status: int = 200) -> web.Response:
    text = await asyncio.to_thread(render.page, page, view)
    return web.Response(
        body=text.encode(errors="replace"),
        status=status,
        content_type="text/html",
        charset="utf-8",
        headers=_HEADERS,
    )


async def with_text_errors(response: Awaitable[web.StreamResponse]) -> web.StreamResponse:
    try:
        return await response
    except RotaError as error:
        return web.Response(status=_STATUSES.get(type(error), 500), text=str(error))


async def with_error_pages(response: Awaitable[web.StreamResponse]) -> web.StreamResponse:
    try:
        return await response
    except RotaError as error:
        return await _error_page(_STATUSES.get(type(error), 500), str(error))
    except web.HTTPError as error:
        page = await _error_page(error.status, _ROUTER_ERRORS.get(error.status, error.text or ""))
        for name in ("WWW-Authenticate", "Allow"):
            if name in error.headers:
                page.headers[name] = error.headers[name]
        return page
    except Exception:
        log.exception("a page failed")
        return await _error_page(500, "the page failed; the log of the head's gateway says why")


async def _error_page(status: int, problem: str) -> web.Response:
    view = {"title": HTTPStatus(status).phrase.capitalize(), "problem": problem}
    return await html_response("error", view, status)
