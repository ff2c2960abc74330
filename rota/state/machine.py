"""The entry point of the state machine.

The caller passes in commands and notifications, calls `advance`, commits the changes that it
returns, and calls `committed`. Only then may answers and host orders be sent.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress

from rota.model.clock_changes import Clock
from rota.model.cluster.hosts import HostView
from rota.model.cluster.ray_capacity import Demand, HostSupply
from rota.model.cluster.usage import Usage
from rota.model.errors import Refused
from rota.model.jobs.attempts import RunningAttempt
from rota.model.jobs.job import Cause, Target
from rota.model.jobs.states import QUEUED
from rota.model.messages import events
from rota.model.messages.events import Answer, Command, Notification, Submit
from rota.model.messages.host_orders import Start
from rota.model.messages.store_changes import Archive, Changes, Snapshot
from rota.model.priority import Breakdown, ShareRow
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.model.users import Caller
from rota.model.views.explanations import CycleStats, Why
from rota.model.views.listings import WaitingRequest
from rota.state import audit_log, clock_changes, fair_share_updates, reconfiguration, shutdown
from rota.state.attempts import completion, signals, steps
from rota.state.explain import listings, project_usage
from rota.state.explain.dry_run import DryRun, trial_job
from rota.state.explain.why import why
from rota.state.hosts import admin_actions, lost_hosts, membership, reports
from rota.state.hosts.ray_demand import demand
from rota.state.jobs import admission, alter, control
from rota.state.reservations import admission as reserving
from rota.state.scheduling import conservative_reservations
from rota.state.scheduling.cycle import Cycle
from rota.state.scheduling.decision_log import DecisionLog
from rota.state.tables import Externals, Tables

_CYCLES_KEPT = 100
_ANY_CLOCK = Clock()


class ClusterState:
    def __init__(
        self,
        snapshot: Snapshot,
        archive: Archive,
        externals: Externals,
        now: Moment,
        clock: Clock = _ANY_CLOCK,
    ) -> None:
        self.tables = Tables(snapshot, archive, externals, now - clock.jump_since(snapshot.clock))
        clock_changes.follow(self.tables, clock, now)
        self.cycles: deque[CycleStats] = deque(maxlen=_CYCLES_KEPT)  # those that considered a job
        self._decision_log = DecisionLog(self.tables)
        self._is_cut_short = False
        self._advanced_at = now

    def command(self, command: Command, now: Moment) -> Answer:
        """Carries out a command, or raises `Refused` and changes nothing."""
        tables = self.tables
        match command:
            case events.Submit():
                answer = admission.submit(tables, command, now)
            case events.Control():
                answer = control.control(tables, command, now)
            case events.Alter():
                answer = alter.alter(tables, command, now)
            case events.SignalTasks():
                answer = signals.send(tables, command, now)
            case events.StartStep():
                answer = steps.start(tables, command, now)
            case events.EndStep():
                answer = steps.end(tables, command, now)
            case events.ResetUsage():
                answer = fair_share_updates.reset_usage(tables, command, now)
            case events.Close():
                answer = shutdown.close(tables, command, now)
            case events.Configure():
                answer = reconfiguration.configure(tables, command, now)
                self._decision_log = DecisionLog(tables)
            case events.SetQueueFlag():
                answer = admin_actions.operate(tables, command, now)
            case events.CreateReservation():
                answer = reserving.reserve(tables, command, now)
            case events.CancelReservations():
                answer = reserving.unreserve(tables, command, now)
            case events.OutputsDelivered():
                answer = completion.delivered(tables, command, now)
            case events.RecordAction():
                answer = audit_log.record_outside_action(tables, command, now)
        tables.dependencies.propagate(now)
        return answer

    def notify(self, notification: Notification, now: Moment) -> None:
        tables = self.tables
        match notification:
            case events.HostReported():
                reports.receive(tables, notification, now)
            case events.HostUp():
                membership.host_up(tables, notification, now)
            case events.HostDown():
                membership.host_down(tables, notification, now)
            case events.DecayedUsage():
                fair_share_updates.set_decayed_usage(tables, notification, now)
            case events.LeaseChanged():
                tables.hosts.set_lease(notification.host, notification.lease)
            case events.HostLeaving():
                membership.begin_leaving(tables, notification, now)
            case events.HostsGone():
                membership.forget_hosts(tables, notification, now)
            case events.LaunchableHostsChanged():
                tables.set_launchable(notification.hosts, now)
        tables.dependencies.propagate(now)

    def advance(self, now: Moment, *, may_start: bool = True) -> Changes:
        """Acts on whatever is due, runs a cycle, and returns all that has changed."""
        tables = self.tables
        if tables.hosts.down_since or tables.hosts.past_grace or tables.hosts.leaving:
            lost_hosts.give_up_silent(tables, now)
            membership.evict_due(tables, now)
        tables.dependencies.open_due(now)
        tables.reservations.start_and_end(tables.jobs, tables.attempts, now)
        tables.dependencies.propagate(now)

        cycle = Cycle(tables, now, may_start=may_start)
        cycle.run()
        self._advanced_at = now
        self._is_cut_short = cycle.is_cut_short
        if cycle.stats.considered:
            self.cycles.append(cycle.stats)
        if tables.settings.scheduler.record is not None:
            self._decision_log.note(cycle.plan)
        return tables.outbox.take()

    def not_committed(self, changes: Changes) -> None:
        """Takes back what `advance` has just returned, to return it again with later changes."""
        self.tables.outbox.changes = changes

    def retract(
        self, jobs: set[int], reservations: set[int], needed_blobs: set[bytes], now: Moment
    ) -> None:
        """After `not_committed`, forgets the new jobs and reservations among the changes.

        No answer or host order about them has left the scheduler, so they can go completely.
        """
        tables, changes = self.tables, self.tables.outbox.changes
        for job_id in sorted(jobs, reverse=True):
            job = tables.jobs[job_id]
            for attempt in reversed(tables.attempts.of_job(job)):
                completion.take_back(tables, attempt, now)
            tables.jobs.withdraw(job, job.all_tasks, QUEUED, completion.CANCELLED, now)
        tables.dependencies.propagate(now)
        for job_id in jobs:
            tables.jobs.erase(job_id)

        for orders in changes.orders.values():
            orders[:] = [o for o in orders if not (isinstance(o, Start) and o.job in jobs)]
        changes.task_transitions = [t for t in changes.task_transitions if t.job not in jobs]
        changes.decisions = [each for each in changes.decisions if each.job not in jobs]
        changes.blobs = {name: each for name, each in changes.blobs.items() if name in needed_blobs}
        audit_log.retract(tables, jobs, reservations)
        keys = [key for key in reservations if key in self.tables.reservations]
        self.command(events.CancelReservations(Caller("", started_cluster=True), keys), now)

    def follow_clock(self, clock: Clock, now: Moment) -> Seconds:
        """Call this with each reading of the time. It returns by how much the clock was set."""
        return clock_changes.follow(self.tables, clock, now)

    def note_stall(self, now: Moment) -> None:
        """Call this before `advance` if that comes long after `next_deadline`."""
        lost_hosts.extend_grace(self.tables, now)

    def committed(self) -> None:
        self.tables.jobs.evict(needed=self.tables.dependencies.dependants)

    @property
    def next_deadline(self) -> Moment | None:
        """The time at which `advance` has work to do even if no event comes."""
        tables = self.tables
        if self._is_cut_short or tables.hosts.changed or tables.jobs.just_moved:
            return 0.0
        soonest = min(
            tables.dependencies.next_start_time,
            lost_hosts.next_loss(tables),
            membership.next_eviction(tables) if tables.hosts.leaving else math.inf,
            tables.allocations.next_end if tables.jobs.backlog.categories else math.inf,
            tables.queue_states.next_change,
            tables.quarantine.next_opening if tables.hosts.failing else math.inf,
            tables.suspensions.next_step,
            tables.reservations.next_change,
            tables.claims.next_review,
            tables.budgets.next_opening,
            conservative_reservations.next_start(tables.kept_plan, self._advanced_at),
        )
        return soonest if soonest < math.inf else None

    @property
    def settings(self) -> Settings:
        return self.tables.settings

    def hosts_yet_to_confirm(self, attempts: list[int]) -> list[str]:
        table = self.tables.attempts
        unconfirmed = map(table.get, table.unconfirmed.intersection(attempts))
        return sorted({attempt.host for attempt in unconfirmed if attempt is not None})

    def counts(self, target: Target) -> Sequence[int]:
        job = self.tables.jobs[target.job]
        return job.tasks.count(job.spec.span(target))

    def refusals(self, waiters: list[WaitingRequest], now: Moment) -> list[Cause | None]:
        """Returns one short reason for each waiter why its jobs are not starting."""
        if not waiters:
            return []
        categories, causes = self.tables.hosts.categories, []
        with DryRun(self.tables, now) as dry_run:
            for user, project, groups, request, cpu_time in waiters:
                access = categories.access(user, project, groups)
                causes.append(dry_run.cause(user, categories.category(request, cpu_time, access)))
        return causes

    def why(self, job_id: int, now: Moment) -> Why | None:
        """Returns None unless the job has a task that waits for room."""
        jobs = self.tables.jobs
        is_ready = job_id in jobs and jobs[job_id].ready
        return why(self.tables, jobs[job_id], now) if is_ready else None

    def try_out(self, command: Submit, now: Moment) -> tuple[Why, list[str]]:
        return admission.try_out(self.tables, command, now)

    def demand(
        self, supply: Mapping[str, HostSupply], coming: Submit | None, now: Moment
    ) -> Demand:
        """`coming` is a job that must start at once, so its lease is needed before it is queued."""
        with ExitStack() as stack:
            if coming is not None:
                with suppress(Refused):
                    spec = admission.admit(self.tables, coming, [], now)
                    stack.enter_context(trial_job(self.tables, spec, now))
            return demand(self.tables, supply, now)

    def breakdown(self, job_id: int, now: Moment) -> Breakdown | None:
        jobs = self.tables.jobs
        if job_id not in jobs or jobs[job_id].ended:
            return None
        jobs.backlog.rerank_if_due(self.tables.hosts.slots, now)
        return jobs.backlog.breakdown(jobs[job_id])

    def shares(self, now: Moment) -> list[ShareRow]:
        return project_usage.share_rows(self.tables, now)

    def samples(self) -> dict[int, Usage]:
        """Returns the usage so far of each running attempt."""
        table = self.tables.attempts
        return {each.id: live.usage for each in table if (live := table.live(each))}

    @property
    def problems(self) -> list[str]:
        if (failure := self.tables.jobs.backlog.ranking.failure) is None:
            return []
        policy = self.settings.order.policy
        return [f'the order "{policy}" failed, so the default order is in use: {failure}']

    def running(self, jobs: Iterable[int]) -> list[RunningAttempt]:
        """Returns the attempts of these jobs that hold a slot, each with its latest sample."""
        tables = self.tables
        return [
            RunningAttempt(attempt, job.spec.task_id(attempt.index), tables.attempts.live(attempt))
            for job in (tables.jobs[job_id] for job_id in jobs if job_id in tables.jobs)
            for attempt in tables.attempts.of_job(job)
            if attempt.started_at is not None
        ]

    def hosts(self) -> list[HostView]:
        return listings.hosts(self.tables)
