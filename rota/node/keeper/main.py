"""Runs the keeper, which is the daemon that runs a host's tasks whatever happens to Ray.

It serves one host actor at a time, and exits when it has neither a host actor nor a task. All
that it knows is on disk, so a new keeper can take over from it at any moment.
"""

import asyncio
import importlib
import logging
import math
import os
import secrets
from contextlib import suppress
from itertools import count

from rota.model import dialects
from rota.model.messages import host_orders, host_reports
from rota.model.messages.host_orders import ApplySettings, HostOrder, Start, Stop
from rota.model.messages.host_reports import Ended, HostReport, Inventory, Returned, StillOnHost
from rota.model.settings.site import ExecutionSettings
from rota.node.confine.task_confinement import TaskConfinement
from rota.node.keeper import code_version, framing
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.keeper.journal import Journal
from rota.node.keeper.query_server import QueryServer
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.keeper.shepherd_watchdog import check_shepherds
from rota.node.keeper.sockets import KeeperSockets
from rota.node.keeper.start_queue import QueueKey, StartQueues
from rota.node.processes import ProcessIdentity
from rota.node.shepherd import host_lease
from rota.node.spool import Spool
from rota.node.tasks import exit_reports
from rota.node.tasks.launch_cache import LaunchCache, PreparedLaunch
from rota.node.tasks.run_builder import build_run
from rota.node.usage.monitor import TaskMonitor
from rota.node.user_identity import UnknownUser

