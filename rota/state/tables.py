"""The parts of the cluster's state, which the steps of the state machine work on together."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import Job, JobSpec, Request
from rota.model.messages.events import Standing
from rota.model.messages.store_changes import Archive, Snapshot
from rota.model.priority import OrderFunction
from rota.model.settings.ordering import BUILT_IN_ORDERS, PREDICTIVE_ORDER
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.policies.backfill.reservations import Plan
from rota.policies.backfill.runtime_forecast import Forecaster
from rota.policies.order.backlog import Backlog
from rota.policies.order.predictive import Predictor
from rota.policies.runtime.look_ahead import RunTimes
from rota.state.attempts.allocations import Holds
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.attempts.suspension import Suspensions
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.launchable_hosts import Prospects
from rota.state.hosts.quarantine import Quarantine
from rota.state.hosts.queue_states import Conditions
from rota.state.jobs.dependencies import Gates
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox
from rota.state.reservations.reservation_table import Reservations

# From a job and the blobs that came with it: the job as the site wants it, and notes on that.
SubmitHook = Callable[[JobSpec, Mapping[bytes, bytes]], tuple[JobSpec, list[str]]]
# A request with its CPU time, and the options that were filled in.
Routed = tuple[Request, Seconds | None, tuple[str, ...]]


class Outside(NamedTuple):
    """What the state machine cannot do or know itself. The stopwatch times a cycle's phases."""

    load_order: Callable[[str], OrderFunction]
    load_hook: Callable[[str], SubmitHook]
    stopwatch: Callable[[], Seconds] | None = None
    starter: str = ""  # the user who started the cluster
    head: str = ""  # the host that the scheduler runs on


class Tables:
    def __init__(self, snapshot: Snapshot, archive: Archive, outside: Outside, now: Moment) -> None:
        self.settings = snapshot.settings
        self.outside = outside
        self.closed = False
        self.clock = snapshot.clock
        self.outbox = Outbox()
        self.run_times = RunTimes()
        self.forecasts = Forecaster(snapshot.past_runs)
        self.standing = Standing(0, {})
        self.routes: dict[Hashable, Routed] = {}
        self.hook: SubmitHook | None = None  # loaded when it is first needed

        # Every host is down until it says otherwise, and its grace time starts now: the time
        # without a scheduler is not held against it.
        self.hosts = HostTable(self._settings_for_hosts())
        if self.hosts.take_names(snapshot.hosts):
            self.hosts.configure(self._settings_for_hosts())
        self.prospects = Prospects(self.hosts, [])
        for info in snapshot.hosts:
            self.hosts.mark_down(self.hosts.describe(info), now)
        self.conditions = Conditions(self.hosts, snapshot.marks, self.outbox)
        self.reservations = Reservations(snapshot, self.hosts, self.outbox)
        self.reservations.restore()

        self.holds = Holds(self.hosts)
        self.jobs = JobTable(snapshot, archive, self.outbox, self._new_backlog())
        self.attempts = AttemptTable(
            snapshot, self.jobs, self.hosts, self.holds, self.outbox, outside.head
        )
        self.suspensions = Suspensions(self.jobs, self.hosts, self.attempts, self.conditions)
        self.quarantine = Quarantine(self.hosts, self.jobs)
        self._restore_holds(now)
        self.jobs.number_from(self.settings.scheduler.first_job_id)
        self.gates = Gates(self.jobs)
        for job in snapshot.jobs:
            if job.spec.dependencies or job.spec.start_at is not None:
                self.gates.watch(job, now)

    def configure(self, settings: Settings, now: Moment) -> None:
        self.settings = self.outbox.changes.settings = settings
        self.jobs.number_from(settings.scheduler.first_job_id)
        self.refurnish(now)
        self.quarantine.reconfigure()

    def offer(self, infos: list[HostInfo], now: Moment) -> None:
        if self.hosts.take_names(infos):
            self.refurnish(now)
        self.prospects = Prospects(self.hosts, infos)

    def refurnish(self, now: Moment) -> None:
        """Make all pools and categories afresh, under whatever runs and waits."""
        self.routes.clear()
        self.hosts.configure(self._settings_for_hosts())
        self.prospects = Prospects(self.hosts, self.prospects.infos)
        self.conditions.reset()
        self.reservations.restore()
        self.jobs.refile(self._new_backlog())
        self._restore_holds(now)
        for host in self.hosts:
            if host.load is not None:
                self.hosts.note_load(host, host.load, now)
        for attempt in self.attempts.ahead.values():
            self.attempts.recall(attempt)

    def review(self, now: Moment) -> None:
        """Bring up to date all that a placement goes by."""
        self.reservations.turn(self.jobs, self.attempts, now)
        self.holds.renew_overdue(now)
        if self.hosts.failing:
            self.quarantine.open_due(now)
        self.conditions.review(now)

    def new_plan(self) -> Plan:
        return Plan(self.hosts.placer, self.settings.backfill, self.duration)

    def duration(self, job: Job) -> Seconds:
        """How long a task is taken to hold what it gets."""
        return job.spec.request.time_limit or self.likely_duration(job)

    def likely_duration(self, job: Job) -> Seconds:
        forecast = self.forecasts.of(job.spec.user, job.spec.request)
        return max(forecast.mean, 1.0) if forecast else self.settings.backfill.default_duration

    def _settings_for_hosts(self) -> Settings:
        """Queues go by lists of users, so there the starter is listed among the operators."""
        access = self.settings.access
        operators = (*access.operators, self.outside.starter)
        return replace(self.settings, access=replace(access, operators=operators))

    def _restore_holds(self, now: Moment) -> None:
        self.holds.forget()
        self.kept_plan = self.new_plan() if self.settings.backfill.keep else None
        for attempt in self.attempts:
            self.holds.restore(attempt, self.jobs[attempt.job].spec, now)

    def _new_backlog(self) -> Backlog:
        policy = self.settings.order.policy
        plug_in = None if policy in BUILT_IN_ORDERS else self.outside.load_order(policy)
        predictor = Predictor(self.settings, self.forecasts) if policy == PREDICTIVE_ORDER else None
        backlog = Backlog(self.settings, self.hosts.catalog.of, plug_in, predictor)
        backlog.set_usage(self.standing.usage)
        return backlog
