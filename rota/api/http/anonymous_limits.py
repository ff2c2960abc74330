"""Limits the number of HTTP connections that are not serving a known user.

Anybody who reaches the port can open one and stall. The oldest are closed to make way for new
ones, so they can neither lock others out nor use up the gateway's file descriptors.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from rota.model import size_limits


class AnonymousConnections:
    def __init__(self) -> None:
        self._waiting: dict[web.RequestHandler, None] = {}  # oldest first; some may be closed

    def add(self, connection: web.RequestHandler) -> web.RequestHandler:
        self._waiting[connection] = None
        if len(self._waiting) > size_limits.ANONYMOUS_CONNECTIONS.maximum:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            if oldest.transport is not None:
                oldest.transport.abort()
        return connection

    @contextmanager
    def exempt(self, connection: web.RequestHandler) -> Iterator[None]:
        """Does not count the connection while it serves a request with a valid token."""
        self._waiting.pop(connection, None)
        try:
            yield
        finally:
            self.add(connection)
