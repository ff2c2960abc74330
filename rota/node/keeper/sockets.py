"""The keeper's two sockets, in a folder that cleaners of /tmp may take for rubbish."""

import asyncio
import fcntl
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rota.model.errors import Refused
from rota.node.spool import Spool

Attendant = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Doors:
    def __init__(self, spool: Spool, for_host: Attendant, for_enquiries: Attendant) -> None:
        self._spool = spool
        self._for_host, self._for_enquiries = for_host, for_enquiries
        self._servers: list[asyncio.Server] = []
        self._folder = -1

    async def open(self) -> None:
        spool = self._spool
        self._folder = os.open(spool.runtime, os.O_RDONLY | os.O_DIRECTORY)
        with suppress(OSError):  # systemd-tmpfiles leaves a locked folder alone
            fcntl.flock(self._folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        for attend, path in (
            (self._for_enquiries, spool.enquiry_socket),
            (self._for_host, spool.keeper_socket),
        ):
            self._servers.append(await asyncio.start_unix_server(attend, path))

    def close(self) -> None:
        """Connections that have been made go on."""
        while self._servers:
            self._servers.pop().close()
        if self._folder >= 0:
            os.close(self._folder)
        self._folder = -1

    async def reopen_if_gone(self) -> bool:
        """Says whether it did. A spool that has been removed is not made again."""
        with suppress(OSError, Refused):
            if not (self._spool.keeper_socket.exists() and self._spool.enquiry_socket.exists()):
                self.close()
                self._spool.prepare()
                await self.open()
                return True
        return False
