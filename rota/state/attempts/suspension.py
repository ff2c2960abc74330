"""Suspends, requeues and resumes running tasks, as the states of their queues require."""

import math

from rota.model.cluster.queue_flags import SUSPENDED
from rota.model.jobs.attempts import Attempt, PauseReason, StopReason
from rota.model.jobs.job import Cause
from rota.model.jobs.states import State
from rota.model.units import Moment, Seconds
from rota.policies.placement.host_index import Host
from rota.policies.runtime.subordinate_queues import Occupant
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.queue_states import CALENDAR_SUSPENDED, QueueStates
from rota.state.jobs.job_table import JobTable

_PREEMPTED = int(PauseReason.PREEMPTED)
_BY_HAND = Cause("suspended", "suspended on request")

_Decision = tuple[PauseReason, Cause]


class Suspensions:
    def __init__(
        self, jobs: JobTable, hosts: HostTable, attempts: AttemptTable, queue_states: QueueStates
    ) -> None:
        self._jobs, self._hosts, self._attempts = jobs, hosts, attempts
        self._queue_states = queue_states
        self._decisions: dict[str, dict[int, _Decision]] = {}  # by host, then by attempt
        self._next_steps: dict[tuple[Host, str], Moment] = {}  # of suspend thresholds, by queue

    @property
    def next_step(self) -> Moment:
        return min(self._next_steps.values()) if self._next_steps else math.inf

    def shift(self, by: Seconds) -> None:
        self._next_steps = {key: moment + by for key, moment in self._next_steps.items()}

    def set(self, attempt: Attempt, pauses: int, cause: Cause | None, now: Moment) -> None:
        if pauses == attempt.pauses or (pauses and self._attempts.migrate(attempt, "suspend")):
            return
        job = self._jobs[attempt.job]
        if bool(pauses) != bool(attempt.pauses):
            state = State.SUSPENDED if pauses else State.RUNNING
            self._jobs.move(job, (attempt.index, attempt.index + 1), state, now)
        if pauses:
            cause = _BY_HAND if pauses == PauseReason.MANUAL else cause
            job.progress.suspend_cause = cause or job.progress.suspend_cause
            self._jobs.touch(job)
        self._attempts.pause(attempt, int(pauses), now)

    def apply(self, now: Moment) -> None:
        if not self._queue_states.unsettled and not self._next_steps:
            return
        for key in [key for key, moment in self._next_steps.items() if moment <= now]:
            del self._next_steps[key]
            self._queue_states.unsettled[key[0]] = None
        hosts, self._queue_states.unsettled = self._queue_states.unsettled, {}

        # A parallel task stops if any of its hosts requires it, so all hosts are decided first.
        for host in hosts:
            self._decisions[host.info.name] = self._decide(host)
        for host in hosts:
            for attempt in sorted(host.attempts.values(), key=lambda attempt: attempt.id):
                if attempt.stop_reason is StopReason.NONE:
                    self._apply_decisions(attempt, now)
            for queue in {queue for _, queue, _ in host.occupants()}:
                self._apply_thresholds(host, queue, now)
            if host.closed and host.up:
                for attempt in self._attempts.on_host(host.info.name):
                    if attempt.started_at is None and attempt.grants[0].queue in host.closed:
                        self._attempts.recall(attempt)

    def _decide(self, host: Host) -> dict[int, _Decision]:
        decisions: dict[int, _Decision] = {}
        occupants = []
        has_victims = any(attempt.pauses & _PREEMPTED for attempt in host.attempts.values())
        may_preempt = has_victims or host.host_class.hierarchy.below
        for attempt, queue, slots in host.occupants():
            for cause in host.closed.get(queue, ()):
                if cause.code in (SUSPENDED, CALENDAR_SUSPENDED):
                    decisions[attempt.id] = PauseReason.QUEUE, cause
            if may_preempt and attempt.stop_reason is StopReason.NONE:
                preempted = bool(attempt.pauses & PauseReason.PREEMPTED)
                is_reserved = attempt.request.reservation is not None
                protected = is_reserved or attempt.pauses == PauseReason.MANUAL
                started = attempt.started_at or 0.0
                occupants.append(Occupant(attempt.id, queue, slots, started, preempted, protected))

        victims = host.host_class.hierarchy.victims(occupants, host.info.cpus) if occupants else {}
        host.has_victims = bool(victims)
        for key, (superior, action) in victims.items():
            if action == "requeue":
                if not self._attempts.migrate(host.attempts[key], "suspend"):
                    self._attempts.recall(host.attempts[key], StopReason.PREEMPT)
                continue
            yields = f'gives way to the queue "{superior}"' if superior else "waits for room"
            cause = Cause("preempted", f"{yields} on {host.info.name}")
            others = decisions[key][0] if key in decisions else PauseReason.NONE
            decisions[key] = PauseReason.PREEMPTED | others, cause
        return decisions

    def _apply_decisions(self, attempt: Attempt, now: Moment) -> None:
        pauses, cause = attempt.pauses & (PauseReason.MANUAL | PauseReason.LOAD), None
        for grant in attempt.grants:
            if (decision := self._decisions.get(grant.host, {}).get(attempt.id)) is not None:
                pauses, cause = pauses | decision[0], decision[1]
        self.set(attempt, pauses, cause, now)

    def _apply_thresholds(self, host: Host, queue: str, now: Moment) -> None:
        """Switches a few tasks per interval. The newest stop first, and the oldest resume first."""
        settings = host.host_class.queues.get(queue)
        has_thresholds = settings is not None and bool(settings.suspend_thresholds)
        if has_thresholds and ((host, queue) in self._next_steps or host.load is None):
            return
        alarm = next((c for c in host.closed.get(queue, ()) if c.code == "overloaded"), None)
        switching = [
            attempt
            for attempt, own, _ in host.occupants()
            if own == queue
            and attempt.host == host.info.name
            and attempt.stop_reason is StopReason.NONE
            if (not attempt.pauses if alarm else attempt.pauses & PauseReason.LOAD)
        ]
        switching.sort(key=lambda attempt: (attempt.started_at, attempt.id), reverse=bool(alarm))
        if switching and settings is not None and has_thresholds:
            del switching[settings.suspend_count :]
            self._next_steps[host, queue] = now + settings.suspend_interval
        for attempt in switching:
            self.set(attempt, attempt.pauses ^ PauseReason.LOAD, alarm, now)
