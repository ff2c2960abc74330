"""Stopping running tasks and letting them go on, as their queues' states require."""

import math

from rota.model.cluster.queue_flags import SUSPENDED
from rota.model.jobs.attempts import Attempt, Intent, Pause
from rota.model.jobs.job import Cause
from rota.model.jobs.states import State
from rota.model.units import Moment, Seconds
from rota.policies.placement.host_index import Host
from rota.policies.runtime.subordinate_queues import Occupant
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.queue_states import CALENDAR_SUSPENDED, Conditions
from rota.state.jobs.job_table import JobTable

_PREEMPTED = int(Pause.PREEMPTED)
_BY_HAND = Cause("suspended", "suspended on request")

_Verdict = tuple[Pause, Cause]


class Suspensions:
    def __init__(
        self, jobs: JobTable, hosts: HostTable, attempts: AttemptTable, conditions: Conditions
    ) -> None:
        self._jobs, self._hosts, self._attempts = jobs, hosts, attempts
        self._conditions = conditions
        self._verdicts: dict[str, dict[int, _Verdict]] = {}  # by host, then by attempt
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
            job.progress.paused = _BY_HAND if pauses == Pause.HAND else cause or job.progress.paused
            self._jobs.touch(job)
        self._attempts.pause(attempt, int(pauses), now)

    def settle(self, now: Moment) -> None:
        if not self._conditions.unsettled and not self._next_steps:
            return
        for key in [key for key, moment in self._next_steps.items() if moment <= now]:
            del self._next_steps[key]
            self._conditions.unsettled[key[0]] = None
        hosts, self._conditions.unsettled = self._conditions.unsettled, {}

        # A parallel task stops if any of its hosts says so, so all are heard first.
        for host in hosts:
            self._verdicts[host.info.name] = self._judge(host)
        for host in hosts:
            for attempt in sorted(host.attempts.values(), key=lambda attempt: attempt.id):
                if attempt.intent is Intent.NONE:
                    self._follow_verdicts(attempt, now)
            for queue in {queue for _, queue, _ in host.occupants()}:
                self._follow_thresholds(host, queue, now)
            for attempt in (
                self._attempts.on_host(host.info.name) if host.closed and host.up else ()
            ):
                if attempt.started_at is None and attempt.grants[0].queue in host.closed:
                    self._attempts.recall(attempt)

    def _judge(self, host: Host) -> dict[int, _Verdict]:
        verdicts: dict[int, _Verdict] = {}
        occupants = []
        has_victims = any(attempt.pauses & _PREEMPTED for attempt in host.attempts.values())
        for attempt, queue, slots in host.occupants():
            for cause in host.closed.get(queue, ()):
                if cause.code in (SUSPENDED, CALENDAR_SUSPENDED):
                    verdicts[attempt.id] = Pause.QUEUE, cause
            if attempt.intent is Intent.NONE and (host.kind.hierarchy.below or has_victims):
                is_firm = attempt.pauses == Pause.HAND or attempt.request.reservation is not None
                gave_way = bool(attempt.pauses & Pause.PREEMPTED)
                started_at = attempt.started_at or 0.0
                occupants.append(Occupant(attempt.id, queue, slots, started_at, gave_way, is_firm))

        victims = host.kind.hierarchy.victims(occupants, host.info.cpus) if occupants else {}
        host.has_victims = bool(victims)
        for key, (superior, action) in victims.items():
            if action == "requeue":
                if not self._attempts.migrate(host.attempts[key], "suspend"):
                    self._attempts.recall(host.attempts[key], Intent.PREEMPT)
                continue
            yields = f'gives way to the queue "{superior}"' if superior else "waits for room"
            cause = Cause("preempted", f"{yields} on {host.info.name}")
            verdicts[key] = Pause.PREEMPTED | verdicts.get(key, (Pause.NONE,))[0], cause
        return verdicts

    def _follow_verdicts(self, attempt: Attempt, now: Moment) -> None:
        pauses, cause = attempt.pauses & (Pause.HAND | Pause.LOAD), None
        for grant in attempt.grants:
            if (verdict := self._verdicts.get(grant.host, {}).get(attempt.id)) is not None:
                pauses, cause = pauses | verdict[0], verdict[1]
        self.set(attempt, pauses, cause, now)

    def _follow_thresholds(self, host: Host, queue: str, now: Moment) -> None:
        """A few tasks in each interval: the newest stop first, and the oldest go on first."""
        terms = host.kind.queues.get(queue)
        has_thresholds = terms is not None and bool(terms.suspend_thresholds)
        if has_thresholds and ((host, queue) in self._next_steps or host.load is None):
            return
        alarm = next((c for c in host.closed.get(queue, ()) if c.code == "overloaded"), None)
        turning = [
            attempt
            for attempt, own, _ in host.occupants()
            if own == queue and attempt.host == host.info.name and attempt.intent is Intent.NONE
            if (not attempt.pauses if alarm else attempt.pauses & Pause.LOAD)
        ]
        turning.sort(key=lambda attempt: (attempt.started_at, attempt.id), reverse=bool(alarm))
        if turning and terms is not None and has_thresholds:
            del turning[terms.suspend_count :]
            self._next_steps[host, queue] = now + terms.suspend_interval
        for attempt in turning:
            self.set(attempt, attempt.pauses ^ Pause.LOAD, alarm, now)
