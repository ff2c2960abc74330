"""The keeper: the daemon that runs a host's tasks, whatever happens to Ray.

It serves one host actor at a time, and leaves when it has neither a host actor nor a task. All
that it knows is on disk, so any keeper can be followed by another.
"""

import asyncio
import importlib
import logging
import math
import os
import secrets
from contextlib import suppress

from rota.model import dialects
from rota.model.messages.host_orders import (
    Acknowledge,
    Arrange,
    Forget,
    LiftLeases,
    Order,
    Recall,
    RenewLeases,
    Retick,
    Start,
    Stop,
    Supply,
    Suspend,
    Warn,
)
from rota.model.messages.host_reports import (
    HOST_FAULT,
    SETUP_FAILED,
    Ended,
    Inventory,
    Kept,
    Report,
    Returned,
    Sampled,
)
from rota.model.settings.site import ExecutionSettings
from rota.node.confine.core_binding import choose_cores
from rota.node.keeper import code_version, framing
from rota.node.keeper.child_processes import Children
from rota.node.keeper.journal import Journal
from rota.node.keeper.query_server import Enquiries
from rota.node.keeper.shepherd_pool import Flock
from rota.node.keeper.shepherd_watchdog import Oversight
from rota.node.keeper.sockets import Doors
from rota.node.keeper.start_queue import Key, Lanes
from rota.node.kinds.keeper_setup import arrange
from rota.node.processes import ProcessIdentity
from rota.node.shepherd import host_lease
from rota.node.spool import Spool
from rota.node.tasks import exit_reports
from rota.node.tasks.run_builder import Launches, Prepared, run_of
from rota.node.usage.monitor import Watch
from rota.node.user_identity import UnknownUser

