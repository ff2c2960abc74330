"""Limits the HTTP connections that are not serving a known user, and the work that they cause.

Anybody who reaches the port can open one and stall. The oldest are closed to make way for new
ones, so they can neither lock others out nor use up the gateway's file descriptors.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from rota.api.http.slow_clients import PATIENCE
from rota.model import size_limits
from rota.model.units import Seconds

_KEPT_ALIVE: Seconds = 120.0  # A user's connection may still be sending the end of a reply.
_REFUSAL_INTERVAL: Seconds = 0.01
_REFUSED_AT_ONCE = 500
_LONGEST_DELAY: Seconds = 0.5
_TOO_SLOW = (
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: text/plain\r\n\r\n"
    b"no request with a valid token has arrived within %ds\n" % PATIENCE
)


class AnonymousConnections:
    def __init__(self) -> None:
        # The oldest comes first, and some may be closed.
        self._waiting: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        self._paid_until: Seconds = 0.0  # Each refusal moves this on.

    def add(self, connection: web.RequestHandler) -> web.RequestHandler:
        self._wait_for_request(connection, PATIENCE, _TOO_SLOW)
        return connection

    @contextmanager
    def exempt(self, connection: web.RequestHandler) -> Iterator[None]:
        """Does not count the connection while it serves a request that has been admitted."""
        if (timer := self._waiting.pop(connection, None)) is not None:
            timer.cancel()
        try:
            yield
        finally:
            self._wait_for_request(connection, _KEPT_ALIVE, b"")

    async def delay_refusal(self) -> None:
        """Slows a flood of bad tokens down, since it would take CPU time from the head's jobs."""
        now, burst = asyncio.get_running_loop().time(), _REFUSED_AT_ONCE * _REFUSAL_INTERVAL
        due = max(self._paid_until, now) + _REFUSAL_INTERVAL
        self._paid_until = min(due, now + burst + _LONGEST_DELAY)
        await asyncio.sleep(self._paid_until - now - burst)

    def _wait_for_request(
        self, connection: web.RequestHandler, timeout: Seconds, refusal: bytes
    ) -> None:
        loop = asyncio.get_running_loop()
        self._waiting[connection] = loop.call_later(timeout, self._close, connection, refusal)
        if len(self._waiting) > size_limits.ANONYMOUS_CONNECTIONS.maximum:
            self._close(next(iter(self._waiting)), b"")

    def _close(self, connection: web.RequestHandler, refusal: bytes) -> None:
        self._waiting.pop(connection).cancel()
        if (transport := connection.transport) is not None:
            transport.write(refusal)
            transport.abort()
