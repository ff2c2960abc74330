"""Replays one workload under one policy.

At each instant, all tasks that are due end, then all new jobs arrive, and then one cycle runs.
"""

import math
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.jobs.attempts import Grant
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import Resources
from rota.model.jobs.states import State
from rota.model.messages.events import DecayedUsage, Submit
from rota.model.messages.host_orders import Start
from rota.model.messages.store_changes import Changes, Snapshot
from rota.model.settings.ordering import CLASSIC_ORDERS
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.model.users import Caller
from rota.policies.order.sort_keys import FAIR_SHARE
from rota.policies.order.usage_decay import AttemptUsage, Ledger
from rota.simulator.job_requests import JobRequests
from rota.simulator.simulated_cluster import SimulatedCluster
from rota.simulator.unsupported_settings import for_one_host, unix_groups_of
from rota.simulator.workload import TraceJob, Workload

_USAGE_INTERVAL: Seconds = 60.0
_GIVE_UP_AFTER: Seconds = 400 * 86400.0  # with no arrival and nothing running
_PROGRESS_EVERY = 500  # jobs


class ScheduledJob(NamedTuple):
    job: TraceJob
    start: Moment
    end: Moment


class ScheduledAttempt(NamedTuple):
    job: TraceJob
    start: Moment
    end: Moment
    grants: tuple[Grant, ...]
    was_preempted: bool  # Its work is lost, and the job runs again from its beginning.

    @property
    def gpus(self) -> float:
        return sum(grant.resources.gpus for grant in self.grants)


class Schedule(NamedTuple):
    placed: list[ScheduledJob]  # the last attempt of each job that finished, by submission
    unplaced: Counter[str]  # by reason
    cut_short: int  # how many jobs a time limit ended before they had run as long as in the log
    attempts: list[ScheduledAttempt]  # in the order in which they ended
    left_out: list[TraceJob]  # the jobs that `unplaced` counts


def replay(
    workload: Workload, settings: Settings, progress: Callable[[int], None] | None = None
) -> Schedule:
    return _Replay(workload, settings).run(progress)


