"""The web server's connections that no known user answers for.

Anybody who reaches the port can open one and stall. The oldest make way for new ones, so they can
neither lock others out nor use up the gateway's descriptors.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from rota.model import size_limits


class Lobby:
    def __init__(self) -> None:
        self._waiting: dict[web.RequestHandler, None] = {}  # oldest first; some may have left

    def enter(self, connection: web.RequestHandler) -> web.RequestHandler:
        self._waiting[connection] = None
        if len(self._waiting) > size_limits.STRANGERS.most:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            if oldest.transport is not None:
                oldest.transport.abort()
        return connection

    @contextmanager
    def left_by(self, connection: web.RequestHandler) -> Iterator[None]:
        """While it serves a request with a token."""
        self._waiting.pop(connection, None)
        try:
            yield
        finally:
            self.enter(connection)
