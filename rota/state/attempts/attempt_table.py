"""Tracks the attempts that are on hosts, including those that wait there as look-ahead.

A host's short attempts with equal resources form a start queue. The first `width` of them run, and
the rest are look-ahead. The host works through a start queue in the same order, so when one attempt
ends, both sides know which one has taken its slot, with no message to say so. The host can only be
further along than the scheduler thinks, so it never runs more than is booked here.
"""

from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rota.model.cluster.usage import CurrentUsage, LiveUsage, sum_live_over_hosts
from rota.model.jobs.attempts import Attempt, Preemption, StopReason
from rota.model.jobs.job import Job
from rota.model.jobs.request import Resources
from rota.model.jobs.states import State
from rota.model.jobs.steps import Step, StepEnd, StepRecord
from rota.model.messages.host_orders import Recall, SetTimeLimit, Suspend
from rota.model.messages.store_changes import Snapshot
from rota.model.units import Moment, Seconds, add_cpus
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation
from rota.state.attempts.allocations import Allocations
from rota.state.attempts.budget_table import Budgets
from rota.state.attempts.task_orders import TaskOrders
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox

_MOST_HOSTS_LISTED = 16
_KILL_TIME: Seconds = 2.0  # from a SIGKILL until a task's processes have gone


class StartQueue(Struct, eq=False):
    host: Host
    width: int = 0
    stalled: bool = False  # The host returned look-ahead unasked, and nothing has ended since.
    ahead: dict[int, Attempt] = {}  # in the order in which they will start
    work_ahead: Seconds = 0.0
    recalls: int = 0  # how many the host has yet to answer


