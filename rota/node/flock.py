"""The keeper's shepherds: starting them, adopting those of an earlier keeper, and losing them."""

import asyncio
import os
import secrets
import socket
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import msgpack

from rota.model.orders import Start
from rota.model.reports import Ended
from rota.node import cgroups, notes, outcomes, remains
from rota.node.cgroups import Group
from rota.node.children import Children
from rota.node.sampling import Identity
from rota.node.scratch import spare_of
from rota.node.shepherd_link import ShepherdLink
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

    def task_obeyed(self, order: Start) -> None:
        """A task has been suspended or resumed."""

    def last_seen(self, order: Start) -> Collection[Identity]: ...


class Flock:
    def __init__(self, spool: Spool, children: Children, listener: Listener) -> None:
        self._spool = spool
        self._listener = listener
        self._idle: list[ShepherdLink] = []
        self._children = children
        self.group: Group | None = None  # the one above the shepherds' own
        self._last_group: Group | None = None
        self._burials: set[asyncio.Task[None]] = set()
        self.busy: dict[int, ShepherdLink] = {}  # by attempt

    @property
    def orders(self) -> list[Start]:
        return [shepherd.order for shepherd in self.busy.values() if shepherd.order]

    def run(self, order: Start, run: "Run") -> None:
        shepherd = self._idle.pop() if self._idle else self._spawn()
        shepherd.cores, shepherd.is_suspended = run["cores"], False
        if shepherd.last_setting is run["setting"]:
            run["setting"] = None
        else:
            shepherd.last_setting = run["setting"]
        shepherd.order = order
        self.busy[order.attempt] = shepherd
        shepherd.send(("run", run))

    def use_cgroups(self, wanted: bool) -> None:
        """Shepherds that were set up the other way are not used again."""
        if wanted != (self.group is not None):
            self.group = cgroups.establish(f"rota-{self._spool.id}") if wanted else None
            self._last_group = self.group or self._last_group
            if self._idle and self._idle[0].group is not self.group:
                self.dismiss_idle(keep=0)

    def remove_cgroups(self) -> None:
        if self._last_group is not None:
            self._last_group.remove()

    def keep_one_ready(self) -> None:
        """Starting Python takes longer than all the rest of starting a job."""
        if not self._idle:
            self._idle.append(self._spawn())

    def dismiss_idle(self, keep: int = _MOST_IDLE_AT_REST) -> None:
        while len(self._idle) > keep:
            self._dismiss(self._idle.pop(0))

    def _dismiss(self, shepherd: ShepherdLink) -> None:
        shepherd.close()
        self._remove_files(shepherd.name)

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
            shepherd.cores = status["cores"]
            shepherd.is_suspended = status["reaped"]["suspended_since"] is not None
            shepherd.is_adopted = True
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
                pid, _ = self._children.spawn(command, pass_fds=passed)
                status.write(notes.pack({"shepherd": pid}))
        except OSError:
            ours.close()
            self._remove_files(name)
            raise

        shepherd = ShepherdLink(name, ours, pid)
        if self.group is not None:
            shepherd.group = self.group
            shepherd.send(("join", self.group.child(name).fields))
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
            if kind == "done" and shepherd.order is not None:
                self._listener.task_obeyed(shepherd.order)
            elif kind == "ended" and shepherd.order is not None:
                self._take_back(shepherd, shepherd.order, outcomes.ended(shepherd.order, result))

    def _take_back(self, shepherd: ShepherdLink, order: Start, report: Ended) -> None:
        del self.busy[order.attempt]
        shepherd.order = None
        if shepherd.is_adopted or shepherd.group is not self.group:
            self._listener.task_ended(order, report)
            self._dismiss(shepherd)
            return
        if shepherd.was_steered and self.group is not None:
            with suppress(OSError):
                self.group.child(shepherd.name).set_weight(1.0)
        shepherd.was_steered = False
        self._idle.append(shepherd)
        self._listener.task_ended(order, report)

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
            if status.get("attempt") == order.attempt:
                if "result" in status:
                    report = outcomes.ended(order, status["result"])
                else:
                    report = outcomes.shepherd_lost(order, status)
                    await remains.kill_family(
                        status, self._children, self._listener.last_seen(order)
                    )
            self.busy.pop(order.attempt, None)
            if report is None:
                self._listener.task_never_started(order)
            else:
                tell(order, report)
        if "scratch" in status:
            with suppress(OSError):
                os.rmdir(spare_of(status["scratch"]))
        self._remove_files(shepherd.name)

    def _socket(self, name: str) -> Path:
        return self._spool.runtime / f"{name}.sock"

    def _remove_files(self, name: str) -> None:
        self._socket(name).unlink(missing_ok=True)
        (self._spool.shepherds / name).unlink(missing_ok=True)
        if self._last_group is not None:  # this one's may still be in use, and go with the next
            self._last_group.remove_empty(
                keep={path.name for path in self._spool.shepherds.iterdir()}
            )
