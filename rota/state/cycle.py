"""One scheduling cycle: which tasks go to which hosts."""

import heapq
from collections import deque

from rota.model.jobs import Cause, Job, Request, Resources
from rota.model.units import Moment, Seconds, format_duration
from rota.policies.look_ahead import is_short
from rota.policies.matching import HostMask
from rota.policies.ranking import Rank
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
        self._heads: list[tuple[Rank, int, Request]] = []
        self._blocked: list[Resources] = []
        self._barred: HostMask | None = None
        self._open_lanes: dict[Resources, deque[Lane]] = {}

    def run(self) -> None:
        # 1. Bring priorities up to date.
        self._backlog.refresh(self._tables.hosts.slots, self._now)
        self._tables.held_back.clear()

        # 2. Starving jobs go first, and nothing passes one that has to wait for room.
        if not self._serve_starving():
            return

        # 3. The first job of each category competes.
        for request in self._backlog:
            self._enter_head(request)

        while self._heads:
            entered, _, request = heapq.heappop(self._heads)
            if request.queue in self._tables.held_back:
                continue

            # 4. A start in this cycle may have cost the job's owner their place.
            head = self._backlog.head(request)
            if head is None or head[0] > entered:
                self._enter_head(request)
                continue

            # 5. Start its next task in a free slot, or else send it ahead to a busy one.
            rank, job = head
            if self.start(job) or self._send_ahead(job, rank):
                self._enter_head(request)
                continue

            # 6. Otherwise its whole category is out of this cycle.
            self._block(job, rank)

    def _enter_head(self, request: Request) -> None:
        if (head := self._backlog.head(request)) is not None:
            heapq.heappush(self._heads, (head[0], head[1].id, request))

    def _serve_starving(self) -> bool:
        """False if a starving job is left waiting."""
        while (job := self._most_starved()) is not None:
            if not self.start(job):
                waited = format_duration(self._now - job.progress.waiting_since)
                cause = Cause(
                    "behind_starving", f"job {job.id} has waited {waited}, and goes first"
                )
                self._tables.held_back[None] = cause
                return False
        return True

    def _most_starved(self) -> Job | None:
        limit = self._tables.settings.order.max_starve
        if limit is None:
            return None
        for job in self._backlog.longest_waiting():
            if self._now - job.progress.waiting_since <= limit:
                break
            if self._could_ever_start(job) and not self._backlog.is_capped(job.spec.user):
                return job
        return None

    def _could_ever_start(self, job: Job) -> bool:
        return self._tables.hosts.has_host_for(job.spec.request.resources)

    def _block(self, job: Job, rank: Rank) -> None:
        """Nothing that ranks lower may keep a slot from the job through look-ahead."""
        self._blocked.append(job.spec.request.resources)
        self._recall_outranked(job, rank)
        if self._tables.settings.order.policy == "strict_fifo" and self._could_ever_start(job):
            cause = Cause(
                "behind_earlier", f"job {job.id} came first to its queue, and waits for room"
            )
            self._tables.held_back[job.spec.request.queue] = cause

    def start(self, job: Job) -> bool:
        host = self._tables.hosts.place(job.spec.request.resources)
        if host is None:
            return False
        self._dispatch(job, host, self._expected(job), ahead=False)
        return True

    def _send_ahead(self, job: Job, rank: Rank) -> bool:
        expected = self._expected(job)
        if not is_short(job.spec, expected, self._horizon):
            return False

        self._recall_outranked(job, rank)
        need = job.spec.request.resources
        if need not in self._open_lanes:
            self._open_lanes[need] = deque(self._tables.attempts.lanes(need))
        lanes = self._open_lanes[need]

        # Deal the tasks out to the lanes in turn, and drop each lane once it takes no more.
        while lanes:
            lane = lanes.popleft()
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

    def _recall_outranked(self, job: Job, rank: Rank) -> None:
        """Take back the look-ahead that a newly ready job outranks, from hosts that it fits."""
        attempts, jobs, hosts = self._tables.attempts, self._tables.jobs, self._tables.hosts
        if not self._backlog.take_newcomer(job) or not attempts.ahead:
            return
        wanted = hosts.large_enough(job.spec.request.resources)
        others = {attempt.job for attempt in attempts.ahead.values()}
        outranked = {other for other in others if rank < self._backlog.ranking.rank(jobs[other])}
        for attempt in attempts.ahead.values():
            if attempt.job in outranked and wanted[hosts[attempt.host].column]:
                attempts.recall(attempt)

    def _expected(self, job: Job) -> Seconds:
        return self._tables.run_times.expected(job.spec) or _UNKNOWN_RUN_TIME

    def _dispatch(self, job: Job, host: Host, expected: Seconds, *, ahead: bool) -> None:
        tables = self._tables
        if_short = expected if is_short(job.spec, expected, self._horizon) else 0.0
        tables.attempts.dispatch(job, host, if_short, tables.settings, self._now, ahead=ahead)
        self._backlog.note_start(job, expected, self._now)