class AttemptTable:
    def __init__(
        self,
        snapshot: Snapshot,
        jobs: JobTable,
        hosts: HostTable,
        allocations: Allocations,
        outbox: Outbox,
        orders: TaskOrders,
        budgets: Budgets,
    ) -> None:
        self._jobs, self._hosts, self._allocations = jobs, hosts, allocations
        self._outbox, self._orders, self._budgets = outbox, orders, budgets
        self._last_id = snapshot.last_attempt
        self._attempts: dict[int, Attempt] = {}
        self._by_job: dict[int, dict[int, Attempt]] = {}
        self._by_host: dict[str, dict[int, Attempt]] = {}
        self._start_queues: dict[Resources, dict[str, StartQueue]] = {}
        self.has_start_queues = False
        self.ahead: dict[int, Attempt] = {}
        self.unconfirmed: set[int] = set()  # those with an order that the host has yet to answer
        self.preempted = {each.id: each for each in snapshot.attempts if each.preemption}

        for attempt in snapshot.attempts:
            start_queue = self._enter(attempt)
            if start_queue is not None and attempt.started_at is None:
                self._add_ahead(start_queue, attempt)
                continue
            if start_queue is not None:
                start_queue.width += 1
            jobs[attempt.job].slots = add_cpus(jobs[attempt.job].slots, attempt.cpus)
            jobs.backlog.update(jobs[attempt.job])

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self._attempts.values())

    def __len__(self) -> int:
        return len(self._attempts)

    def get(self, attempt_id: int) -> Attempt | None:
        return self._attempts.get(attempt_id)

    def of_job(self, job: Job) -> list[Attempt]:
        return list(self._by_job.get(job.id, {}).values())

    def on_host(self, host: str) -> list[Attempt]:
        return list(self._by_host.get(host, {}).values())

    def live(self, attempt: Attempt) -> LiveUsage | None:
        first = self._hosts[attempt.host].live.get(attempt.id)
        if len(attempt.grants) == 1:
            return first
        samples = {host: self._hosts[host].live.get(attempt.id) for host in attempt.hosts}
        for host, end in (attempt.ends or {}).items():
            run_time = end.ended_at - end.started_at
            samples[host] = LiveUsage(attempt.id, run_time, end.usage, CurrentUsage())
        known = [sample for sample in samples.values() if sample is not None]
        return sum_live_over_hosts(known) if known else None

    def start_queues(self, resources: Resources) -> Collection[StartQueue]:
        return self._start_queues[resources].values() if resources in self._start_queues else ()

    def dispatch(
        self,
        job: Job,
        allocation: Allocation,
        expected: Seconds,
        forecast: Seconds | None,
        now: Moment,
        *,
        ahead: bool,
    ) -> Attempt:
        """Sends a job's next task to its hosts. If `expected` is not 0, it joins a start queue."""
        request, match = job.next_spec.request, allocation[0].match
        environment = match.resolved.request.parallel_environment
        if environment != request.parallel_environment:
            request = replace(request, parallel_environment=environment)
        self._last_id += 1
        grants = tuple([part.grant() for part in allocation])
        attempt = Attempt(self._last_id, job.id, self._jobs.next_task(job), request, grants)
        attempt.expected_run_time, attempt.forecast = expected, forecast
        if job.reruns_if_host_lost(attempt.index):
            settings = self._hosts.classes.settings
            attempt.lease = settings.scheduler.lease
            attempt.certain_end_after = attempt.lease + settings.jobs.kill_grace + _KILL_TIME

        if (start_queue := self._enter(attempt)) is None:
            self._mark_started(attempt, now)
            self._allocations.take(attempt, allocation, now)
        else:
            self._outbox.changes.attempts[attempt.id] = attempt
            self._add_ahead(start_queue, attempt)
            self._jobs.move(job, (attempt.index, attempt.index + 1), State.AHEAD, now)
            self._allocations.take(attempt, allocation, now)
            if not ahead:
                start_queue.width += 1
                self._promote(start_queue, now)
        width = start_queue.width if start_queue else 0
        self._orders.start(attempt, 0, match.settings, width)
        for rank in range(1, len(grants)):
            self._orders.start(attempt, rank)
        return attempt

    def remove(self, attempt: Attempt, now: Moment) -> None:
        """Takes an attempt off its host. Its slot goes to the next look-ahead task, if any."""
        self._allocations.end(attempt, now)
        self._budgets.note_removal(attempt)
        self.preempted.pop(attempt.id, None)
        for step in attempt.steps:
            self.end_step(attempt, step, StepEnd(State.CANCELLED.label), now)
        if attempt.started_at is not None:
            job = self._jobs[attempt.job]
            job.slots = add_cpus(job.slots, -attempt.cpus)
        if (start_queue := self._start_queue(attempt)) is not None:
            self._leave_start_queue(start_queue, attempt, now)
        self.unconfirmed.discard(attempt.id)

        del self._attempts[attempt.id]
        _drop(self._by_job, attempt.job, attempt.id)
        _drop(self._by_host, attempt.host, attempt.id)
        self._outbox.changes.attempts[attempt.id] = None

    def end_step(self, attempt: Attempt, step: Step, end: StepEnd, now: Moment) -> None:
        attempt.steps = tuple(each for each in attempt.steps if each is not step)
        self._outbox.changes.attempts[attempt.id] = attempt
        self._outbox.changes.steps.append(StepRecord(attempt.job, attempt.index, step, now, end))

    def _leave_start_queue(self, start_queue: StartQueue, attempt: Attempt, now: Moment) -> None:
        if attempt.id not in start_queue.ahead:
            start_queue.stalled = False
        elif attempt.id not in self.unconfirmed:
            start_queue.stalled = True
        self.confirm(attempt)

        if attempt.id in start_queue.ahead:
            self._remove_ahead(start_queue, attempt)
        elif start_queue.ahead:
            self._promote(start_queue, now)
        else:
            start_queue.width -= 1
            if not start_queue.width:
                _drop(self._start_queues, attempt.grants[0].resources, attempt.host)
                self.has_start_queues = bool(self._start_queues)

    def pause(self, attempt: Attempt, pauses: int, now: Moment) -> None:
        if bool(pauses) != bool(attempt.pauses):
            self.suspend(attempt, bool(pauses))
            attempt.paused_for += 0.0 if attempt.paused_at is None else now - attempt.paused_at
            attempt.paused_at = now if pauses else None
        attempt.pauses = pauses
        self._allocations.renew(attempt, now)
        self._outbox.changes.attempts[attempt.id] = attempt

    def recall(
        self, attempt: Attempt, intent: StopReason = StopReason.NONE, *, abort: bool = False
    ) -> None:
        """Asks a host to return a task that has not started. With an intent, it stops the task."""
        if intent is not StopReason.NONE:
            attempt.stop_reason = intent
            self._outbox.changes.attempts[attempt.id] = attempt
            self._orders.stop(attempt, abort=abort)
        elif attempt.id not in self.unconfirmed:
            self._outbox.order(attempt.host, Recall(attempt.id))
        self.await_host(attempt)

    def preempt(self, attempt: Attempt, preemption: Preemption, now: Moment) -> None:
        """Has a running task warned, and then stopped. It goes back to the queue."""
        attempt.stop_reason, attempt.preemption = StopReason.RECLAIM, preemption
        self._outbox.changes.attempts[attempt.id] = attempt
        self.preempted[attempt.id] = attempt
        self._orders.preempt(attempt, max(preemption.kill_at - now, 0.0))
        self.await_host(attempt)

    def recall_look_ahead(self, host: str) -> None:
        for attempt in self.on_host(host):
            if attempt.started_at is None:
                self.recall(attempt)

    def migrate(self, attempt: Attempt, occasion: str) -> bool:
        """Moves the attempt if its checkpoint environment says so, and returns whether it does."""
        moves = self._jobs[attempt.job].spec.migrates_on(occasion)
        if moves and attempt.stop_reason is StopReason.NONE:
            self.recall(attempt, StopReason.MIGRATE)
        return moves

    def suspend(self, attempt: Attempt, suspended: bool) -> None:
        self._orders.tell_hosts(attempt, Suspend(attempt.id, suspended))
        self.await_host(attempt)

    def await_host(self, attempt: Attempt) -> None:
        if attempt.id not in self.unconfirmed:
            self.unconfirmed.add(attempt.id)
            if (start_queue := self._start_queue(attempt)) is not None:
                start_queue.recalls += 1

    def confirm(self, attempt: Attempt) -> None:
        if attempt.id in self.unconfirmed:
            self.unconfirmed.remove(attempt.id)
            if (start_queue := self._start_queue(attempt)) is not None:
                start_queue.recalls -= 1

    def set_time_limit(self, attempt: Attempt, limit: Seconds | None, now: Moment) -> None:
        attempt.request = replace(attempt.request, time_limit=limit)
        attempt.has_new_time_limit = True
        self._allocations.renew(attempt, now)
        self._outbox.changes.attempts[attempt.id] = attempt
        self._orders.tell_hosts(attempt, SetTimeLimit(attempt.id, limit))

    def set_held(self, attempt: Attempt, held: bool) -> None:
        attempt.held = held
        self._outbox.changes.attempts[attempt.id] = attempt

    def _start_queue(self, attempt: Attempt) -> StartQueue | None:
        if not attempt.expected_run_time:
            return None
        grant = attempt.grants[0]
        return self._start_queues[grant.resources][grant.host]

    def _enter(self, attempt: Attempt) -> StartQueue | None:
        grant = attempt.grants[0]
        self._attempts[attempt.id] = attempt
        self._by_job.setdefault(attempt.job, {})[attempt.id] = attempt
        self._by_host.setdefault(grant.host, {})[attempt.id] = attempt
        if not attempt.expected_run_time:
            return None
        start_queues = self._start_queues.setdefault(grant.resources, {})
        if grant.host not in start_queues:
            start_queues[grant.host] = StartQueue(self._hosts[grant.host])
            self.has_start_queues = True
        return start_queues[grant.host]

    def _add_ahead(self, start_queue: StartQueue, attempt: Attempt) -> None:
        start_queue.ahead[attempt.id] = self.ahead[attempt.id] = attempt
        start_queue.work_ahead += attempt.expected_run_time

    def _remove_ahead(self, start_queue: StartQueue, attempt: Attempt) -> None:
        del start_queue.ahead[attempt.id], self.ahead[attempt.id]
        left = start_queue.work_ahead - attempt.expected_run_time
        start_queue.work_ahead = left if start_queue.ahead else 0.0

    def _promote(self, start_queue: StartQueue, now: Moment) -> None:
        attempt = next(iter(start_queue.ahead.values()))
        self._remove_ahead(start_queue, attempt)
        self._mark_started(attempt, now)
        self._allocations.renew(attempt, now)

    def _mark_started(self, attempt: Attempt, now: Moment) -> None:
        attempt.started_at = now
        self._outbox.changes.attempts[attempt.id] = attempt

        job, request, cpus = self._jobs[attempt.job], attempt.request, attempt.cpus
        job.slots = add_cpus(job.slots, cpus)
        self._budgets.note_start(job.spec, attempt)
        self._jobs.move(job, (attempt.index, attempt.index + 1), State.RUNNING, now)
        progress, queue = job.progress, attempt.grants[0].queue
        had_choice = queue != request.queue or cpus != request.resources.cpus * request.host_count
        progress.granted = (queue, cpus) if had_choice else None
        if request.resources.gpu_memory:
            progress.granted_gpus = attempt.grants[0].resources.gpus
        progress.spread_gpus = attempt.total.gpus if len(attempt.grants) > 1 else 0
        if job.spec.array is None:
            progress.started_at = now
            progress.hosts = tuple([grant.host for grant in attempt.grants])
            return
        if progress.started_at is None:
            progress.started_at = now
        if len(progress.hosts) < _MOST_HOSTS_LISTED and attempt.host not in progress.hosts:
            progress.hosts += (attempt.host,)


def _drop(table: dict[Any, dict[Any, Any]], outer: object, inner: object) -> None:
    del table[outer][inner]
    if not table[outer]:
        del table[outer]