class _Replay:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        if workload.is_one_host:
            settings = for_one_host(settings)
        scheduler = replace(settings.scheduler, look_ahead=0.0, record=None, first_job_id=1)
        job_settings = replace(settings.jobs, submit_hook=None)
        self._settings = settings = replace(settings, scheduler=scheduler, jobs=job_settings)
        self._jobs, self._epoch = workload.jobs, workload.epoch
        self._submitted: list[TraceJob] = []  # The job with id n is at index n - 1.
        self._placed: dict[int, ScheduledJob] = {}
        self._unplaced: Counter[str] = Counter()
        self._refused: list[TraceJob] = []
        self._attempts: list[ScheduledAttempt] = []
        self._cut_short = 0
        self._requests = JobRequests(workload, settings)
        self._unix_groups = {name: unix_groups_of(each) for name, each in settings.queues.items()}

        began = self._epoch + (workload.jobs[0].submit if workload.jobs else 0.0)
        self._cluster = SimulatedCluster(Snapshot(settings), self._run_time, began)
        for host in workload.hosts:
            self._cluster.connect(host, began)

        order = settings.order
        needs_usage = order.policy not in CLASSIC_ORDERS or FAIR_SHARE in order.sort_by
        self._ledger = Ledger(began) if needs_usage and settings.tickets.share_tree else None
        self._ended: list[AttemptUsage] = []
        self._usage_versions = count(1)

    def run(self, progress: Callable[[int], None] | None) -> Schedule:
        cluster, state, jobs = self._cluster, self._cluster.state, self._jobs
        position, now, last_busy = 0, -math.inf, -math.inf
        while True:
            arrival = self._epoch + jobs[position].submit if position < len(jobs) else math.inf
            soonest, deadline = min(arrival, cluster.next_end), state.next_deadline
            if soonest < math.inf:
                last_busy = max(now, soonest)
            elif (
                deadline is None
                or deadline > last_busy + _GIVE_UP_AFTER
                or len(self._placed) == len(self._submitted)
            ):
                break
            now = max(now, soonest if deadline is None else min(soonest, deadline))

            cluster.report_ends(now)
            while position < len(jobs) and self._epoch + jobs[position].submit <= now:
                self._submit(jobs[position], now)
                position += 1
                if progress is not None and not position % _PROGRESS_EVERY:
                    progress(len(self._placed))
            if self._ledger is not None:
                self._report_usage(self._ledger, now)
            changes = state.advance(now)
            state.committed()
            self._record_ends(changes)
            cluster.apply_orders(changes, now)

        return self._schedule()

    def _schedule(self) -> Schedule:
        stuck = [job for key, job in enumerate(self._submitted, 1) if key not in self._placed]
        preempted = {each.job.number for each in self._attempts if each.was_preempted}
        self._unplaced.update(
            "never started again" if job.number in preempted else "never started" for job in stuck
        )
        placed = [self._placed[key] for key in sorted(self._placed)]
        left_out = self._refused + stuck
        return Schedule(placed, self._unplaced, self._cut_short, self._attempts, left_out)

    def _run_time(self, order: Start) -> Seconds:
        """A task ends at its time limit, whether that is its own or its queue's."""
        job = self._submitted[order.job - 1]
        if order.time_limit is None or job.run <= order.time_limit:
            return job.run
        self._cut_short += 1
        self._submitted[order.job - 1] = replace(job, run=order.time_limit)
        return order.time_limit

    def _submit(self, job: TraceJob, now: Moment) -> None:
        spec = JobSpec(job.user, "", b"", self._requests.of(job), project=job.project)
        caller = Caller(job.user, self._unix_groups.get(job.queue, frozenset()))
        command = Submit(caller, spec, immediate=job.is_immediate, explains_refusal=False)
        try:
            self._cluster.state.command(command, now)
        except Refused as refusal:
            self._unplaced[f"refused: {str(refusal).partition('. ')[0]}"] += 1
            self._refused.append(job)
        else:
            self._submitted.append(job)

    def _record_ends(self, changes: Changes) -> None:
        for record in changes.records:
            key, start, end = record.attempt.job, record.started_at, record.ended_at
            ran = ScheduledJob(self._submitted[key - 1], start - self._epoch, end - self._epoch)
            was_preempted = record.state is not State.SUCCEEDED  # No simulated task fails.
            self._attempts.append(ScheduledAttempt(*ran, record.attempt.grants, was_preempted))
            if not was_preempted:
                self._placed[key] = ran
            if self._ledger is not None:
                self._ended.append(_usage_of(record.spec, record.attempt.total, start, end))

    def _report_usage(self, ledger: Ledger, now: Moment) -> None:
        """Reports decayed usage as the share tree would, but only if several jobs are waiting."""
        tables, shares = self._cluster.state.tables, self._settings.shares
        if now - ledger.at < _USAGE_INTERVAL or len(tables.jobs.backlog) < 2:
            return
        ledger.advance(now, shares.half_life)
        while self._ended:
            ledger.charge(self._ended.pop(), shares.half_life)
        with_running = Ledger(now, 0, dict(ledger.usage))
        for attempt in tables.attempts:
            spec, start = tables.jobs[attempt.job].spec, attempt.started_at or now
            with_running.charge(_usage_of(spec, attempt.total, start, now), shares.half_life)
        usage = DecayedUsage(next(self._usage_versions), with_running.weighted(shares.usage))
        self._cluster.state.notify(usage, now)


def _usage_of(spec: JobSpec, held: Resources, start: Moment, end: Moment) -> AttemptUsage:
    """Assumes that the task keeps all its CPUs busy."""
    return AttemptUsage(*spec.account, start, end, held.cpus, held.gpus, held.cpus * (end - start))
