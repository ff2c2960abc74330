"""The keeper's shepherds: starting them, adopting those of an earlier keeper, and losing them."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import msgpack

from rota.model.orders import Start
from rota.model.reports import Ended
from rota.node import notes, outcomes, remains
from rota.node.spool import Spool

if TYPE_CHECKING:
    from rota.node.notes import Run

_MOST_IDLE_AT_REST = 2
_HELLO_TIMEOUT = 5.0
_ENTRY = "import sys; sys.path.append(sys.argv[1]); from rota.node.shepherd import main; main()"


class Listener(Protocol):
    def task_ended(self, order: Start, report: Ended) -> None: ...

    def task_found(self, report: Ended) -> None:
        """A task ended while there was no keeper."""

    def task_never_started(self, order: Start) -> None: ...


class ShepherdLink:
    """The keeper's end of the connection to one shepherd."""

    def __init__(self, name: str, connection: socket.socket, pid: int = 0) -> None:
        self.name = name
        self.pid = pid
        self.connection = connection
        self.order: Start | None = None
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


class Flock:
    def __init__(self, spool: Spool, listener: Listener) -> None:
        self._spool = spool
        self._listener = listener
        self._idle: list[ShepherdLink] = []
        self._children: set[int] = set()
        self._burials: set[asyncio.Task[None]] = set()
        self.busy: dict[int, ShepherdLink] = {}  # by attempt

    @property
    def orders(self) -> list[Start]:
        return [shepherd.order for shepherd in self.busy.values() if shepherd.order]

    def run(self, order: Start, run: "Run") -> None:
        shepherd = self._idle.pop() if self._idle else self._spawn()
        if shepherd.last_setting is run["setting"]:
            run["setting"] = None
        else:
            shepherd.last_setting = run["setting"]
        shepherd.order = order
        self.busy[order.attempt] = shepherd
        shepherd.send(("run", run))

    def keep_one_ready(self) -> None:
        """Starting Python takes longer than all the rest of starting a job."""
        if not self._idle:
            self._idle.append(self._spawn())

    def dismiss_idle(self, keep: int = _MOST_IDLE_AT_REST) -> None:
        while len(self._idle) > keep:
            shepherd = self._idle.pop(0)
            shepherd.close()
            self._remove_files(shepherd.name)

    def reap(self) -> bool:
        """Collect children that have ended, and say whether any is left."""
        try:
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                self._children.discard(pid)
        except ChildProcessError:
            return False
        return True

    async def adopt(self) -> None:
        """Take over from an earlier keeper."""
        await asyncio.gather(*(self._adopt(path.name) for path in self._spool.shepherds.iterdir()))
        for shepherd in self.busy.values():
            self._watch(shepherd)

    async def _adopt(self, name: str) -> None:
        # A shepherd answers only once it has read all that the last keeper sent. So after its
        # hello, or its exit, its status file is the whole truth.
        shepherd = ShepherdLink(name, socket.socket(socket.AF_UNIX))
        alive = False
        try:
            shepherd.connection.connect(str(self._socket(name)))
            hello = asyncio.get_running_loop().sock_recv(shepherd.connection, 1)
            shepherd.received += await asyncio.wait_for(hello, _HELLO_TIMEOUT)
            alive = bool(shepherd.received)
        except TimeoutError:
            alive = True  # it is frozen, or its file system hangs
        except OSError:
            pass

        status = self._spool.status(name)
        shepherd.pid = status.get("shepherd", 0)
        if "order" in status:
            shepherd.order = msgpack.decode(status["order"], type=Start)
        if alive and shepherd.order is not None and "result" not in status:
            self.busy[shepherd.order.attempt] = shepherd
            return
        if alive and not shepherd.received:
            remains.kill_shepherd(shepherd.pid, name)  # it must not wake up and start a task
        shepherd.close()
        await self._bury(shepherd, lambda order, report: self._listener.task_found(report))

    def _spawn(self) -> ShepherdLink:
        name = secrets.token_hex(6)
        ours, theirs = socket.socketpair()
        try:
            with (
                theirs,
                socket.socket(socket.AF_UNIX) as listener,
                open(self._spool.shepherds / name, "wb", buffering=0) as status,
            ):
                listener.bind(str(self._socket(name)))
                listener.listen()
                passed = [theirs.fileno(), listener.fileno(), status.fileno()]
                root = str(Path(__file__).parents[2])
                command = [sys.executable, "-I", "-S", "-c", _ENTRY, root, name, *map(str, passed)]
                process = subprocess.Popen(command, pass_fds=passed, start_new_session=True)
                process.returncode = 0  # `reap` waits for it, so Popen must not
                status.write(notes.pack({"shepherd": process.pid}))
        except OSError:
            ours.close()
            self._remove_files(name)
            raise

        self._children.add(process.pid)
        shepherd = ShepherdLink(name, ours, process.pid)
        self._watch(shepherd)
        return shepherd

    def _watch(self, shepherd: ShepherdLink) -> None:
        asyncio.get_running_loop().add_reader(shepherd.connection, self._read, shepherd)

    def _read(self, shepherd: ShepherdLink) -> None:
        try:
            data = shepherd.connection.recv(65536)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._lose(shepherd)
            return

        shepherd.received += data
        for kind, result in notes.unpack(shepherd.received):
            if kind == "ended" and (order := shepherd.order) is not None:
                del self.busy[order.attempt]
                shepherd.order = None
                self._idle.append(shepherd)
                self._listener.task_ended(order, outcomes.ended(order, result))

    def _lose(self, shepherd: ShepherdLink) -> None:
        shepherd.close()
        if shepherd in self._idle:
            self._idle.remove(shepherd)
        burial = asyncio.create_task(self._bury(shepherd, self._listener.task_ended))
        self._burials.add(burial)
        burial.add_done_callback(self._burials.discard)

    async def _bury(self, shepherd: ShepherdLink, tell: Callable[[Start, Ended], None]) -> None:
        """Account for the task of a shepherd that has gone, and leave nothing of either."""
        order, status = shepherd.order, self._spool.status(shepherd.name)
        if order is not None:
            report = None
            if status.get("order") and msgpack.decode(status["order"], type=Start) == order:
                if "result" in status:
                    report = outcomes.ended(order, status["result"])
                else:
                    await remains.kill_family(status, spared=self._children)
                    report = outcomes.shepherd_lost(order, status.get("started_at", time.time()))
            self.busy.pop(order.attempt, None)
            if report is None:
                self._listener.task_never_started(order)
            else:
                tell(order, report)
        self._remove_files(shepherd.name)

    def _socket(self, name: str) -> Path:
        return self._spool.runtime / f"{name}.sock"

    def _remove_files(self, name: str) -> None:
        self._socket(name).unlink(missing_ok=True)
        (self._spool.shepherds / name).unlink(missing_ok=True)
