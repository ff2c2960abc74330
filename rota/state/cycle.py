"""One scheduling cycle: which tasks go to which hosts."""

import heapq

from rota.model.jobs import Job, Request, Resources
from rota.model.units import Moment, Seconds
from rota.policies.look_ahead import is_short
from rota.policies.matching import HostMask
from rota.policies.order import Rank
from rota.state.attempts import Lane
from rota.state.hosts import Host
from rota.state.tables import Tables

# What a start is charged until the share tree has seen it, when there is nothing to go by.
_UNKNOWN_RUN_TIME: Seconds = 60.0


class Cycle:
    def __init__(self, tables: Tables, now: Moment) -> None:
        self._tables = tables
        self._backlog = tables.jobs.backlog
        self._now = now
        self._horizon = tables.settings.scheduler.look_ahead
        self._blocked: list[Resources] = []
        self._barred: HostMask | None = None
        self._open_lanes: dict[Resources, list[Lane]] = {}

    def run(self) -> None:
        # 1. The first job of each category competes.
        heads: list[tuple[Rank, Request]] = []
        for request in self._backlog:
            self._enter_head(heads, request)

        while heads:
            rank, request = heapq.heappop(heads)
            job = self._backlog.head(request)

            # 2. A start in this cycle may have cost the job's owner their place.
            if job is None or self._backlog.rank(job) != rank:
                self._enter_head(heads, request)
                continue

            # 3. Start its next task in a free slot, or else send it ahead to a busy one.
            if self.start(job) or self._send_ahead(job):
                self._enter_head(heads, request)
                continue

            # 4. Otherwise its whole category is out of this cycle, and nothing that ranks lower
            #    may keep a slot from it through look-ahead.
            self._blocked.append(request.resources)
            self._recall_outranked(job)

    def _enter_head(self, heads: list[tuple[Rank, Request]], request: Request) -> None:
        if (job := self._backlog.head(request)) is not None:
            heapq.heappush(heads, (self._backlog.rank(job), request))

    def start(self, job: Job) -> bool:
        host = self._tables.hosts.place(job.spec.request.resources)
        if host is None:
            return False
        self._dispatch(job, host, self._expected(job), ahead=False)
        return True

    def _send_ahead(self, job: Job) -> bool:
        expected = self._expected(job)
        if not is_short(job.spec, expected, self._horizon):
            return False

        self._recall_outranked(job)
        need = job.spec.request.resources
        if need not in self._open_lanes:
            self._open_lanes[need] = list(self._tables.attempts.lanes(need))
        lanes = self._open_lanes[need]

        # Deal the tasks out to the lanes in turn, and drop each lane once it takes no more.
        while lanes:
            lane = lanes.pop(0)
            has_room = lane.work_ahead + expected <= self._horizon * lane.brisk
            is_moving = not lane.recalls and not lane.stalled
            if has_room and is_moving and self._may_run_ahead_on(lane.host):
                self._dispatch(job, lane.host, expected, ahead=True)
                lanes.append(lane)
                return True
        return False

    def _may_run_ahead_on(self, host: Host) -> bool:
        while self._blocked:
            wanted = self._tables.hosts.large_enough(self._blocked.pop())
            self._barred = wanted if self._barred is None else self._barred | wanted
        return host.up and not (self._barred is not None and self._barred[host.column])

    def _recall_outranked(self, job: Job) -> None:
        """Take back the look-ahead that a newly ready job outranks, from hosts that it fits."""
        attempts, jobs, hosts = self._tables.attempts, self._tables.jobs, self._tables.hosts
        if not self._backlog.take_newcomer(job) or not attempts.ahead:
            return
        rank = self._backlog.rank(job)
        wanted = hosts.large_enough(job.spec.request.resources)
        for attempt in attempts.ahead.values():
            if rank < self._backlog.rank(jobs[attempt.job]) and wanted[hosts[attempt.host].column]:
                attempts.recall(attempt)

    def _expected(self, job: Job) -> Seconds:
        return self._tables.run_times.expected(job.spec) or _UNKNOWN_RUN_TIME

    def _dispatch(self, job: Job, host: Host, expected: Seconds, *, ahead: bool) -> None:
        tables = self._tables
        if_short = expected if is_short(job.spec, expected, self._horizon) else 0.0
        tables.attempts.dispatch(job, host, if_short, tables.settings, self._now, ahead=ahead)
        self._backlog.charge(job.spec.user, job.spec.request.resources.cpus * expected)
