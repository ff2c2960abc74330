"""Starts and reuses shepherds, adopts those of an earlier keeper, and handles their deaths."""

import asyncio
import logging
import os
import secrets
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec import DecodeError, msgpack

from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import HOST_FAULT, Ended
from rota.node import processes
from rota.node.confine.cgroups import Cgroup
from rota.node.confine.core_binding import Binding
from rota.node.confine.host_cgroup import HostCgroup
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.keeper.orphan_cleanup import OrphanCleanup, remove_spares
from rota.node.keeper.shepherd_connection import ShepherdConnection
from rota.node.processes import ProcessIdentity
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import Outcome, Run, Status
from rota.node.spool import Spool
from rota.node.tasks import exit_reports

_MOST_IDLE_AT_REST = 2
# A shepherd's command line starts like this in every release, so that any release can find it.
_ENTRY_START = "import sys; sys.path.append(sys.argv[1]); from rota.node.shepherd"
_ENTRY = f"{_ENTRY_START}.main import main; main()"

log = logging.getLogger(__name__)


class PoolListener(Protocol):
    def task_ended(self, report: Ended) -> None:
        """The task may have ended while there was no keeper."""

    def slot_freed(self, order: Start) -> None: ...

    def task_suspended_or_resumed(self, order: Start) -> None: ...

    def last_seen(self, order: Start) -> Collection[ProcessIdentity]: ...

    def is_unwritten(self, attempt: int) -> bool:
        """Says whether the attempt's end is in neither the journal nor the scheduler's store."""


