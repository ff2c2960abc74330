"""Connects the real state machine to simulated hosts, on which a task ends after its run time."""

import heapq
import math
from collections.abc import Callable

from msgspec.structs import replace

from rota.config.order_plugins import load_order
from rota.config.submit_hook import SubmitHook
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.usage import HostLoad, Usage
from rota.model.jobs.job import Cause, Job, JobSpec
from rota.model.messages.events import HostReported, HostUp
from rota.model.messages.host_orders import HostOrder, Start, Stop, Suspend
from rota.model.messages.host_reports import (
    STOPPED,
    Ended,
    HostReport,
    Inventory,
    Sampled,
    StillOnHost,
)
from rota.model.messages.store_changes import Archive, Changes, Snapshot
from rota.model.units import Moment, Seconds
from rota.state.machine import ClusterState
from rota.state.tables import Externals

# A log does not say who was an operator.
_EXTERNALS = Externals(load_order, SubmitHook, starter="*")
_IDLE = HostLoad(0.0, (0, 0, 0), 0, 2**59, 0, 0, None, "", "")
_NO_USAGE = Usage()
_STOPPED = Cause(STOPPED, "")


class _NoArchive:
    def reasons(self, job_id: int, index: int) -> list[str | None]:
        return []

    def specs_with_failed_dependencies(self) -> list[tuple[int, JobSpec]]:
        return []

    def held_since(self, since: Moment) -> dict[tuple[str, str], tuple[float, float]]:
        return {}

    def job(self, job_id: int) -> Job | None:
        return None


class SimulatedCluster:
    def __init__(
        self,
        snapshot: Snapshot,
        run_time: Callable[[Start], Seconds],
        now: Moment,
        archive: Archive | None = None,
    ) -> None:
        """`run_time` is called only when a task starts, and the state machine never sees it."""
        if (access := snapshot.settings.access).strict_projects is None:  # Accept a log's projects.
            access = replace(access, strict_projects=False)
            snapshot.settings = replace(snapshot.settings, access=access)
        self.state = ClusterState(snapshot, archive or _NoArchive(), _EXTERNALS, now)
        self._run_time = run_time
        self._ends: list[tuple[Moment, int, int]] = []  # a heap of (end, job, attempt)
        self._running: dict[int, tuple[str, int, Moment, Moment]] = {}  # (host, job, start, end)
        self._suspended: dict[int, Moment] = {}  # since when, by attempt
        self._preempted: dict[int, Cause | None] = {}  # how each will end, by attempt
        self._other_hosts: dict[int, list[str]] = {}  # a parallel task's hosts after the first
        self._reports: dict[str, list[HostReport]] = {}  # not yet delivered, by host

    def connect(self, host: HostInfo, now: Moment) -> None:
        self.state.notify(HostUp(host, Inventory(host.incarnation, [], [])), now)
        self.state.notify(HostReported(host.name, [Sampled(_IDLE, [])]), now)

    @property
    def next_end(self) -> Moment:
        if self._reports:
            return -math.inf
        while self._ends and not self._is_current(self._ends[0]):
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    def report_ends(self, now: Moment) -> None:
        while self._ends and self._ends[0][0] <= now:
            if self._is_current(entry := heapq.heappop(self._ends)):
                end, _, attempt = entry
                self._end(attempt, end, self._preempted.get(attempt))
        while self._reports:
            self.state.notify(HostReported(*self._reports.popitem()), now)

    def apply_orders(self, changes: Changes, now: Moment) -> None:
        for host, orders in changes.orders.items():
            for order in orders:
                self._apply_order(host, order, now)

    def _apply_order(self, host: str, order: HostOrder, now: Moment) -> None:
        if isinstance(order, Start) and order.rank:
            self._other_hosts.setdefault(order.attempt, []).append(host)
        elif isinstance(order, Start):
            self._schedule_end(order.attempt, host, order.job, now, now + self._run_time(order))
        elif isinstance(order, Stop) and order.attempt in self._running:
            self._stop(order, now)
        elif isinstance(order, Suspend) and self._running.get(order.attempt, ("",))[0] == host:
            self._reports.setdefault(host, []).append(StillOnHost(order.attempt))
            if not order.suspended:
                self._resume(order.attempt, now)
            elif order.attempt not in self._preempted:
                self._suspended[order.attempt] = now

    def _stop(self, order: Stop, now: Moment) -> None:
        """A preempted task ignores its warning, so it runs on until its grace time is over."""
        attempt = order.attempt
        self._resume(attempt, now)
        host, job, start, end = self._running[attempt]
        if order.grace is None:
            self._end(attempt, now, _STOPPED)
        elif attempt not in self._preempted:  # Each of its hosts gets the order.
            self._reports.setdefault(host, []).append(StillOnHost(attempt))
            self._preempted[attempt] = None
            if now + order.grace < end:
                self._preempted[attempt] = _STOPPED
                self._schedule_end(attempt, host, job, start, now + order.grace)

    def _resume(self, attempt: int, now: Moment) -> None:
        if attempt in self._suspended:
            host, job, start, end = self._running[attempt]
            self._schedule_end(attempt, host, job, start, end + now - self._suspended.pop(attempt))

    def _schedule_end(self, attempt: int, host: str, job: int, start: Moment, end: Moment) -> None:
        self._running[attempt] = host, job, start, end
        heapq.heappush(self._ends, (end, job, attempt))

    def _is_current(self, entry: tuple[Moment, int, int]) -> bool:
        """An entry of the heap is out of date if its task was stopped or suspended since."""
        end, _, attempt = entry
        running = self._running.get(attempt)
        return running is not None and running[3] == end and attempt not in self._suspended

    def _end(self, attempt: int, now: Moment, cause: Cause | None) -> None:
        host, _, start, _ = self._running.pop(attempt)
        self._preempted.pop(attempt, None)
        report = Ended(attempt, start, now, 0 if cause is None else None, _NO_USAGE, cause)
        for each in (*self._other_hosts.pop(attempt, ()), host):
            self._reports.setdefault(each, []).append(report)
