"""The attempts that are on hosts.

A host's short attempts with equal resources form a lane. The first `width` of them run, and the
rest are look-ahead. The host works through a lane in the same order, so when one attempt ends both
sides know which one has taken its slot, with no message to say so. The host can only be further
along than the scheduler thinks, so it never runs more than is booked here.
"""

from collections.abc import Collection, Iterator
from typing import TypeVar

from msgspec.structs import replace

from rota.model.cluster.usage import Current, Live, live_side_by_side
from rota.model.jobs.attempts import Attempt, Grant, Intent
from rota.model.jobs.job import Job, Resources
from rota.model.jobs.states import State
from rota.model.messages.host_orders import Order, Recall, Scripts, Start, Stop, Suspend
from rota.model.messages.store_changes import Snapshot
from rota.model.units import Moment, Seconds
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation
from rota.policies.runtime.look_ahead import patience
from rota.state.attempts.allocations import Holds
from rota.state.hosts.host_table import HostTable
from rota.state.jobs.job_table import JobTable
from rota.state.outbox import Outbox

_MOST_HOSTS_LISTED = 16
_TO_BE_KILLED: Seconds = 2.0  # from a SIGKILL until a task's processes have gone
# For the last line of a task's log.
_WHY_STOPPED = {
    Intent.CANCEL: "it was cancelled on request",
    Intent.REQUEUE: "it was requeued on request, and will run again",
    Intent.PREEMPT: "it was requeued to make room for a superior queue, and will run again",
    Intent.PART_FAILED: "its part on another host failed",
    Intent.EXPIRE: "its advance reservation was over; reserve for longer with --time",
    Intent.HOST_LEAVES: "Ray took its node away; with --retries it runs again elsewhere",
    Intent.MIGRATE: "it was moved by its checkpoint environment, and will run again",
}

Outer = TypeVar("Outer")
Inner = TypeVar("Inner")
Value = TypeVar("Value")


class Lane:
    __slots__ = ("ahead", "host", "recalls", "stalled", "width", "work_ahead")

    def __init__(self, host: Host) -> None:
        self.host = host
        self.width = 0
        self.stalled = False  # the host gave look-ahead back unasked, and nothing has ended since
        self.ahead: dict[int, Attempt] = {}  # in the order in which they will start
        self.work_ahead: Seconds = 0.0
        self.recalls = 0  # how many the host has yet to answer


