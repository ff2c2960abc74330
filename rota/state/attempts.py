"""The attempts that are on hosts, and the slots that they hold.

A host's attempts with equal resources form a lane. The first `width` of them run, and the rest
are look-ahead. The host works through a lane in the same order, so when one attempt ends both
sides know which one has taken its slot, with no message to say so. The host can only be further
along than the scheduler thinks, so it never runs more than is booked here.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rota.model.attempts import Attempt, Intent
from rota.model.changes import Snapshot
from rota.model.jobs import Job, Resources
from rota.model.orders import Recall, Start, Stop, Suspend
from rota.model.settings import Settings
from rota.model.states import State
from rota.model.units import Moment, Seconds
from rota.model.usage import Live
from rota.policies.gpus import choose as choose_gpus
from rota.policies.look_ahead import patience
from rota.state.hosts import Host, HostTable
from rota.state.jobs import JobTable
from rota.state.outbox import Outbox

_MOST_HOSTS_LISTED = 16

Outer = TypeVar("Outer")
Inner = TypeVar("Inner")
Value = TypeVar("Value")


class Lane:
    __slots__ = ("ahead", "brisk", "host", "recalls", "stalled", "width", "work_ahead")

    def __init__(self, host: Host) -> None:
        self.host = host
        self.width = 0
        self.brisk = 0  # how many of the running tasks are thought to be short
        self.stalled = False  # the host gave look-ahead back unasked, and nothing has ended since
        self.ahead: dict[int, Attempt] = {}  # in the order in which they will start
        self.work_ahead: Seconds = 0.0
        self.recalls = 0  # how many the host has yet to answer


class AttemptTable:
    def __init__(
        self, snapshot: Snapshot, jobs: JobTable, hosts: HostTable, outbox: Outbox
    ) -> None:
        self._jobs = jobs
        self._hosts = hosts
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
            if attempt.started_at is None:
                self._line_up(lane, attempt)
            else:
                self._widen(lane, attempt)
                lane.brisk += attempt.expected > 0
                jobs[attempt.job].slots += attempt.resources.cpus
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
        return self._hosts[attempt.host].live.get(attempt.id)

    def lanes(self, resources: Resources) -> Iterable[Lane]:
        return self._lanes.get(resources, {}).values()

    def dispatch(
        self,
        job: Job,
        host: Host,
        expected: Seconds,
        settings: Settings,
        now: Moment,
        *,
        ahead: bool,
    ) -> None:
        """Send a job's next task to a host: with a new slot, or ahead, to wait for one."""
        spec = job.spec
        need = spec.request.resources
        index = job.tasks.first(State.PENDING)
        gpus = (choose_gpus(host.free_gpus(), need) or ()) if need.gpus else ()
        self._last_id += 1
        attempt = Attempt(self._last_id, job.id, index, host.info.name, need, gpus)
        attempt.expected = expected
        self._outbox.changes.attempts[attempt.id] = attempt

        lane = self._enter(attempt)
        self._line_up(lane, attempt)
        self._jobs.move(job, (index, index + 1), State.AHEAD, now)
        if not ahead:
            self._widen(lane, attempt)
            self._promote(lane, now)

        order = Start(
            attempt=attempt.id,
            job=job.id,
            task=spec.task_id(index),
            launch=spec.launch,
            resources=need,
            width=lane.width,
            kill_grace=settings.jobs.kill_grace,
            patience=patience(settings.scheduler.look_ahead),
            time_limit=spec.request.time_limit,
            gpus=gpus,
            limits=spec.limits,
            tickets=self._tickets(job) if settings.execution.reprioritize else 1.0,
            rerun=job.progress.requeued or index in job.progress.retries_used,
        )
        self._outbox.order(attempt.host, order)

    def _tickets(self, job: Job) -> float:
        return sum(self._jobs.backlog.ranking.office.running(job))

    def remove(self, attempt: Attempt, now: Moment) -> None:
        """Take an attempt off its host. Its slot goes to the next in its lane, or is freed."""
        lane = self._lane(attempt)
        if attempt.id not in lane.ahead:
            lane.brisk -= attempt.expected > 0
            lane.stalled = False
            self._jobs[attempt.job].slots -= attempt.resources.cpus
        elif attempt.id not in self.unconfirmed:
            lane.stalled = True
        self.confirm(attempt)

        if attempt.id in lane.ahead:
            self._leave_line(lane, attempt)
        elif lane.ahead:
            self._promote(lane, now)
        else:
            lane.width -= 1
            self._hosts.give_back(lane.host, attempt.resources, attempt.gpus)
            if not lane.width:
                _drop(self._lanes, attempt.resources, attempt.host)

        del self._attempts[attempt.id]
        _drop(self._by_job, attempt.job, attempt.id)
        _drop(self._by_host, attempt.host, attempt.id)
        self._outbox.changes.attempts[attempt.id] = None

    def recall(self, attempt: Attempt, intent: Intent = Intent.NONE) -> None:
        """Ask for an attempt back. To cancel or requeue it, the host ends it if need be."""
        stopping = intent is not Intent.NONE
        if stopping:
            attempt.intent = intent
            self._outbox.changes.attempts[attempt.id] = attempt
        if stopping or attempt.id not in self.unconfirmed:
            self._outbox.order(attempt.host, Stop(attempt.id) if stopping else Recall(attempt.id))
        self._await_host(attempt)

    def suspend(self, attempt: Attempt, suspended: bool) -> None:
        self._outbox.order(attempt.host, Suspend(attempt.id, suspended))
        self._await_host(attempt)

    def _await_host(self, attempt: Attempt) -> None:
        if attempt.id not in self.unconfirmed:
            self.unconfirmed.add(attempt.id)
            self._lane(attempt).recalls += 1

    def confirm(self, attempt: Attempt) -> None:
        if attempt.id in self.unconfirmed:
            self.unconfirmed.remove(attempt.id)
            self._lane(attempt).recalls -= 1

    def set_held(self, attempt: Attempt, held: bool) -> None:
        attempt.held = held
        self._outbox.changes.attempts[attempt.id] = attempt

    def _lane(self, attempt: Attempt) -> Lane:
        return self._lanes[attempt.resources][attempt.host]

    def _enter(self, attempt: Attempt) -> Lane:
        self._attempts[attempt.id] = attempt
        self._by_job.setdefault(attempt.job, {})[attempt.id] = attempt
        self._by_host.setdefault(attempt.host, {})[attempt.id] = attempt
        lanes = self._lanes.setdefault(attempt.resources, {})
        if attempt.host not in lanes:
            lanes[attempt.host] = Lane(self._hosts[attempt.host])
        return lanes[attempt.host]

    def _widen(self, lane: Lane, attempt: Attempt) -> None:
        lane.width += 1
        self._hosts.take(lane.host, attempt.resources, attempt.gpus)

    def _line_up(self, lane: Lane, attempt: Attempt) -> None:
        lane.ahead[attempt.id] = self.ahead[attempt.id] = attempt
        lane.work_ahead += attempt.expected

    def _leave_line(self, lane: Lane, attempt: Attempt) -> None:
        del lane.ahead[attempt.id], self.ahead[attempt.id]
        lane.work_ahead = lane.work_ahead - attempt.expected if lane.ahead else 0.0

    def _promote(self, lane: Lane, now: Moment) -> None:
        attempt = next(iter(lane.ahead.values()))
        self._leave_line(lane, attempt)
        lane.brisk += attempt.expected > 0
        attempt.started_at = now
        self._outbox.changes.attempts[attempt.id] = attempt

        job = self._jobs[attempt.job]
        job.slots += attempt.resources.cpus
        self._jobs.move(job, (attempt.index, attempt.index + 1), State.RUNNING, now)
        progress = job.progress
        if job.spec.array is None:
            progress.started_at, progress.hosts = now, (attempt.host,)
            return
        if progress.started_at is None:
            progress.started_at = now
        if attempt.host not in progress.hosts and len(progress.hosts) < _MOST_HOSTS_LISTED:
            progress.hosts += (attempt.host,)


def _drop(table: dict[Outer, dict[Inner, Value]], outer: Outer, inner: Inner) -> None:
    del table[outer][inner]
    if not table[outer]:
        del table[outer]
