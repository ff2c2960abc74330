"""Serves `/metrics`: rota's own, and those of the head's Ray node. It needs no token of Ray's."""

import asyncio

from aiohttp import web

from rota.api.queries.metrics import Metrics
from rota.capacity.ray_metrics import ray_metrics

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WITHOUT_SHARES = b"# The shares name users and projects, so they need a token: `rota token`.\n"


async def export(metrics: Metrics, *, with_shares: bool) -> web.Response:
    own, of_ray = await asyncio.gather(metrics.text(with_shares=with_shares), ray_metrics())
    body = own + (b"" if with_shares else _WITHOUT_SHARES) + of_ray
    return web.Response(body=body, headers={"Content-Type": _CONTENT_TYPE})
