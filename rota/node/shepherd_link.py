"""The keeper's end of the connection to one shepherd."""

import asyncio
import socket

from rota.model.orders import Start
from rota.node import notes
from rota.node.cgroups import Group


class ShepherdLink:
    def __init__(self, name: str, connection: socket.socket, pid: int = 0) -> None:
        self.name = name
        self.pid = pid
        self.connection = connection
        self.order: Start | None = None
        self.group: Group | None = None
        self.cores: list[int] = []
        self.is_suspended = False
        self.is_adopted = False
        self.was_steered = False
        self.received = bytearray()
        self.last_setting: bytes | None = None
        self._unsent = bytearray()
        connection.setblocking(False)

    def send(self, message: object) -> None:
        if self.connection.fileno() < 0:
            return  # the shepherd has died, and its task is being killed
        was_clear = not self._unsent
        self._unsent += notes.pack(message)
        if was_clear:
            self._write()
            if self._unsent:
                asyncio.get_running_loop().add_writer(self.connection, self._write_rest)

    def _write(self) -> None:
        try:
            del self._unsent[: self.connection.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # the reader finds that the shepherd has gone

    def _write_rest(self) -> None:
        self._write()
        if not self._unsent:
            asyncio.get_running_loop().remove_writer(self.connection)

    def close(self) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self.connection)
        loop.remove_writer(self.connection)
        self.connection.close()