class AttemptTable:
    def __init__(
        self,
        snapshot: Snapshot,
        jobs: JobTable,
        hosts: HostTable,
        holds: Holds,
        outbox: Outbox,
        head: str,
    ) -> None:
        self._head = head
        self._jobs = jobs
        self._hosts = hosts
        self._holds = holds
        self._outbox = outbox
        self._last_id = snapshot.last_attempt
        self._attempts: dict[int, Attempt] = {}
        self._by_job: dict[int, dict[int, Attempt]] = {}
        self._by_host: dict[str, dict[int, Attempt]] = {}
        self._lanes: dict[Resources, dict[str, Lane]] = {}
        self.ahead: dict[int, Attempt] = {}
        self.unconfirmed: set[int] = set()  # the host has yet to answer an order about them

        for attempt in snapshot.attempts:
            lane = self._enter(attempt)
            if lane is not None and attempt.started_at is None:
                self._line_up(lane, attempt)
                continue
            if lane is not None:
                lane.width += 1
            jobs[attempt.job].slots += attempt.slots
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

    def live(self, attempt: Attempt) -> Live | None:
        first = self._hosts[attempt.host].live.get(attempt.id)
        if len(attempt.grants) == 1:
            return first
        samples = {host: self._hosts[host].live.get(attempt.id) for host in attempt.hosts}
        for host, end in (attempt.ends or {}).items():
            samples[host] = Live(attempt.id, end.ended_at - end.started_at, end.usage, Current())
        known = [sample for sample in samples.values() if sample is not None]
        return live_side_by_side(known) if known else None

    @property
    def has_lanes(self) -> bool:
        return bool(self._lanes)

    def lanes(self, resources: Resources) -> Collection[Lane]:
        return self._lanes[resources].values() if resources in self._lanes else ()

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
        """Send a job's next task off. With `expected` it joins a lane, where it may wait."""
        request, environment = job.spec.request, allocation[0].seat[0].shape.request.environment
        if environment != request.environment:
            request = replace(request, environment=environment)
        self._last_id += 1
        grants = tuple([part.grant() for part in allocation])
        attempt = Attempt(self._last_id, job.id, job.tasks.first(State.PENDING), request, grants)
        attempt.expected, attempt.forecast = expected, forecast
        if job.survives_loss(attempt.index):
            settings = self._hosts.site.settings
            attempt.lease = settings.scheduler.lease
            attempt.ends_unheard_after = attempt.lease + settings.jobs.kill_grace + _TO_BE_KILLED

        if (lane := self._enter(attempt)) is None:
            self._begin(attempt, now)
            self._holds.take(attempt, allocation, now)
        else:
            self._outbox.changes.attempts[attempt.id] = attempt
            self._line_up(lane, attempt)
            self._jobs.move(job, (attempt.index, attempt.index + 1), State.AHEAD, now)
            self._holds.take(attempt, allocation, now)
            if not ahead:
                lane.width += 1
                self._promote(lane, now)
        terms, scripts = allocation[0].seat[0].terms, None
        if terms.prolog or terms.epilog:
            timeout = self._hosts.site.settings.jobs.script_timeout
            scripts = Scripts(terms.prolog, terms.epilog, timeout)
        self._outbox.order(grants[0].host, self._start_order(job, attempt, 0, scripts, lane))
        for rank in range(1, len(grants)):
            self.start_part(attempt, rank)
        return attempt

    def start_part(self, attempt: Attempt, rank: int) -> None:
        order = self._start_order(self._jobs[attempt.job], attempt, rank, None, None)
        self._outbox.order(attempt.grants[rank].host, order)
        if attempt.pauses:
            self._outbox.order(attempt.grants[rank].host, Suspend(attempt.id, True))

    def stop_parts(self, attempt: Attempt) -> None:
        """Those on all hosts but the first."""
        for grant in attempt.grants[1:]:
            if not attempt.has_ended_on(grant.host):
                self._outbox.order(grant.host, Stop(attempt.id))

    def tell_hosts(self, attempt: Attempt, order: Order) -> None:
        for grant in attempt.grants:
            self._outbox.order(grant.host, order)

    def _start_order(
        self, job: Job, attempt: Attempt, rank: int, scripts: Scripts | None, lane: Lane | None
    ) -> Start:
        spec, request, grant = job.spec, attempt.request, attempt.grants[rank]
        settings = self._hosts.site.settings
        is_parallel = request.environment is not None or request.host_count > 1
        return Start(
            attempt=attempt.id,
            job=job.id,
            task=spec.task_id(attempt.index),
            launch=spec.launch,
            resources=grant.resources,
            width=lane.width if lane else 0,
            kill_grace=settings.jobs.kill_grace,
            patience=patience(settings.scheduler.look_ahead),
            time_limit=request.time_limit,
            gpus=grant.gpus,
            limits=spec.limits,
            tickets=self.tickets(attempt, grant) if settings.execution.reprioritize else 1.0,
            rerun=self._jobs.has_run(job, attempt.index),
            queue=grant.queue,
            grants=attempt.grants if is_parallel else (),
            environment=request.environment,
            scripts=scripts,
            user=spec.user,
            kinds=spec.kinds,
            rank=rank,
            address=self._hosts[attempt.host].info.address if is_parallel else "",
            lease=None if grant.host == self._head else attempt.lease,
        )

    def tickets(self, attempt: Attempt, grant: Grant) -> float:
        """A parallel task's are split by slots."""
        whole = sum(self._jobs.backlog.ranking.office.running(self._jobs[attempt.job]))
        return whole * grant.resources.cpus / attempt.slots

    def remove(self, attempt: Attempt, now: Moment) -> None:
        """Take an attempt off its host. Its slot goes to the next in its lane, or is freed."""
        self._holds.end(attempt, now)
        if attempt.started_at is not None:
            self._jobs[attempt.job].slots -= attempt.slots
        if (lane := self._lane(attempt)) is not None:
            self._leave_lane(lane, attempt, now)
        self.unconfirmed.discard(attempt.id)

        del self._attempts[attempt.id]
        _drop(self._by_job, attempt.job, attempt.id)
        _drop(self._by_host, attempt.host, attempt.id)
        self._outbox.changes.attempts[attempt.id] = None

    def _leave_lane(self, lane: Lane, attempt: Attempt, now: Moment) -> None:
        if attempt.id not in lane.ahead:
            lane.stalled = False
        elif attempt.id not in self.unconfirmed:
            lane.stalled = True
        self.confirm(attempt)

        if attempt.id in lane.ahead:
            self._leave_line(lane, attempt)
        elif lane.ahead:
            self._promote(lane, now)
        else:
            lane.width -= 1
            if not lane.width:
                _drop(self._lanes, attempt.grants[0].resources, attempt.host)

    def pause(self, attempt: Attempt, pauses: int, now: Moment) -> None:
        if bool(pauses) != bool(attempt.pauses):
            self.suspend(attempt, bool(pauses))
            attempt.paused_for += 0.0 if attempt.paused_at is None else now - attempt.paused_at
            attempt.paused_at = now if pauses else None
        attempt.pauses = pauses
        self._holds.renew(attempt, now)
        self._outbox.changes.attempts[attempt.id] = attempt

    def recall(
        self, attempt: Attempt, intent: Intent = Intent.NONE, *, abort: bool = False
    ) -> None:
        """Ask for an attempt back. To cancel or requeue it, the host ends it if need be."""
        stopping = intent is not Intent.NONE
        if stopping:
            attempt.intent = intent
            self._outbox.changes.attempts[attempt.id] = attempt
        if intent is Intent.MIGRATE:  # its other parts go on until the checkpoint is saved
            self._outbox.order(attempt.host, Stop(attempt.id, True, _why_stopped(attempt)))
        elif stopping:
            self.tell_hosts(attempt, Stop(attempt.id, False, _why_stopped(attempt), abort))
        elif attempt.id not in self.unconfirmed:
            self._outbox.order(attempt.host, Recall(attempt.id))
        self.await_host(attempt)

    def migrate(self, attempt: Attempt, occasion: str) -> bool:
        """Says whether its checkpoint environment moves it on such an occasion."""
        moves = self._jobs[attempt.job].spec.moves_on(occasion)
        if moves and attempt.intent is Intent.NONE:
            self.recall(attempt, Intent.MIGRATE)
        return moves

    def suspend(self, attempt: Attempt, suspended: bool) -> None:
        self.tell_hosts(attempt, Suspend(attempt.id, suspended))
        self.await_host(attempt)

    def await_host(self, attempt: Attempt) -> None:
        if attempt.id not in self.unconfirmed:
            self.unconfirmed.add(attempt.id)
            if (lane := self._lane(attempt)) is not None:
                lane.recalls += 1

    def confirm(self, attempt: Attempt) -> None:
        if attempt.id in self.unconfirmed:
            self.unconfirmed.remove(attempt.id)
            if (lane := self._lane(attempt)) is not None:
                lane.recalls -= 1

    def set_held(self, attempt: Attempt, held: bool) -> None:
        attempt.held = held
        self._outbox.changes.attempts[attempt.id] = attempt

    def _lane(self, attempt: Attempt) -> Lane | None:
        if not attempt.expected:
            return None
        grant = attempt.grants[0]
        return self._lanes[grant.resources][grant.host]

    def _enter(self, attempt: Attempt) -> Lane | None:
        grant = attempt.grants[0]
        self._attempts[attempt.id] = attempt
        self._by_job.setdefault(attempt.job, {})[attempt.id] = attempt
        self._by_host.setdefault(grant.host, {})[attempt.id] = attempt
        if not attempt.expected:
            return None
        lanes = self._lanes.setdefault(grant.resources, {})
        if grant.host not in lanes:
            lanes[grant.host] = Lane(self._hosts[grant.host])
        return lanes[grant.host]

    def _line_up(self, lane: Lane, attempt: Attempt) -> None:
        lane.ahead[attempt.id] = self.ahead[attempt.id] = attempt
        lane.work_ahead += attempt.expected

    def _leave_line(self, lane: Lane, attempt: Attempt) -> None:
        del lane.ahead[attempt.id], self.ahead[attempt.id]
        lane.work_ahead = lane.work_ahead - attempt.expected if lane.ahead else 0.0

    def _promote(self, lane: Lane, now: Moment) -> None:
        attempt = next(iter(lane.ahead.values()))
        self._leave_line(lane, attempt)
        self._begin(attempt, now)
        self._holds.renew(attempt, now)

    def _begin(self, attempt: Attempt, now: Moment) -> None:
        attempt.started_at = now
        self._outbox.changes.attempts[attempt.id] = attempt

        job = self._jobs[attempt.job]
        job.slots += attempt.slots
        self._jobs.move(job, (attempt.index, attempt.index + 1), State.RUNNING, now)
        progress, queue = job.progress, attempt.grants[0].queue
        had_choice = queue != attempt.request.queue or attempt.slots != attempt.request.slots
        progress.granted = (queue, attempt.slots) if had_choice else None
        if job.spec.array is None:
            progress.started_at = now
            progress.hosts = tuple([grant.host for grant in attempt.grants])
            return
        if progress.started_at is None:
            progress.started_at = now
        if attempt.host not in progress.hosts and len(progress.hosts) < _MOST_HOSTS_LISTED:
            progress.hosts += (attempt.host,)


def _why_stopped(attempt: Attempt) -> str:
    host, first = next(iter((attempt.ends or {}).items()), ("", None))
    if attempt.intent is Intent.PART_FAILED and first is not None and first.cause is not None:
        return f"on {host}, {first.cause.message}"
    return _WHY_STOPPED[attempt.intent]


def _drop(table: dict[Outer, dict[Inner, Value]], outer: Outer, inner: Inner) -> None:
    del table[outer][inner]
    if not table[outer]:
        del table[outer]
