"""The keeper's end of the connection to one shepherd."""

import asyncio
import signal
import socket

from rota.model.messages.host_orders import Start, Stop
from rota.model.messages.host_reports import MIGRATED, STOPPED
from rota.node import processes
from rota.node.confine.cgroups import Group
from rota.node.processes import Process, ProcessIdentity
from rota.node.shepherd import protocol


class ShepherdLink:
    def __init__(self, name: str, connection: socket.socket, pid: int = 0) -> None:
        self.name = name
        self.pid = pid
        self.connection = connection
        self.order: Start | None = None
        self.group: Group | None = None
        self.cores: list[int] = []
        self.is_suspended = False
        self.is_spent = False  # it takes no further task
        self.was_steered = False
        self.was_told = False  # something, since it was last seen to be well
        self.stopped_as: str | None = None  # the reason, once its task is to be stopped
        self.received = bytearray()
        self.last_setting: bytes | None = None
        self._unsent = bytearray()
        connection.setblocking(False)

    @property
    def is_closed(self) -> bool:
        return self.connection.fileno() < 0

    @property
    def process(self) -> Process | None:
        """None if it has gone, though another may have its pid by now."""
        process = processes.find(self.pid)
        is_ours = self.name.encode() in processes.read(f"/proc/{self.pid}/cmdline")
        return process if is_ours else None

    def thaw(self) -> None:
        """Nothing in rota stops a shepherd, and one that is stopped keeps no limit."""
        is_stopped = (found := processes.find(self.pid)) is not None and found.state == b"T"
        if is_stopped and (process := self.process) is not None:
            process.signal(signal.SIGCONT)

    def kill(self) -> set[ProcessIdentity]:
        """After this it starts nothing. Gives it and its descendants, if it was still there."""
        self.close()
        if (process := self.process) is None:
            return set()
        family = [process, *processes.family_of(process.pid)]
        process.signal(signal.SIGKILL)
        return {each.identity for each in family}

    def stop(self, order: Stop) -> None:
        self.stopped_as = MIGRATED if order.migrate else STOPPED
        self.send(("migrate" if order.migrate else "stop", order.why))
        if order.abort:
            self.send(("abort", order.why))

    def send(self, message: object) -> None:
        if self.is_closed:
            return  # the shepherd has died, and its task is being killed
        self.was_told = True
        was_clear = not self._unsent
        self._unsent += protocol.pack(message)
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
        if self.is_closed:
            return
        loop = asyncio.get_running_loop()
        loop.remove_reader(self.connection)
        loop.remove_writer(self.connection)
        self.connection.close()
