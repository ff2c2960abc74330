"""Holds the keeper's connection to one shepherd, and what the keeper knows about it."""

import asyncio
import signal
from socket import socket

from msgspec.structs import replace

from rota.model.messages.host_orders import Start, Stop
from rota.model.messages.host_reports import MIGRATED, STOPPED
from rota.model.units import Seconds
from rota.node import processes
from rota.node.confine.cgroups import Cgroup
from rota.node.processes import Process, ProcessIdentity
from rota.node.shepherd import protocol
from rota.node.tasks.limit_alarms import time_alarms

_HELLO_TIMEOUT = 5.0


class ShepherdConnection:
    def __init__(self, name: str, connection: socket, pid: int = 0) -> None:
        self.name = name
        self.pid = pid
        self.socket = connection
        self.order: Start | None = None
        self.group: Cgroup | None = None
        self.cores: list[int] = []
        self.is_suspended = False
        self.must_retire = False  # If set, it gets no further task.
        self.needs_check = False  # It was sent a message since the watchdog last found it well.
        self.stopped_as: str | None = None  # the reason code, once its task has been told to stop
        self.received = bytearray()
        self.last_settings: bytes | None = None
        self._unsent = bytearray()
        connection.setblocking(False)

    @property
    def is_closed(self) -> bool:
        return self.socket.fileno() < 0

    @property
    def process(self) -> Process | None:
        """Returns None if the shepherd has gone, even if another process now has its pid."""
        process = processes.find(self.pid)
        is_ours = self.name.encode() in processes.read(f"/proc/{self.pid}/cmdline")
        return process if is_ours else None

    async def reconnect(self, path: str) -> bool:
        """Connects to a shepherd of an earlier keeper, and says whether it is alive."""
        self.resume_if_stopped()
        try:
            self.socket.connect(path)
            async with asyncio.timeout(_HELLO_TIMEOUT):
                self.received += await asyncio.get_running_loop().sock_recv(self.socket, 1)
        except TimeoutError:
            return True  # Its file system hangs, or a debugger has stopped it.
        except OSError:
            return False
        return bool(self.received)

    def resume_if_stopped(self) -> None:
        """rota never stops a shepherd, and one that is stopped enforces no limit."""
        is_stopped = (found := processes.find(self.pid)) is not None and found.state == b"T"
        if is_stopped and (process := self.process) is not None:
            process.signal(signal.SIGCONT)

    def kill(self) -> set[ProcessIdentity]:
        """Kills the shepherd. Returns it and its descendants, if it was still running."""
        self.close()
        if (process := self.process) is None:
            return set()
        tree = [process, *processes.descendants(process.pid)]
        process.signal(signal.SIGKILL)
        return {each.identity for each in tree}

    def stop(self, order: Stop) -> None:
        self.stopped_as = MIGRATED if order.migrate else STOPPED
        if order.migrate or order.grace is None:
            self.send(("migrate" if order.migrate else "stop", order.why))
        if order.grace is not None and self.order is not None:
            self.send(("preempt", (order.why, order.grace, _own_warning(self.order))))
        if order.abort:
            self.send(("abort", order.why))

    def set_time_limit(self, limit: Seconds | None) -> None:
        if (order := self.order) is not None:
            defaulted = tuple(each for each in order.limits.defaulted if each != "time")
            limits = replace(order.limits, defaulted=defaulted)
            self.send(("alarms", time_alarms(replace(order, time_limit=limit, limits=limits))))

    def send(self, message: object) -> None:
        if self.is_closed:
            return  # The shepherd has died, and its task is being killed.
        self.needs_check = True
        was_empty = not self._unsent
        self._unsent += protocol.pack(message)
        if was_empty:
            self._write()
            if self._unsent:
                asyncio.get_running_loop().add_writer(self.socket, self._write_rest)

    def _write(self) -> None:
        try:
            del self._unsent[: self.socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # The next read finds that the shepherd has gone.

    def _write_rest(self) -> None:
        self._write()
        if not self._unsent:
            asyncio.get_running_loop().remove_writer(self.socket)

    def close(self) -> None:
        if self.is_closed:
            return
        loop = asyncio.get_running_loop()
        loop.remove_reader(self.socket)
        loop.remove_writer(self.socket)
        self.socket.close()


def _own_warning(order: Start) -> int | None:
    """SIGTERM would end a Ray node, which the program on the first host needs to save its work."""
    if order.limits.signal is not None:
        return order.limits.signal[0]
    is_ray_node = order.rank and order.kinds is not None and order.kinds.ray is not None
    return int(signal.SIGUSR1) if is_ray_node else None
