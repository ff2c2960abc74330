"""`/metrics`: rota's own, and those of the head's Ray node, without Ray's token."""

import asyncio
import re
from contextlib import suppress

import ray
from aiohttp import ClientError, ClientSession, ClientTimeout, web
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from yarl import URL

from rota.api.queries.metrics import PREFIX, Metrics
from rota.capacity.nodes import this_node

_AGENT_TIMEOUT = ClientTimeout(5)  # Prometheus gives a scrape 10 s
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WITHOUT_SHARES = b"# The shares name users and projects, so they need a token: `rota token`.\n"
# A Ray that has outlived an earlier version of rota still has that one's counters.
_OF_ROTA = re.compile(rf"(?m)^(?:# \w+ )?{PREFIX}.*\n".encode())


async def export(metrics: Metrics, *, with_shares: bool) -> web.Response:
    own, of_ray = await asyncio.gather(metrics.text(with_shares=with_shares), _ray_metrics())
    body = own + (b"" if with_shares else _WITHOUT_SHARES) + of_ray
    return web.Response(body=body, headers={"Content-Type": _CONTENT_TYPE})


async def _ray_metrics() -> bytes:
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
            ClientSession(raise_for_status=True, timeout=_AGENT_TIMEOUT) as session,
            session.get(url, headers=get_auth_headers_if_auth_enabled({})) as response,
        ):
            return _OF_ROTA.sub(b"", await response.read())
    return f"# Ray's metrics agent does not answer at {url}.\n".encode()
