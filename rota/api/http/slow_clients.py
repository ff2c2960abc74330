"""Reads and writes HTTP bodies, and gives up on a client that is too slow to send or take them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from aiohttp import web

from rota.model.units import Seconds, format_size

PATIENCE: Seconds = 15.0  # for the first bytes; each further byte earns more time
_LEAST_RATE = 4096  # bytes per second
_LONGEST_PAUSE: Seconds = 60.0
_CHUNK = 64 << 10


class _Deadline:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._at = self._loop.time() + PATIENCE

    def after(self, size: int) -> asyncio.Timeout:
        """Returns the time limit of the next step, once `size` more bytes have passed."""
        self._at = min(self._at + size / _LEAST_RATE, self._loop.time() + _LONGEST_PAUSE)
        return asyncio.timeout_at(self._at)


async def chunks_of(request: web.Request) -> AsyncIterator[bytes]:
    deadline, chunk = _Deadline(), b""
    while not request.content.at_eof():
        try:
            async with deadline.after(len(chunk)):
                chunk = await request.content.readany()
        except TimeoutError:
            rate = f"{format_size(_LEAST_RATE)} a second"
            text = f"the request's body has stopped, or arrives at less than {rate}"
            raise web.HTTPRequestTimeout(text=text) from None
        yield chunk


async def send(request: web.Request, response: web.StreamResponse, parts: Iterable[bytes]) -> None:
    deadline = _Deadline()
    with suppress(ConnectionError):
        try:
            await response.prepare(request)
            for part in parts:
                for start in range(0, len(part), _CHUNK):
                    async with deadline.after(_CHUNK):
                        await response.write(part[start : start + _CHUNK])
            await response.write_eof()
        except TimeoutError:
            if request.transport is not None:
                request.transport.abort()
