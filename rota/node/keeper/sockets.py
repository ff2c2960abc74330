"""Listens on the keeper's two sockets, and recreates them if a cleaner of /tmp removes them."""

import asyncio
import fcntl
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rota.model.errors import Refused
from rota.node.spool import Spool

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class KeeperSockets:
    def __init__(self, spool: Spool, for_host: Handler, for_queries: Handler) -> None:
        self._spool = spool
        self._for_host, self._for_queries = for_host, for_queries
        self._servers: list[asyncio.Server] = []
        self._folder = -1

    async def open(self) -> None:
        spool, listen = self._spool, asyncio.start_unix_server
        self._folder = os.open(spool.runtime, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(OSError):  # systemd-tmpfiles leaves a locked folder alone.
            fcntl.flock(self._folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._servers.append(await listen(self._for_queries, spool.query_socket))
        self._servers.append(await listen(self._for_host, spool.keeper_socket))

    def close(self) -> None:
        """Stops listening. Existing connections stay open."""
        while self._servers:
            self._servers.pop().close()
        if self._folder >= 0:
            os.close(self._folder)
        self._folder = -1

    async def reopen_if_gone(self) -> bool:
        """Says whether it reopened them. A spool that has been removed is not made again."""
        with suppress(OSError, Refused):
            if not (self._spool.keeper_socket.exists() and self._spool.query_socket.exists()):
                self.close()
                self._spool.prepare()
                await self.open()
                return True
        return False
