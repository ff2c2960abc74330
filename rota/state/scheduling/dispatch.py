"""Sends one cycle's tasks to hosts: into free slots, or as look-ahead into a start queue."""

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
from rota.state.attempts.attempt_table import StartQueue
from rota.state.scheduling.head_of_line import must_leave_headroom
from rota.state.tables import Tables

# A start is charged this run time until the share tree sees it, if its job has no history.
_UNKNOWN_RUN_TIME: Seconds = 60.0


class Dispatcher:
    def __init__(self, tables: Tables, stats: CycleStats, now: Moment) -> None:
        self._tables, self._stats, self._now = tables, stats, now
        self._horizon = tables.settings.scheduler.look_ahead
        self._predictor = tables.jobs.backlog.ranking.predictor  # while forecasts are trusted
        self._keeps_headroom = self._predictor is not None
        # Room only shrinks within a cycle, so a task as long as a refused one is refused too.
        self._refused: dict[object, Seconds] = {}
        self._blocked: dict[Category, None] = {}
        self._open_start_queues: dict[Category, deque[StartQueue]] = {}

    def start(self, job: Job, category: Category, length: Seconds | None = None) -> bool:
        """Starts a task if it fits. With `length`, it must fit for only that long."""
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
        if self._tables.hosts.changed:  # The start may have exceeded a threshold.
            self._tables.queue_states.review(self._now)

    def send_ahead(self, job: Job, category: Category) -> bool:
        if not self._tables.attempts.has_start_queues:
            return False
        expected = self._expected(job)
        if not is_short(job.spec, expected, self._horizon):
            return False

        self._recall_outranked(job, category)
        if (start_queues := self._open_start_queues.get(category)) is None:
            start_queues = deque(self._tables.attempts.start_queues(category.request.resources))
            self._open_start_queues[category] = start_queues

        # Fill the start queues in turn, and drop each one once it takes no more.
        while start_queues:
            start_queue = start_queues.popleft()
            has_room = start_queue.work_ahead + expected <= self._horizon * start_queue.width
            is_moving = not start_queue.recalls and not start_queue.stalled
            if has_room and is_moving and (part := self._place_ahead(category, start_queue.host)):
                self._dispatch(job, [part], expected, ahead=True)
                self._stats.sent_ahead += 1
                start_queues.append(start_queue)
                return True
        return False

    def block(self, job: Job, category: Category) -> None:
        """Notes that a job cannot start, so that no lower job's look-ahead keeps a slot from it."""
        self._blocked[category] = None
        if self._predictor and self._predictor.tier_and_cost(job, self._now)[0] is Tier.OVERDUE:
            self._predictor = None
        if self._tables.attempts.ahead:
            self._recall_outranked(job, category)

    def _place_ahead(self, category: Category, host: Host) -> Part | None:
        """Everything but the host's CPUs and memory must be free for a look-ahead task now."""
        placer, (resolved,) = self._tables.hosts.placer, category.alternatives
        if host.host_class.reacts_to_tasks or host.cpus.bookings or host.cpus.free < 0:
            return None
        if self._blocked and any(placer.could_use(blocked, host) for blocked in self._blocked):
            return None
        window = Window(self._now, self._now + category.length, is_now=True)
        for match in resolved.matches:
            if match.calendar or not placer.hosts_of(match, placer.index.open) & host.bit:
                continue
            part = Part(match, host, resolved.min_slots)
            taken = part.charges(match.ahead, is_first=True)
            if taken and any(pool.available(window, amount) < amount for pool, amount in taken):
                continue
            if not (match.live_requested and placer.unmet((match, host))):
                return part
        return None

    def _recall_outranked(self, job: Job, category: Category) -> None:
        """Recalls the look-ahead that a newly ready job outranks, from the hosts that it fits."""
        attempts, jobs, hosts = self._tables.attempts, self._tables.jobs, self._tables.hosts
        if job not in jobs.backlog.newly_ready:
            return
        jobs.backlog.newly_ready.remove(job)
        rank = jobs.backlog.ranking.rank
        own, others = rank(job), {attempt.job for attempt in attempts.ahead.values()}
        outranked = {other for other in others if own < rank(jobs[other])}
        for attempt in attempts.ahead.values():
            if attempt.job in outranked and hosts.placer.could_use(category, hosts[attempt.host]):
                attempts.recall(attempt)

    def _expected(self, job: Job) -> Seconds:
        return self._tables.run_times.expected(job.spec) or _UNKNOWN_RUN_TIME

    def _dispatch(
        self, job: Job, allocation: Allocation, expected: Seconds, *, ahead: bool
    ) -> None:
        tables = self._tables
        reacts = allocation[0].host.host_class.reacts_to_tasks
        is_queued = ahead or (is_short(job.spec, expected, self._horizon) and not reacts)
        short = expected if is_queued else 0.0
        forecast = None if job.spec.request.time_limit else tables.likely_duration(job)
        attempt = tables.attempts.dispatch(job, allocation, short, forecast, self._now, ahead=ahead)
        tables.jobs.backlog.note_start(job, attempt.total, expected, self._now)
