"""Sending one cycle's tasks to hosts: into free slots, or ahead, to wait in a lane."""

from collections import deque

from rota.model.jobs.job import Job
from rota.model.units import Moment, Seconds
from rota.model.views.explanations import CycleStats
from rota.policies.backfill.timeline import Window
from rota.policies.order.job_categories import Category
from rota.policies.order.predictive import Tier
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation, Part
from rota.policies.runtime.look_ahead import is_short
from rota.state.attempts.attempt_table import Lane
from rota.state.scheduling.blocking_rules import must_leave_headroom
from rota.state.tables import Tables

# What a start is charged until the share tree has seen it, when there is nothing to go by.
_UNKNOWN_RUN_TIME: Seconds = 60.0


class Dispatcher:
    def __init__(self, tables: Tables, stats: CycleStats, now: Moment) -> None:
        self._tables, self._stats, self._now = tables, stats, now
        self._horizon = tables.settings.scheduler.look_ahead
        self._predictor = tables.jobs.backlog.ranking.predictor  # while forecasts are trusted
        self._keeps_headroom = self._predictor is not None
        # Room only shrinks within a cycle, so what is as long as a refused task is refused too.
        self._refused: dict[object, Seconds] = {}
        self._blocked: dict[Category, None] = {}
        self._open_lanes: dict[Category, deque[Lane]] = {}

    def start(self, job: Job, category: Category, length: Seconds | None = None) -> bool:
        """With `length`, it need only keep clear of reservations for that long."""
        if self._keeps_headroom and must_leave_headroom(self._tables, job, self._now):
            return False
        if length is None and self._predictor:
            length = self._predictor.length(job)
        alike, span = category.alike, category.length if length is None else length
        if alike in self._refused and span >= self._refused[alike]:
            return False
        if (allocation := self._tables.hosts.placer.place(category, self._now, length)) is None:
            self._refused[alike] = span
            return False
        self.start_on(job, allocation)
        return True

    def forget_refusals(self) -> None:
        self._refused.clear()

    def start_on(self, job: Job, allocation: Allocation) -> None:
        self._dispatch(job, allocation, self._expected(job), ahead=False)
        self._stats.started += 1
        if self._tables.hosts.changed:  # the start may have tripped a threshold
            self._tables.conditions.review(self._now)

    def send_ahead(self, job: Job, category: Category) -> bool:
        if not self._tables.attempts.has_lanes:
            return False
        expected = self._expected(job)
        if not is_short(job.spec, expected, self._horizon):
            return False

        self._recall_outranked(job, category)
        if category not in self._open_lanes:
            self._open_lanes[category] = deque(
                self._tables.attempts.lanes(category.request.resources)
            )
        lanes = self._open_lanes[category]

        # Deal the tasks out to the lanes in turn, and drop each lane once it takes no more.
        while lanes:
            lane = lanes.popleft()
            has_room = lane.work_ahead + expected <= self._horizon * lane.width
            is_moving = not lane.recalls and not lane.stalled
            if has_room and is_moving and (part := self._seat_ahead(category, lane.host)):
                self._dispatch(job, [part], expected, ahead=True)
                self._stats.sent_ahead += 1
                lanes.append(lane)
                return True
        return False

    def block(self, job: Job, category: Category) -> None:
        """Nothing that ranks lower may keep a slot from the job through look-ahead."""
        self._blocked[category] = None
        if self._predictor and self._predictor.standing(job, self._now)[0] is Tier.OVERDUE:
            self._predictor = None
        if self._tables.attempts.ahead:
            self._recall_outranked(job, category)

    def _seat_ahead(self, category: Category, host: Host) -> Part | None:
        """All but the host's CPUs and memory must be free for it now."""
        placer, (shape,) = self._tables.hosts.placer, category.shapes
        if host.kind.reacts or host.cpus.bookings or host.cpus.free < 0:
            return None
        if any(placer.could_use(blocked, host) for blocked in self._blocked):
            return None
        window = Window(self._now, self._now + category.length, is_now=True)
        for offer in shape.offers:
            seat = offer, host
            if offer.calendar or not placer.hosts_of(offer, placer.index.open) & host.bit:
                continue
            part = Part(seat, shape.least)
            taken = part.charges(offer.own, is_first=True)
            if all(pool.available(window, n) >= n for pool, n in taken) and not placer.unmet(seat):
                return part
        return None

    def _recall_outranked(self, job: Job, category: Category) -> None:
        """Take back the look-ahead that a newly ready job outranks, from hosts that it fits."""
        attempts, jobs, hosts = self._tables.attempts, self._tables.jobs, self._tables.hosts
        if not jobs.backlog.take_newcomer(job) or not attempts.ahead:
            return
        rank = jobs.backlog.ranking.rank
        others = {attempt.job for attempt in attempts.ahead.values()}
        outranked = {other for other in others if rank(job) < rank(jobs[other])}
        for attempt in attempts.ahead.values():
            if attempt.job in outranked and hosts.placer.could_use(category, hosts[attempt.host]):
                attempts.recall(attempt)

    def _expected(self, job: Job) -> Seconds:
        return self._tables.run_times.expected(job.spec) or _UNKNOWN_RUN_TIME

    def _dispatch(
        self, job: Job, allocation: Allocation, expected: Seconds, *, ahead: bool
    ) -> None:
        tables = self._tables
        is_in_lane = (
            is_short(job.spec, expected, self._horizon) and not allocation[0].seat[1].kind.reacts
        )
        forecast = None if job.spec.request.time_limit else tables.likely_duration(job)
        attempt = tables.attempts.dispatch(
            job, allocation, expected * is_in_lane, forecast, self._now, ahead=ahead
        )
        tables.jobs.backlog.note_start(job, attempt.slots, expected, self._now)
