"""Fetches the Prometheus metrics of this Ray node from its agent, with Ray's private token."""

import asyncio
from contextlib import suppress

import ray
from aiohttp import ClientError, ClientSession, ClientTimeout
from yarl import URL

from rota.capacity.private_ray_api import token_headers
from rota.capacity.ray_nodes import this_node

_AGENT_TIMEOUT = ClientTimeout(5)  # Prometheus gives a scrape 10 seconds.


async def ray_metrics() -> bytes:
    nodes = await asyncio.to_thread(ray.nodes)
    (node,) = (each for each in nodes if each["NodeID"] == this_node())
    host, port = node["NodeManagerAddress"], node["MetricsExportPort"]
    if port < 0:
        return b"# This Ray collects no metrics. A local cluster needs `rota start --dashboard`.\n"
    url = URL.build(scheme="http", host=host, port=port, path="/metrics")
    with suppress(ClientError, TimeoutError):
        async with (
            ClientSession(raise_for_status=True, timeout=_AGENT_TIMEOUT) as session,
            session.get(url, headers=token_headers()) as response,
        ):
            return await response.read()
    return f"# Ray's metrics agent does not answer at {url}.\n".encode()