_FIRST_CALL_TIMEOUT = 30.0
_TICK = 0.1  # only while look-ahead waits or ends are unacknowledged
_SYNC_AFTER = 0.5
_DISMISS_AFTER = 60.0
_ROUND = 1.0
_MOST_UNREAD = 1 << 20  # bytes, beyond which a host actor gets no more samples

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._loop = asyncio.get_running_loop()
        self._journal = Journal(spool)
        self._launches = Launches(spool)
        self._lanes = Lanes()
        self._children = Children()
        self._flock = Flock(spool, self._children, self)
        self._watch = Watch(spool, self._flock, self._children)
        self._doors = Doors(spool, self._attend, Enquiries(self._flock, self._watch).attend)
        self._scratch = ""
        self._leases_are_lifted = False
        self._host: asyncio.StreamWriter | None = None
        self._unsent: list[Report] = []
        self._sent_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._dismisser: asyncio.TimerHandle | None = None
        self._may_leave = asyncio.Event()
        self._is_leaving = False

    async def serve(self) -> None:
        await self._flock.adopt()
        for order in self._flock.orders:
            self._lanes.adopt(order)
            self._watch.started(order)
        self._journal.sync()

        await self._doors.open()
        async with asyncio.TaskGroup() as group:
            duties = self._watch.make_passes(self._send_sample), self._watch.guard_limits()
            tasks = [group.create_task(duty) for duty in (*duties, self._make_rounds())]
            await self._serve_while_needed()
            for task in tasks:
                task.cancel()
        await self._leave()

    async def _serve_while_needed(self) -> None:
        self._loop.call_later(_FIRST_CALL_TIMEOUT, self._may_leave.set)
        while True:
            await self._may_leave.wait()
            self._may_leave.clear()
            if self._host is None and not self._flock.busy:
                self._is_leaving = True
                self._doors.close()
                return

    async def _make_rounds(self) -> None:
        """Mend what can go wrong with no word of it reaching the keeper."""
        await asyncio.sleep(_ROUND)
        # Not at the start, which it would slow; nor when needed, since an upgrade may come first.
        importlib.import_module("rota.node.kinds.registry")
        for dialect in dialects.DIALECTS.values():
            dialects.hook(dialect, "task_environment")
        oversight = Oversight(self._spool, self._flock)
        while True:
            oversight.make_round()
            self._journal.recover()
            self._flock.release_witnesses()
            failure = self._journal.failure
            self._watch.spool_problem = failure and f"cannot write to {self._spool.path}: {failure}"
            if await self._doors.reopen_if_gone():
                self._flock.dismiss_idle(keep=0)  # their sockets have gone too
            await asyncio.sleep(_ROUND)

    async def _leave(self) -> None:
        self._watch.configure(Arrange(ExecutionSettings()))  # which ends the sensors
        self._journal.close()
        self._launches.forget(in_use=())
        self._flock.dismiss_idle(keep=0)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._children.reap():
                    await asyncio.sleep(0.005)
        self._flock.remove_cgroups()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._is_leaving:  # it was accepted as the doors closed, and will call again
            writer.close()
            return
        self._part_with_host()
        self._host, self._leases_are_lifted = writer, False
        self._launches.forget(in_use=self._flock.orders)
        ended = sorted(self._journal.ended.values(), key=lambda report: report.ended_at)
        busy = self._flock.busy
        suspended = [attempt for attempt, shepherd in busy.items() if shepherd.is_suspended]
        inventory = Inventory(self._spool.incarnation, list(busy), ended, suspended, os.getpid())
        writer.write(framing.frame(framing.Hello(framing.VERSION, inventory, code_version.RUNNING)))

        try:
            while True:
                orders = framing.decode_orders(await framing.read_frame(reader))
                if self._host is not writer:
                    break  # the inventory that its successor was given must stay true
                for order in orders:
                    self._obey(order)
                self._send_if_urgent()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            if self._host is writer:
                self._part_with_host()
                self._may_leave.set()

    def _part_with_host(self) -> None:
        """What has not started is dropped: the next inventory leaves it out, which returns it."""
        if self._host is not None:
            self._host.close()
        self._host = None
        self._lanes.take_overdue(math.inf)
        self._unsent.clear()

    def _obey(self, order: Order) -> None:
        match order:
            case Start():
                self._line_up(order)
            case Recall() | Stop():
                taken_out = self._lanes.take_out(order.attempt)
                self._unsent.append((Returned if taken_out else Kept)(order.attempt))
                if isinstance(order, Stop) and (shepherd := self._flock.busy.get(order.attempt)):
                    shepherd.stop(order)
            case Suspend():
                if shepherd := self._flock.busy.get(order.attempt):
                    shepherd.is_suspended = order.suspended
                    shepherd.send(("suspend" if order.suspended else "resume", None))
            case Warn():
                if shepherd := self._flock.busy.get(order.attempt):
                    shepherd.send(("warn", order.signal))
            case Retick():
                self._watch.tickets |= {
                    k: v for k, v in order.tickets.items() if k in self._flock.busy
                }
            case Arrange():
                self._arrange(order)
            case RenewLeases() if not self._leases_are_lifted:
                host_lease.renew(self._spool.lease, order.contact)
            case LiftLeases():
                self._leases_are_lifted = True
                host_lease.renew(self._spool.lease, math.inf)
                self._unsent += map(Kept, order.attempts)
            case Acknowledge():
                self._journal.acknowledge(order.attempts)
            case Supply():
                self._launches.supply(order.digest, order.content)
            case Forget():
                self._launches.forget(in_use=[*self._flock.orders, *self._lanes])

    def _arrange(self, order: Arrange) -> None:
        scratch = order.settings.scratch
        self._scratch = f"{scratch}/rota-{self._spool.id}-" if scratch else ""
        self._flock.use_cgroups(order.settings.cgroups)
        self._watch.configure(order)
        with suppress(OSError):
            self._flock.keep_one_ready()

    def _line_up(self, order: Start) -> None:
        try:
            prepared = self._launches.prepare(order.launch, order.user)
        except Exception as error:
            self._refuse(order, "write the job's files", error)
            return
        self._lanes.line_up(order, prepared, self._loop.time())
        self._fill(order.lane)
        self._keep_ticking()

    def _fill(self, lane: Key) -> None:
        while (waiting := self._lanes.next_to_start(lane)) is not None:
            try:
                self._start(waiting.order, waiting.prepared)
            except Exception as error:
                self._lanes.vacate(lane)
                self._refuse(waiting.order, "start a process", error)

    def _refuse(self, order: Start, what: str, error: Exception) -> None:
        """An order that killed the keeper would be sent to the next one too, and so for ever."""
        code, why = SETUP_FAILED, f"cannot {what} on {self._spool.host}: "
        if isinstance(error, UnknownUser):
            why = str(error)
        elif isinstance(error, OSError):
            code, why = HOST_FAULT, f"{why}{error.strerror or error}"
        else:
            log.error("cannot start attempt %d", order.attempt, exc_info=error)
            why += str(error)
        self._report(exit_reports.not_started(order, code, why))

    def _start(self, order: Start, prepared: Prepared) -> None:
        cores = []
        if order.limits.bind:
            cores = choose_cores(
                order.resources.cpus, (each.cores for each in self._flock.busy.values())
            )
        scratch = self._scratch or f"{self._spool.scratch_of(prepared.identity)}/"
        if self._scratch and prepared.identity:  # or another user could make the folder first
            scratch += f"{secrets.token_hex(4)}-"
        run = run_of(order, prepared, scratch, cores, self._spool.lease)
        if order.kinds or order.grants:
            arrange(order, prepared, run, self._spool)
        self._flock.run(order, run)
        self._watch.started(order)

    def task_obeyed(self, order: Start) -> None:
        self._send_now(Kept(order.attempt))

    def last_seen(self, order: Start) -> set[ProcessIdentity]:
        return self._watch.last_seen(order.attempt)

    def is_unwritten(self, attempt: int) -> bool:
        return attempt in self._journal.unwritten

    def _send_now(self, report: Report) -> None:
        self._unsent.append(report)
        self._send()

    def _send_sample(self, report: Sampled) -> None:
        if self._host is not None and self._host.transport.get_write_buffer_size() < _MOST_UNREAD:
            self._send_now(report)

    def task_ended(self, report: Ended) -> None:
        """An earlier keeper may have seen this end already, and knew more of it."""
        report = self._watch.ended(report)
        self._report(self._journal.ended.get(report.attempt, report))

    def slot_freed(self, order: Start) -> None:
        self._lanes.vacate(order.lane)
        self._fill(order.lane)

        # A report costs far more than a short task, so reports gather until half of the
        # look-ahead is used up. The rest keeps the slots busy while more is on its way.
        if len(self._unsent) >= self._lanes.length(order.lane):
            self._send()
        if self._host is None:
            self._may_leave.set()
        if self._dismisser is None:
            self._dismisser = self._loop.call_later(_DISMISS_AFTER, self._dismiss)

    def _report(self, report: Ended) -> None:
        self._journal.add(report)
        self._unsent.append(report)
        self._keep_ticking()

    def _send_if_urgent(self) -> None:
        if not all(isinstance(report, Ended) for report in self._unsent):
            self._send()

    def _send(self) -> None:
        if self._unsent and self._host is not None:
            self._host.write(framing.frame(self._unsent))
            self._sent_at = self._loop.time()
        self._unsent.clear()

    def _keep_ticking(self) -> None:
        if self._ticker is None:
            self._ticker = self._loop.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        overdue = self._lanes.take_overdue(self._loop.time())
        self._unsent += map(Returned, overdue)
        if overdue or self._loop.time() - self._sent_at >= _TICK:
            self._send()
        if self._journal.sync_older_than(_SYNC_AFTER) or self._unsent or any(self._lanes):
            self._keep_ticking()

    def _dismiss(self) -> None:
        self._dismisser = None
        self._flock.dismiss_idle()
