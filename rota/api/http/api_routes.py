"""Serves the table of requests under `/api/v1`, as `rota.protocol.http_api` describes."""

import asyncio
import logging
import re
from collections.abc import Awaitable
from dataclasses import replace
from functools import cache
from hashlib import sha256
from typing import Any

from aiohttp import web

from rota import __version__
from rota.api import dispatch
from rota.api.connection import decode_message, encode_message, parse
from rota.api.context import Context
from rota.api.http import slow_clients
from rota.api.http.user_requests import user_of
from rota.api.user_limits import TooManyRequests
from rota.model import size_limits
from rota.model.errors import Busy, Invalid, NotFound, Refused, RotaError, Unreachable
from rota.protocol import framing, http_api, requests
from rota.protocol.replies import WithPayload

STATUSES: dict[type[RotaError], int] = {
    Invalid: 400,
    Refused: 403,
    NotFound: 404,
    framing.NoListener: 404,
    Busy: 409,
    TooManyRequests: 429,
    Unreachable: 503,
}

_HEADERS = {
    http_api.PROTOCOL: str(framing.VERSION),
    http_api.VERSION: __version__,
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_PATH = re.compile(r"/api/v[0-9]+(/|$)")

log = logging.getLogger(__name__)


def routes() -> list[web.RouteDef]:
    return [
        web.get(f"{http_api.PREFIX}/openapi.json", _describe),
        web.post(http_api.PREFIX + "/{op}", _serve),
    ]


def is_api_path(path: str) -> bool:
    return _PATH.match(path) is not None


async def with_json_errors(response: Awaitable[web.StreamResponse]) -> web.StreamResponse:
    try:
        return await response
    except RotaError as error:
        known = (STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
        return _error_response(next(known, 500), error)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        how = f"POST a request to {http_api.PREFIX}/OP; {http_api.PREFIX}/openapi.json lists them"
        return _error_response(error.status, Invalid(f"this cluster serves no such thing; {how}"))
    except web.HTTPError as error:
        if error.status in (401, 403):
            return _error_response(error.status, Refused(error.text))
        answer = _error_response(error.status, Invalid(error.text))
        answer.force_close()  # The rest of its body may still be on its way.
        return answer
    except Exception as error:
        log.exception("a request over HTTP failed")
        return _error_response(500, RotaError(f"the gateway failed with {error!r}; see its log"))


def _error_response(status: int, error: RotaError) -> web.Response:
    advice = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, {})
    return web.json_response(framing.encode_error(error), status=status, headers=_HEADERS | advice)


async def _describe(request: web.Request) -> web.Response:
    document = await asyncio.to_thread(_openapi_document)
    return web.Response(body=document, content_type="application/json", headers=_HEADERS)


@cache
def _openapi_document() -> bytes:
    from rota.api.http import openapi

    return framing.encode(openapi.document())


async def _serve(request: web.Request) -> web.StreamResponse:
    context, op = user_of(request).context, request.match_info["op"]
    if op not in requests.REQUESTS:
        raise web.HTTPNotFound
    message_size, payload_size = _sizes(request, requests.REQUESTS[op])
    limits, user = context.services.rate_limits, context.caller.user
    with limits.reserve_bytes(user, message_size + payload_size):
        body = bytearray()
        async for chunk in slow_clients.chunks_of(request):
            body += chunk
        message, payload = bytes(body[:message_size]), bytes(memoryview(body)[message_size:])
        del body

        def read(message: bytes) -> requests.Request[Any]:
            return requests.read_request(decode_message(message or b"{}") | {"op": op})

        checked = await parse(read, message, message_size, limits.concurrency_limit(user))
        reply = await dispatch.serve(
            _for_caller(checked, context), replace(context, payload=payload)
        )
    if isinstance(reply, WithPayload):
        return await _respond(request, reply.result, reply.payload)
    return await _respond(request, reply, b"")


def _sizes(request: web.Request, kind: type[requests.Request[Any]]) -> tuple[int, int]:
    """Returns the sizes of the message and the payload, before any of the body is read."""
    if request.content_length is None and request.body_exists:
        raise web.HTTPLengthRequired(text="the request needs a Content-Length")
    if "Content-Encoding" in request.headers:  # It could unpack to any size.
        raise web.HTTPUnsupportedMediaType(text="the request's body must not be compressed")
    total, given = request.content_length or 0, request.headers.get(http_api.PAYLOAD_SIZE, "0")
    if not re.fullmatch(r"[0-9]{1,18}", given) or int(given) > total:
        raise Invalid(f"{http_api.PAYLOAD_SIZE}: expected a number up to the size of the body")
    if int(given) and not kind.takes_payload:
        raise Invalid(f"{http_api.PAYLOAD_SIZE}: the request {kind.op} takes no payload")
    try:
        framing.check_sizes(total - int(given), int(given))
    except Invalid as error:
        most = size_limits.REQUEST.maximum
        raise web.HTTPRequestEntityTooLarge(most, total, text=str(error)) from None
    return total - int(given), int(given)


def _for_caller(request: requests.Request[Any], context: Context) -> requests.Request[Any]:
    """Programs may choose tokens such as "1", which must not get another request's answer."""
    if (token := getattr(request, "token", None)) is None:
        return request
    own = sha256(framing.encode([context.caller.user, request.op, token])).hexdigest()[:32]
    return request.model_copy(update={"token": own})


async def _respond(request: web.Request, result: object, payload: bytes) -> web.StreamResponse:
    message = encode_message({"result": result})
    response = web.StreamResponse(headers=_HEADERS | {http_api.PAYLOAD_SIZE: str(len(payload))})
    response.content_type = "application/octet-stream" if payload else "application/json"
    response.content_length = len(message) + len(payload)
    await slow_clients.send(request, response, [message, payload])
    return response
