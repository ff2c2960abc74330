"""`/metrics`: those of the head's Ray node, rota's among them, without Ray's token."""

import asyncio
from contextlib import suppress

import ray
from aiohttp import ClientError, ClientSession, ClientTimeout, web
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from yarl import URL

from rota.capacity.nodes import this_node
from rota.model.errors import Unreachable


async def export(request: web.Request) -> web.Response:
    nodes = await asyncio.to_thread(ray.nodes)
    (node,) = (each for each in nodes if each["NodeID"] == this_node())
    url = URL.build(
        scheme="http",
        host=node["NodeManagerAddress"],
        port=node["MetricsExportPort"],
        path="/metrics",
    )
    with suppress(ClientError, TimeoutError):
        async with (
            ClientSession(raise_for_status=True, timeout=ClientTimeout(10)) as session,
            session.get(url, headers=get_auth_headers_if_auth_enabled({})) as response,
        ):
            kind = {"Content-Type": response.headers["Content-Type"]}
            return web.Response(body=await response.read(), headers=kind)
    raise Unreachable(f"Ray's metrics agent does not answer at {url}")
