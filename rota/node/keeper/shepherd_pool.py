"""The keeper's shepherds: starting them, adopting those of an earlier keeper, and losing them."""

import asyncio
import errno
import logging
import os
import secrets
import socket
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import DecodeError, msgpack

from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import HOST_FAULT, Ended
from rota.node import processes
from rota.node.confine import cgroups
from rota.node.confine.cgroups import Group
from rota.node.keeper import orphan_cleanup
from rota.node.keeper.child_processes import Children
from rota.node.keeper.shepherd_connection import ShepherdLink
from rota.node.processes import ProcessIdentity
from rota.node.shepherd import protocol
from rota.node.spool import Spool
from rota.node.tasks import exit_reports

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Outcome, Run, Status

_MOST_IDLE_AT_REST = 2
_HELLO_TIMEOUT = 5.0
# The command line of a shepherd starts like this in every release, so that each knows the others'.
_ENTRY_START = "import sys; sys.path.append(sys.argv[1]); from rota.node.shepherd"
_ENTRY = f"{_ENTRY_START}.main import main; main()"

log = logging.getLogger(__name__)


class Listener(Protocol):
    def task_ended(self, report: Ended) -> None:
        """It may have done so while there was no keeper."""

    def slot_freed(self, order: Start) -> None: ...

    def task_obeyed(self, order: Start) -> None:
        """A task has been suspended or resumed."""

    def last_seen(self, order: Start) -> Collection[ProcessIdentity]: ...

    def is_unwritten(self, attempt: int) -> bool:
        """Whether its end has reached neither the journal nor the scheduler's store."""


