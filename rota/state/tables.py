"""Holds the tables of the cluster's state, on which all steps of the state machine work."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import Job, JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.messages.events import DecayedUsage
from rota.model.messages.store_changes import Archive, Snapshot
from rota.model.priority import OrderFunction
from rota.model.settings.ordering import BUILT_IN_ORDERS, PREDICTIVE_ORDER
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.policies.backfill.reservations import BackfillPlan
from rota.policies.backfill.runtime_forecast import Forecaster
from rota.policies.order.backlog import Backlog
from rota.policies.order.predictive import Predictor
from rota.policies.runtime.look_ahead import RunTimes
from rota.state.attempts.allocations import Allocations
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.attempts.budget_table import Budgets
from rota.state.attempts.larger_retries import LargerRetries
from rota.state.attempts.suspension import Suspensions
from rota.state.attempts.task_orders import TaskOrders
from rota.state.hosts.guaranteed_capacity import capacity
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.launchable_hosts import LaunchableHosts
from rota.state.hosts.quarantine import Quarantine
from rota.state.hosts.queue_states import QueueStates
from rota.state.jobs.dependencies import Dependencies
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox
from rota.state.reservations.reservation_table import Reservations
from rota.state.scheduling.claims import Claims

# A GPU that fails changes no queue's state, so it is found late.
_CAPACITY_INTERVAL: Seconds = 30.0

# A hook takes a job and its blobs, and returns the changed job and notes for the submitter.
SubmitHook = Callable[[JobSpec, Mapping[bytes, bytes]], tuple[JobSpec, list[str]]]
# A request with its CPU time, and the options that were filled in.
Routed = tuple[ResourceRequest, Seconds | None, tuple[str, ...]]


class Externals(NamedTuple):
    """What the state machine cannot do or know by itself."""

    load_order: Callable[[str], OrderFunction]
    load_hook: Callable[[str], SubmitHook]
    stopwatch: Callable[[], Seconds] | None = None  # times the phases of a cycle
    starter: str = ""  # the user who started the cluster
    head: str = ""  # the host that the scheduler runs on


class Tables:
    def __init__(
        self, snapshot: Snapshot, archive: Archive, externals: Externals, now: Moment
    ) -> None:
        self.settings = snapshot.settings
        self.externals = externals
        self.closed = False
        self.clock = snapshot.clock
        self.outbox = Outbox()
        self.run_times = RunTimes()
        self.forecasts = Forecaster(snapshot.past_runs)
        self.decayed = DecayedUsage(0, {})
        self.routes: dict[Hashable, Routed] = {}
        self.hook: SubmitHook | None = None  # loaded when it is first needed

        # Every host is down until it says otherwise, and its grace time starts now: the time
        # without a scheduler is not held against it.
        self.hosts = HostTable(self._settings_for_hosts())
        if self.hosts.add_advertised(snapshot.hosts):
            self.hosts.configure(self._settings_for_hosts())
        self.launchable = LaunchableHosts(self.hosts, [])
        for info in snapshot.hosts:
            self.hosts.mark_down(self.hosts.add_or_update(info), now)
        self.queue_states = QueueStates(self.hosts, snapshot.queue_flags, self.outbox)
        self.reservations = Reservations(snapshot, self.hosts, self.outbox)
        self.reservations.restore()

        self.allocations = Allocations(self.hosts)
        self.jobs = JobTable(snapshot, archive, self.outbox, self._new_backlog())
        self.orders = TaskOrders(self.jobs, self.hosts, self.outbox, externals.head)
        self.budgets = Budgets(self.hosts, archive, self.outbox)
        self.attempts = AttemptTable(
            snapshot,
            self.jobs,
            self.hosts,
            self.allocations,
            self.outbox,
            self.orders,
            self.budgets,
        )
        self.suspensions = Suspensions(self.jobs, self.hosts, self.attempts, self.queue_states)
        self.quarantine = Quarantine(self.hosts, self.jobs)
        self.larger_retries = LargerRetries(self.jobs, self.hosts, lambda: self.launchable)
        self._restore_allocations(now)
        self.reload_budgets(now)
        self.jobs.number_from(self.settings.scheduler.first_job_id)
        self.dependencies = Dependencies(self.jobs)
        for job in snapshot.jobs:
            self.hosts.note_request(job.spec)
            if job.spec.has_conditions:
                self.dependencies.watch(job, now)

    def configure(self, settings: Settings, now: Moment) -> None:
        self.settings = self.outbox.changes.settings = settings
        self.jobs.number_from(settings.scheduler.first_job_id)
        self.rebuild(now)
        self.reload_budgets(now)
        self.quarantine.reconfigure()

    def reload_budgets(self, now: Moment) -> None:
        self.budgets.reload(((self.jobs[each.job].spec, each) for each in self.attempts), now)

    def set_launchable(self, infos: list[HostInfo], now: Moment) -> None:
        if self.hosts.add_advertised(infos):
            self.rebuild(now)
        self.launchable = LaunchableHosts(self.hosts, infos)
        self._capacity_due = now
        self.routes.clear()

    def rebuild(self, now: Moment) -> None:
        """Rebuilds all pools and categories while jobs keep running and waiting."""
        self.routes.clear()
        self.hosts.configure(self._settings_for_hosts())
        self.launchable = LaunchableHosts(self.hosts, self.launchable.infos)
        self.queue_states.reset()
        self.reservations.restore()
        self.jobs.rebuild_backlog(self._new_backlog())
        self._restore_allocations(now)
        for host in self.hosts:
            if host.load is not None:
                self.hosts.note_load(host, host.load, now)
        for attempt in self.attempts.ahead.values():
            self.attempts.recall(attempt)

    def review(self, now: Moment) -> None:
        """Updates everything that placement depends on."""
        self.reservations.start_and_end(self.jobs, self.attempts, now)
        self.allocations.renew_overdue(now)
        self.larger_retries.review(now)
        if self.hosts.failing:
            self.quarantine.open_due(now)
        if self.hosts.changed:
            self._capacity_due = now
        self.queue_states.review(now)
        if self.budgets.meters:
            self.budgets.review(now)
        if (projects := self.hosts.categories.projects).guaranteed and now >= self._capacity_due:
            projects.set_capacity(capacity(self.hosts, self.launchable.hosts, self.allocations))
            self._capacity_due = now + _CAPACITY_INTERVAL

    def new_plan(self) -> BackfillPlan:
        return BackfillPlan(self.hosts.placer, self.settings.backfill, self.duration)

    def duration(self, job: Job) -> Seconds:
        """Returns for how long a task is assumed to hold its allocation."""
        return job.next_spec.request.time_limit or self.likely_duration(job)

    def likely_duration(self, job: Job) -> Seconds:
        forecast = self.forecasts.forecast(job.spec.user, job.spec.request)
        return max(forecast.mean, 1.0) if forecast else self.settings.backfill.default_duration

    def _settings_for_hosts(self) -> Settings:
        """Lists the cluster's starter as an operator, since queues check only lists of users."""
        access = self.settings.access
        operators = (*access.operators, self.externals.starter)
        return replace(self.settings, access=replace(access, operators=operators))

    def _restore_allocations(self, now: Moment) -> None:
        self.allocations.forget()
        cap = self.settings.caps.running_per_user
        self.claims = Claims(self.hosts.placer, self.jobs.backlog, cap)
        self._capacity_due = -math.inf
        self.kept_plan = self.new_plan() if self.settings.backfill.keep else None
        for attempt in self.attempts:
            self.allocations.restore(attempt, self.jobs[attempt.job].spec, now)

    def _new_backlog(self) -> Backlog:
        policy = self.settings.order.policy
        plug_in = None if policy in BUILT_IN_ORDERS else self.externals.load_order(policy)
        predictor = Predictor(self.settings, self.forecasts) if policy == PREDICTIVE_ORDER else None
        backlog = Backlog(self.settings, self.hosts.categories.of, plug_in, predictor)
        backlog.set_usage(self.decayed.usage)
        return backlog