_FIRST_CONNECTION_TIMEOUT = 30.0
_TICK = 0.1  # The timer runs only while look-ahead tasks wait or ends are unacknowledged.
_SYNC_AFTER = 0.5
_STOP_IDLE_AFTER = 60.0
_REPAIR_EVERY = 1.0
_MOST_UNREAD = 1 << 20  # A host actor with more unread bytes than this gets no more samples.

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._loop = asyncio.get_running_loop()
        self._journal = Journal(spool)
        self._launches = LaunchCache(spool)
        self._queues = StartQueues()
        self._children = ChildProcesses()
        self._pool = ShepherdPool(spool, self._children, self)
        self._monitor = TaskMonitor(spool, self._pool, self._children)
        self._confinement = TaskConfinement(self._pool.cgroup, self._monitor.gpus)
        queries = QueryServer(self._pool, self._monitor)
        self._sockets = KeeperSockets(spool, self._serve_host, queries.serve_connection)
        self._scratch = ""
        self._leases_are_lifted = False
        self._host: asyncio.StreamWriter | None = None
        self._unsent: list[HostReport] = []
        self._sent_at = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._may_exit = asyncio.Event()
        self._is_exiting = False

    async def serve(self) -> None:
        await self._pool.adopt()
        for order in self._pool.orders:
            self._queues.adopt(order)
            self._monitor.started(order)
        self._journal.sync()

        await self._sockets.open()
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(self._monitor.sample_forever(self._send_sample)),
                group.create_task(self._monitor.check_limits_forever()),
                group.create_task(self._repair_forever()),
            ]
            await self._serve_while_needed()
            for task in tasks:
                task.cancel()
        await self._shut_down()

    async def _serve_while_needed(self) -> None:
        self._loop.call_later(_FIRST_CONNECTION_TIMEOUT, self._may_exit.set)
        while True:
            await self._may_exit.wait()
            self._may_exit.clear()
            if self._host is None and not self._pool.busy:
                self._is_exiting = True
                self._sockets.close()
                return

    async def _repair_forever(self) -> None:
        """Repairs the faults that no event tells the keeper about."""
        await asyncio.sleep(_REPAIR_EVERY)
        # Importing these at start-up would slow it, and an upgrade may come before first use.
        importlib.import_module("rota.node.kinds.registry")
        for dialect in dialects.DIALECTS.values():
            dialects.hook(dialect, "task_environment")
        for check_number in count(1):
            check_shepherds(self._spool, self._pool, check_number)
            self._journal.recover()
            self._pool.remove_retained_files()
            failure, spool = self._journal.failure, self._spool.path
            self._monitor.spool_problem = failure and f"cannot write to {spool}: {failure}"
            if await self._sockets.reopen_if_gone():
                self._pool.stop_idle(keep=0)  # Their sockets have gone too.
            await asyncio.sleep(_REPAIR_EVERY)

    async def _shut_down(self) -> None:
        self._monitor.configure(ApplySettings(ExecutionSettings()))  # This stops the load sensors.
        self._journal.close()
        self._launches.forget(in_use=())
        self._pool.stop_idle(keep=0)
        self._pool.cgroup.release_session()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._children.reap():
                    await asyncio.sleep(0.005)
        self._pool.cgroup.remove()

    async def _serve_host(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._is_exiting:  # The host actor connected just as the sockets closed, and will retry.
            writer.close()
            return
        self._disconnect_host()
        self._host, self._leases_are_lifted = writer, False
        self._launches.forget(in_use=self._pool.orders)
        ended = sorted(self._journal.ended.values(), key=lambda report: report.ended_at)
        busy = self._pool.busy
        suspended = [attempt for attempt, shepherd in busy.items() if shepherd.is_suspended]
        inventory = Inventory(self._spool.incarnation, list(busy), ended, suspended, os.getpid())
        writer.write(framing.frame(framing.Hello(framing.VERSION, inventory, code_version.RUNNING)))

        try:
            while True:
                orders = framing.decode_orders(await framing.read_frame(reader))
                for order in orders:
                    if isinstance(order, ApplySettings):  # Tasks need the GPUs to be known.
                        await self._monitor.gpus.offer(order.gpus)
                if self._host is not writer:
                    break  # The inventory that the next host actor was given must stay true.
                for order in orders:
                    self._handle_order(order)
                if not all(isinstance(report, Ended) for report in self._unsent):
                    self._send()  # Only ends may wait for a batch.
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            if self._host is writer:
                self._disconnect_host()
                self._may_exit.set()

    def _disconnect_host(self) -> None:
        """Drops the tasks that have not started. The next inventory omits them, so they requeue."""
        if self._host is not None:
            self._host.close()
        self._host = None
        self._queues.take_overdue(math.inf)
        self._unsent.clear()

    def _handle_order(self, order: HostOrder) -> None:
        match order:
            case Start():
                self._enqueue(order)
            case host_orders.Recall() | Stop():
                taken_out = self._queues.remove(order.attempt)
                self._unsent.append((Returned if taken_out else StillOnHost)(order.attempt))
                if isinstance(order, Stop) and (shepherd := self._pool.busy.get(order.attempt)):
                    shepherd.stop(order)
            case host_orders.Suspend():
                if shepherd := self._pool.busy.get(order.attempt):
                    shepherd.is_suspended = order.suspended
                    shepherd.send(("suspend" if order.suspended else "resume", None))
            case host_orders.Warn():
                if shepherd := self._pool.busy.get(order.attempt):
                    shepherd.send(("warn", order.signal))
            case host_orders.SendSignal():
                if shepherd := self._pool.busy.get(order.attempt):
                    shepherd.send(("signal", (order.signal, order.to, order.step)))
            case host_orders.SetTimeLimit():
                if shepherd := self._pool.busy.get(order.attempt):
                    shepherd.set_time_limit(order.time_limit)
            case host_orders.UpdateTickets():
                for attempt in order.tickets.keys() & self._pool.busy.keys():
                    self._monitor.tickets[attempt] = order.tickets[attempt]
            case ApplySettings():
                self._configure(order)
            case host_orders.RenewLeases() if not self._leases_are_lifted:
                host_lease.renew(self._spool.lease, order.contact)
            case host_orders.LiftLeases():
                self._leases_are_lifted = True
                host_lease.renew(self._spool.lease, math.inf)
                self._unsent += map(StillOnHost, order.attempts)
            case host_orders.Acknowledge():
                self._journal.acknowledge(order.attempts)
            case host_orders.CacheBlob():
                self._launches.supply(order.digest, order.content)
            case host_orders.ClearBlobCache():
                self._launches.forget(in_use=[*self._pool.orders, *self._queues])

    def _configure(self, order: ApplySettings) -> None:
        scratch = order.settings.scratch
        self._scratch = f"{scratch}/rota-{self._spool.id}-" if scratch else ""
        self._pool.use_cgroups(order.settings.cgroups)
        self._confinement.settings = order.settings
        self._monitor.configure(order)
        with suppress(OSError):
            self._pool.keep_one_ready()

    def _enqueue(self, order: Start) -> None:
        try:
            prepared = self._launches.prepare(order.launch, order.user)
        except Exception as error:
            self._report_not_started(order, "write the job's files", error)
            return
        self._queues.enqueue(order, prepared, self._loop.time())
        self._start_waiting(order.start_queue_key)
        self._keep_ticking()

    def _start_waiting(self, queue: QueueKey) -> None:
        while (waiting := self._queues.next_to_start(queue)) is not None:
            try:
                self._start(waiting.order, waiting.prepared)
            except Exception as error:
                self._queues.free_slot(queue)
                self._report_not_started(waiting.order, "start a process", error)

    def _report_not_started(self, order: Start, what: str, error: Exception) -> None:
        """No error may kill the keeper here, since the same order would then kill the next one."""
        code, why = host_reports.SETUP_FAILED, f"cannot {what} on {self._spool.host}: "
        if isinstance(error, UnknownUser):
            why = str(error)
        elif isinstance(error, OSError):
            code, why = host_reports.HOST_FAULT, f"{why}{error.strerror or error}"
        else:
            log.error("cannot start attempt %d", order.attempt, exc_info=error)
            why += str(error)
        self._report(exit_reports.not_started(order, code, why))

    def _start(self, order: Start, prepared: PreparedLaunch) -> None:
        cores = self._confinement.cores(order, self._pool.bound_cores) if order.limits.bind else []
        scratch = self._scratch or f"{self._spool.scratch_parent(prepared.identity)}/"
        if self._scratch and prepared.identity:  # Another user must not be able to guess the name.
            scratch += f"{secrets.token_hex(4)}-"
        gpus = self._monitor.gpus.grant(order.gpus)
        run = build_run(order, prepared, self._spool, scratch, cores, gpus)
        if self._pool.group is not None:
            run["cgroup_limits"] = self._confinement.cgroup_limits(order, cores)
        self._pool.run(order, run)
        self._monitor.started(order)

    def task_suspended_or_resumed(self, order: Start) -> None:
        self._send(StillOnHost(order.attempt))

    def last_seen(self, order: Start) -> set[ProcessIdentity]:
        meter = self._monitor.meters.get(order.attempt)
        return meter.process_tree if meter else set()

    def is_unwritten(self, attempt: int) -> bool:
        return attempt in self._journal.unwritten

    def _send_sample(self, report: HostReport) -> None:
        if self._host is not None and self._host.transport.get_write_buffer_size() < _MOST_UNREAD:
            self._send(report)

    def task_ended(self, report: Ended) -> None:
        """If an earlier keeper has recorded this end, its report is the more complete one."""
        report = self._monitor.ended(report)
        self._report(self._journal.ended.get(report.attempt, report))

    def slot_freed(self, order: Start) -> None:
        self._queues.free_slot(order.start_queue_key)
        self._start_waiting(order.start_queue_key)

        # A report costs far more than a short task, so reports gather until half of the
        # look-ahead is used up. The rest keeps the slots busy while more is on its way.
        if len(self._unsent) >= self._queues.length(order.start_queue_key):
            self._send()
        if self._host is None:
            self._may_exit.set()
        if self._idle_timer is None:
            self._idle_timer = self._loop.call_later(_STOP_IDLE_AFTER, self._stop_idle_shepherds)

    def _report(self, report: Ended) -> None:
        self._journal.add(report)
        self._unsent.append(report)
        self._keep_ticking()

    def _send(self, *reports: HostReport) -> None:
        """Sends the reports that have gathered, and then these."""
        self._unsent += reports
        if self._unsent and self._host is not None:
            self._host.write(framing.frame(self._unsent))
            self._sent_at = self._loop.time()
        self._unsent.clear()

    def _keep_ticking(self) -> None:
        if self._ticker is None:
            self._ticker = self._loop.call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._ticker = None
        overdue = self._queues.take_overdue(self._loop.time())
        self._unsent += map(Returned, overdue)
        if overdue or self._loop.time() - self._sent_at >= _TICK:
            self._send()
        if self._journal.sync_older_than(_SYNC_AFTER) or self._unsent or any(self._queues):
            self._keep_ticking()

    def _stop_idle_shepherds(self) -> None:
        self._idle_timer = None
        self._pool.stop_idle()