class Flock:
    def __init__(self, spool: Spool, children: Children, listener: Listener) -> None:
        self._spool = spool
        self._listener = listener
        self._idle: list[ShepherdLink] = []
        self._children = children
        self.group: Group | None = None  # the one above the shepherds' own
        self._last_group: Group | None = None
        self._burials: set[asyncio.Task[None]] = set()
        self._witnesses: dict[str, int] = {}  # status files with the only record of an attempt
        self.busy: dict[int, ShepherdLink] = {}  # by attempt

    @property
    def orders(self) -> list[Start]:
        return [shepherd.order for shepherd in self.busy.values() if shepherd.order]

    def run(self, order: Start, run: "Run") -> None:
        shepherd = self._idle.pop() if self._idle else self._spawn()
        shepherd.cores, shepherd.is_suspended, shepherd.stopped_as = run["cores"], False, None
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

    def _dismiss(self, shepherd: ShepherdLink, attempt: int | None = None) -> None:
        shepherd.close()
        shepherd.thaw()
        orphan_cleanup.remove_spares(self._spool.status(shepherd.name))
        if attempt is not None and self._listener.is_unwritten(attempt):
            self._witnesses[shepherd.name] = attempt
        else:
            self._remove_files(shepherd.name)

    def release_witnesses(self) -> None:
        for name, attempt in list(self._witnesses.items()):
            if not self._listener.is_unwritten(attempt):
                del self._witnesses[name]
                self._remove_files(name)

    async def adopt(self) -> None:
        """Take over from an earlier keeper."""
        await asyncio.gather(*(self._adopt(path.name) for path in self._spool.shepherds.iterdir()))
        for shepherd in self.busy.values():
            self._watch(shepherd)

    async def _adopt(self, name: str) -> None:
        # A shepherd answers only once it has read all that the last keeper sent. So after its
        # hello, or its exit, its status file is the whole truth.
        first = self._spool.sure_status(name)
        pid = _pid_of(name) if first is None else first.get("shepherd", 0)
        shepherd = ShepherdLink(name, socket.socket(socket.AF_UNIX), pid)
        shepherd.thaw()
        is_alive = await self._greet(shepherd)

        status = self._spool.sure_status(name) or {}
        if is_alive and "result" not in status and (order := _order_in(status)):
            shepherd.order, shepherd.pid = order, status["shepherd"]
            shepherd.cores = status["cores"]
            shepherd.is_suspended = status["reaped"]["suspended_since"] is not None
            shepherd.is_spent = shepherd.was_told = True
            self.busy[order.attempt] = shepherd
        else:
            await self._bury_inherited(shepherd)

    async def _greet(self, shepherd: ShepherdLink) -> bool:
        try:
            shepherd.connection.connect(str(self._socket(shepherd.name)))
            hello = asyncio.get_running_loop().sock_recv(shepherd.connection, 1)
            shepherd.received += await asyncio.wait_for(hello, _HELLO_TIMEOUT)
        except TimeoutError:
            return True  # its file system hangs, or a debugger holds it
        except OSError:
            return False
        return bool(shepherd.received)

    def _spawn(self) -> ShepherdLink:
        name = secrets.token_hex(6)
        ours, theirs = socket.socketpair()
        try:
            with (
                theirs,
                socket.socket(socket.AF_UNIX) as listener,
                open(self._spool.shepherds / name, "wb", buffering=0) as status,
            ):
                if status.write(bytes(protocol.STATUS_ROOM)) < protocol.STATUS_ROOM:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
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
        for kind, body in protocol.unpack(shepherd.received):
            match kind, shepherd.order:
                case "log", _:
                    log.warning("%s", body)
                case "spent", _:
                    shepherd.is_spent = True
                case "done", Start() as order:
                    self._listener.task_obeyed(order)
                case "ended", Start() as order:
                    self._take_back(shepherd, order, exit_reports.ended(order, body))
                case "refused", Start() as order:
                    shepherd.is_spent = True
                    why = f"on {self._spool.host}, {body}"
                    self._take_back(
                        shepherd, order, exit_reports.not_started(order, HOST_FAULT, why)
                    )

    def _take_back(self, shepherd: ShepherdLink, order: Start, report: Ended) -> None:
        """The end is put on record first, since the next task overwrites the status file."""
        del self.busy[order.attempt]
        shepherd.order = None
        self._listener.task_ended(report)
        is_fit = not shepherd.is_spent and shepherd.group is self.group
        if is_fit and not self._listener.is_unwritten(order.attempt):
            self._rest(shepherd)
        else:
            self._dismiss(shepherd, order.attempt)
        self._listener.slot_freed(order)

    def _rest(self, shepherd: ShepherdLink) -> None:
        if shepherd.was_steered and self.group is not None:
            with suppress(OSError):
                self.group.child(shepherd.name).set_weight(1.0)
        shepherd.was_steered = False
        self._idle.append(shepherd)

    def _lose(self, shepherd: ShepherdLink) -> None:
        if shepherd in self._idle:
            self._idle.remove(shepherd)
        self.give_up(shepherd, None)

    def give_up(self, shepherd: ShepherdLink, outcome: "Outcome | None") -> None:
        """Kill a shepherd, if it lives. With no `outcome`, its task counts as lost."""
        shepherd.close()
        burial = asyncio.create_task(self._bury(shepherd, outcome))
        self._burials.add(burial)
        burial.add_done_callback(self._burials.discard)

    async def _bury(self, shepherd: ShepherdLink, outcome: "Outcome | None") -> None:
        """Account for the task of a shepherd, and leave nothing of either."""
        order, seen = shepherd.order, shepherd.kill()
        if order is None:
            self._dismiss(shepherd)
            return
        if (status := self._spool.sure_status(shepherd.name)) is None:
            report = exit_reports.without_trace(order)
            await orphan_cleanup.kill_family(
                {}, self._children, {*seen, *self._listener.last_seen(order)}
            )
        else:
            report = await self._settle(order, status, outcome, seen)
        shepherd.is_spent = True
        self._take_back(shepherd, order, report)

    async def _bury_inherited(self, shepherd: ShepherdLink) -> None:
        """Only its status file can tell what it was given."""
        seen = shepherd.kill()
        status = self._spool.sure_status(shepherd.name)
        if status and (order := _order_in(status)):
            self._listener.task_ended(await self._settle(order, status, None, seen))
            self._dismiss(shepherd, order.attempt)
            return
        if status is None or "order" in status:
            is_set_aside = self._spool.set_aside(self._spool.shepherds / shepherd.name)
            await orphan_cleanup.kill_family({}, self._children, seen)
            if not is_set_aside:
                return  # the next keeper must find it damaged too
        self._dismiss(shepherd)

    async def _settle(
        self, order: Start, status: "Status", outcome: "Outcome | None", seen: set[ProcessIdentity]
    ) -> Ended:
        if status.get("attempt") != order.attempt:
            why = f"a rota process on {self._spool.host} died before it could start the task"
            return exit_reports.not_started(order, HOST_FAULT, why)
        if "result" in status:
            return exit_reports.ended(order, status["result"])
        report = exit_reports.shepherd_lost(order, status)
        if outcome is not None:
            report = exit_reports.given_up(order, status, outcome)
        await orphan_cleanup.kill_family(
            status, self._children, {*seen, *self._listener.last_seen(order)}
        )
        if outcome is None and report.cause is not None:  # otherwise its files hang
            await orphan_cleanup.write_last_line(status, self._children, report.cause.message)
        await orphan_cleanup.remove_scratch(status, self._children, self._spool)
        return report

    def _socket(self, name: str) -> Path:
        return self._spool.runtime / f"{name}.sock"

    def _remove_files(self, name: str) -> None:
        """What cannot be removed now is found by the next keeper."""
        with suppress(OSError):
            self._socket(name).unlink()
        with suppress(OSError):
            (self._spool.shepherds / name).unlink(missing_ok=True)
            if self._last_group is not None:  # this one's may be in use, and go with the next
                self._last_group.remove_empty(keep=set(os.listdir(self._spool.shepherds)))


def is_shepherd(pid: int) -> bool:
    """Another user's process that only looks like one is not."""
    with suppress(OSError):
        if os.stat(f"/proc/{pid}/task").st_uid in (0, os.getuid()):
            return f"\0{_ENTRY_START}".encode() in processes.read(f"/proc/{pid}/cmdline")
    return False


def _pid_of(name: str) -> int:
    """For when its status file does not say."""
    for process in processes.everything():
        words = processes.read(f"/proc/{process.pid}/cmdline").split(b"\0")
        if name.encode() in words and is_shepherd(process.pid):
            return process.pid
    return 0


def _order_in(status: "Status") -> Start | None:
    with suppress(KeyError, TypeError, DecodeError, UnicodeDecodeError):
        return msgpack.decode(status["order"], type=Start)
    return None