class ShepherdPool:
    def __init__(self, spool: Spool, children: ChildProcesses, listener: PoolListener) -> None:
        self._spool = spool
        self._listener = listener
        self._idle: list[ShepherdConnection] = []
        self._children = children
        self._orphans = OrphanCleanup(spool, children)
        self.cgroup = HostCgroup(f"rota-{spool.id}", children)
        self._cleanups: set[asyncio.Task[None]] = set()
        self._retained: dict[str, int] = {}  # status files that hold the only record of an attempt
        self.busy: dict[int, ShepherdConnection] = {}  # by attempt

    @property
    def orders(self) -> list[Start]:
        return [shepherd.order for shepherd in self.busy.values() if shepherd.order]

    @property
    def group(self) -> Cgroup | None:
        """The parent of the tasks' cgroups."""
        return self.cgroup.group

    @property
    def bound_cores(self) -> list[Binding]:
        shepherds = self.busy.values()
        return [(each.order.resources.cpus, each.cores) for each in shepherds if each.order]

    def run(self, order: Start, run: Run) -> None:
        shepherd = self._idle.pop() if self._idle else self._spawn()
        shepherd.cores, shepherd.is_suspended, shepherd.stopped_as = run["cores"], False, None
        if shepherd.last_settings is run["setting"]:
            run["setting"] = None
        else:
            shepherd.last_settings = run["setting"]
        shepherd.order = order
        self.busy[order.attempt] = shepherd
        shepherd.send(("run", run))

    def use_cgroups(self, wanted: bool) -> None:
        """Turns cgroups on or off. Shepherds that were set up the other way are not used again."""
        self.cgroup.configure(wanted)
        if self._idle and self._idle[0].group is not self.group:
            self.stop_idle(keep=0)

    def keep_one_ready(self) -> None:
        """Starting Python takes longer than all the rest of starting a job."""
        if not self._idle:
            self._idle.append(self._spawn())

    def stop_idle(self, keep: int = _MOST_IDLE_AT_REST) -> None:
        while len(self._idle) > keep:
            self._retire(self._idle.pop(0))

    def _retire(self, shepherd: ShepherdConnection, attempt: int | None = None) -> None:
        shepherd.close()
        shepherd.resume_if_stopped()
        remove_spares(self._spool.status(shepherd.name))
        if attempt is not None and self._listener.is_unwritten(attempt):
            self._retained[shepherd.name] = attempt
        else:
            self._remove_files(shepherd.name)

    def remove_retained_files(self) -> None:
        for name, attempt in list(self._retained.items()):
            if not self._listener.is_unwritten(attempt):
                del self._retained[name]
                self._remove_files(name)

    async def adopt(self) -> None:
        """Takes over the shepherds of an earlier keeper."""
        await asyncio.gather(*(self._adopt(path.name) for path in self._spool.shepherds.iterdir()))
        for shepherd in self.busy.values():
            self._start_reading(shepherd)

    async def _adopt(self, name: str) -> None:
        # A shepherd answers only once it has read all that the last keeper sent. So after its
        # hello, or its exit, its status file is up to date.
        first = self._spool.stable_status(name)
        pid = _pid_of(name) if first is None else first.get("shepherd", 0)
        shepherd = ShepherdConnection(name, socket.socket(socket.AF_UNIX), pid)
        is_alive = await shepherd.reconnect(str(self._socket(name)))

        status = self._spool.stable_status(name) or {}
        if is_alive and "result" not in status and (order := _order_in(status)):
            shepherd.order, shepherd.pid = order, status["shepherd"]
            shepherd.cores = status["cores"]
            shepherd.is_suspended = status["reaped"]["suspended_since"] is not None
            shepherd.must_retire = shepherd.needs_check = True
            self.busy[order.attempt] = shepherd
        else:
            await self._clean_up_inherited(shepherd)

    def _spawn(self) -> ShepherdConnection:
        name = secrets.token_hex(6)
        ours, theirs = socket.socketpair()
        try:
            with (
                theirs,
                socket.socket(socket.AF_UNIX) as listener,
                open(self._spool.shepherds / name, "wb", buffering=0) as status,
            ):
                protocol.write_whole(status.fileno(), bytes(protocol.STATUS_FILE_SIZE), 0)
                listener.bind(str(self._socket(name)))
                listener.listen()
                passed = [theirs.fileno(), listener.fileno(), status.fileno()]
                root = str(Path(__file__).parents[3])
                command = [sys.executable, "-I", "-S", "-c", _ENTRY, root, name, *map(str, passed)]
                pid, _ = self._children.spawn(command, pass_fds=passed)
                os.pwrite(status.fileno(), protocol.pack({"shepherd": pid}), 0)
        except OSError:
            ours.close()
            self._remove_files(name)
            raise

        shepherd = ShepherdConnection(name, ours, pid)
        if self.group is not None:
            shepherd.group = self.group
            shepherd.send(("join", self.group.child(name).fields))
        self._start_reading(shepherd)
        return shepherd

    def _start_reading(self, shepherd: ShepherdConnection) -> None:
        asyncio.get_running_loop().add_reader(shepherd.socket, self._read, shepherd)

    def _read(self, shepherd: ShepherdConnection) -> None:
        try:
            data = shepherd.socket.recv(65536)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            if shepherd in self._idle:
                self._idle.remove(shepherd)
            self.give_up(shepherd, None)
            return

        shepherd.received += data
        for kind, body in protocol.unpack(shepherd.received):
            match kind, shepherd.order:
                case "log", _:
                    log.warning("%s", body)
                case "spent", _:
                    shepherd.must_retire = True
                case "done", Start() as order:
                    self._listener.task_suspended_or_resumed(order)
                case "ended", Start() as order:
                    self._finish_task(shepherd, order, exit_reports.ended(order, body))
                case "refused", Start() as order:
                    shepherd.must_retire = True
                    why = f"on {self._spool.host}, {body}"
                    report = exit_reports.not_started(order, HOST_FAULT, why)
                    self._finish_task(shepherd, order, report)

    def _finish_task(self, shepherd: ShepherdConnection, order: Start, report: Ended) -> None:
        """Records the end first, because the shepherd's next task overwrites its status file."""
        del self.busy[order.attempt]
        shepherd.order = None
        self._listener.task_ended(report)
        is_reusable = not shepherd.must_retire and shepherd.group is self.group
        if is_reusable and not self._listener.is_unwritten(order.attempt):
            self._idle.append(shepherd)
        else:
            self._retire(shepherd, order.attempt)
        self._listener.slot_freed(order)

    def give_up(self, shepherd: ShepherdConnection, outcome: Outcome | None) -> None:
        """Kills a shepherd, if it is alive. With no `outcome`, its task counts as lost."""
        shepherd.close()
        cleanup = asyncio.create_task(self._clean_up(shepherd, outcome))
        self._cleanups.add(cleanup)
        cleanup.add_done_callback(self._cleanups.discard)

    async def _clean_up(self, shepherd: ShepherdConnection, outcome: Outcome | None) -> None:
        """Reports the end of a shepherd's task, and kills what is left of both."""
        order, seen = shepherd.order, shepherd.kill()
        if order is None:
            self._retire(shepherd)
            return
        seen.update(self._listener.last_seen(order))
        if (status := self._spool.stable_status(shepherd.name)) is None:
            why = "the rota process that watched over it died, and its status file cannot be read"
            report = exit_reports.not_started(order, "shepherd_lost", why)
            await self._orphans.kill_processes({}, seen)
        else:
            report = await self._orphans.end_task(order, status, outcome, seen)
        shepherd.must_retire = True
        self._finish_task(shepherd, order, report)

    async def _clean_up_inherited(self, shepherd: ShepherdConnection) -> None:
        """Cleans up after an earlier keeper's shepherd. Only its status file knows its task."""
        seen = shepherd.kill()
        status = self._spool.stable_status(shepherd.name)
        if status and (order := _order_in(status)):
            seen.update(self._listener.last_seen(order))
            self._listener.task_ended(await self._orphans.end_task(order, status, None, seen))
            self._retire(shepherd, order.attempt)
            return
        if status is None or "order" in status:
            is_quarantined = self._spool.quarantine(self._spool.shepherds / shepherd.name)
            await self._orphans.kill_processes({}, seen)
            if not is_quarantined:
                return  # The next keeper must find the file damaged too.
        self._retire(shepherd)

    def _socket(self, name: str) -> Path:
        return self._spool.runtime / f"{name}.sock"

    def _remove_files(self, name: str) -> None:
        """What cannot be removed now is found by the next keeper."""
        with suppress(OSError):
            self._socket(name).unlink()
        with suppress(OSError):
            (self._spool.shepherds / name).unlink(missing_ok=True)
            # A group that is still in use is removed next time.
            self.cgroup.remove_unused(keep=set(os.listdir(self._spool.shepherds)))


def is_shepherd(pid: int) -> bool:
    """A process that only looks like a shepherd, and belongs to another user, does not count."""
    with suppress(OSError):
        if os.stat(f"/proc/{pid}/task").st_uid in (0, os.getuid()):
            return f"\0{_ENTRY_START}".encode() in processes.read(f"/proc/{pid}/cmdline")
    return False


def _pid_of(name: str) -> int:
    """Finds a shepherd by its command line, for when its status file is damaged."""
    for process in processes.all_processes():
        words = processes.read(f"/proc/{process.pid}/cmdline").split(b"\0")
        if name.encode() in words and is_shepherd(process.pid):
            return process.pid
    return 0


def _order_in(status: Status) -> Start | None:
    with suppress(KeyError, TypeError, DecodeError, UnicodeDecodeError):
        return msgpack.decode(status["order"], type=Start)
    return None
