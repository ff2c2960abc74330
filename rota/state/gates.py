"""Start times and dependencies: when a waiting task becomes pending, or never can."""

import heapq
import math

from rota.model.errors import Refused
from rota.model.ids import Span
from rota.model.jobs import After, Cause, Dependency, Job, JobSpec, Target
from rota.model.states import ENDED, State
from rota.model.units import Moment
from rota.state.jobs import JobTable

_NOT_ADMITTED = frozenset({State.WAITING, State.HELD})
_WAITING = frozenset({State.WAITING})
_BROKEN = frozenset({State.FAILED, State.CANCELLED})


class Gates:
    def __init__(self, jobs: JobTable) -> None:
        self._jobs = jobs
        # By job, then by the job that it waits for. Task-by-task dependencies are in a table of
        # their own, because they are never met as a whole.
        self._unmet: dict[int, dict[int, list[Dependency]]] = {}
        self._paired: dict[int, list[int]] = {}
        self._start_times: list[tuple[Moment, int]] = []
        self.dependants: dict[int, set[int]] = {}

    def check(self, spec: JobSpec) -> None:
        """Refuse dependencies that make no sense."""
        for dependency in spec.dependencies:
            target = dependency.target
            other = self._jobs[target.job].spec
            other.span(target)
            if dependency.kind is not After.EACH:
                continue
            if target.tasks is not None:
                raise Refused(f"--after-each takes a whole array: write {target.job}, not {target}")
            if spec.array is None or spec.array != other.array:
                theirs = f"has tasks {other.array}" if other.array else "is not an array"
                ours = f"has tasks {spec.array}" if spec.array else "is not an array"
                raise Refused(
                    f"--after-each needs two arrays with the same tasks, but job {target} "
                    f"{theirs} and this one {ours}"
                )

    def watch(self, job: Job, now: Moment) -> None:
        """Take on a job that is new, reloaded or requeued, and admit what may start."""
        if not job.spec.dependencies and job.spec.start_at is None:
            self._jobs.move_all(job, job.whole, _WAITING, State.PENDING, now)
            return
        self._forget(job)
        if job.ended:
            return
        for dependency in job.spec.dependencies:
            other = dependency.target.job
            self.dependants.setdefault(other, set()).add(job.id)
            if dependency.kind is After.EACH:
                self._paired.setdefault(job.id, []).append(other)
            else:
                self._unmet.setdefault(job.id, {}).setdefault(other, []).append(dependency)

        for other in list(self._unmet.get(job.id, ())):
            self._judge(job, self._jobs[other], now)
        if job.spec.start_at is not None and job.spec.start_at > now:
            heapq.heappush(self._start_times, (job.spec.start_at, job.id))
        self.admit(job, job.whole, now)

    def admit(self, job: Job, span: Span, now: Moment) -> None:
        """Make pending the waiting tasks of a span that have nothing left to wait for."""
        partners = [self._jobs[other] for other in self._paired.get(job.id, ())]
        for other in partners:
            for start, stop in other.tasks.spans(span, _BROKEN):
                target = Target(other.id, _task_ids(other, start, stop))
                cause = _unmeetable(target, other.tasks[start])
                self._jobs.withdraw(job, (start, stop), _NOT_ADMITTED, cause, now)

        if job.id in self._unmet or (job.spec.start_at or now) > now:
            return
        spans = job.tasks.spans(span, {State.WAITING})
        for other in partners:
            spans = [
                part for whole in spans for part in other.tasks.spans(whole, {State.SUCCEEDED})
            ]
        for part in spans:
            self._jobs.move(job, part, State.PENDING, now)

    def propagate(self, now: Moment) -> None:
        """Pass the ends of tasks on to their dependants, and so on down the line."""
        while self._jobs.just_ended:
            other, span = self._jobs.just_ended.popleft()
            for job_id in sorted(self.dependants.get(other.id, ())):
                job = self._jobs[job_id]
                if other.id in self._unmet.get(job_id, ()):
                    self._judge(job, other, now)
                    if job_id not in self._unmet:
                        self.admit(job, job.whole, now)
                if other.id in self._paired.get(job_id, ()):
                    self.admit(job, span, now)
            if other.spec.dependencies and other.ended:
                self._forget(other)

    @property
    def next_start_time(self) -> Moment:
        return self._start_times[0][0] if self._start_times else math.inf

    def open_due(self, now: Moment) -> None:
        while self._start_times and self._start_times[0][0] <= now:
            _, job_id = heapq.heappop(self._start_times)
            if job_id in self._jobs:
                job = self._jobs[job_id]
                self.admit(job, job.whole, now)

    def _judge(self, job: Job, other: Job, now: Moment) -> None:
        """Drop the dependencies on `other` that are met; cancel the job if one never can be."""
        left = []
        for dependency in self._unmet[job.id][other.id]:
            counts = other.tasks.count(other.spec.span(dependency.target))
            broken = [state for state in (State.FAILED, State.CANCELLED) if counts[state]]
            if dependency.kind is After.SUCCESS and broken:
                cause = _unmeetable(dependency.target, broken[0])
                self._jobs.withdraw(job, job.whole, _NOT_ADMITTED, cause, now)
                left.append(dependency)
            elif sum(counts[state] for state in ENDED) < sum(counts):
                left.append(dependency)

        self._unmet[job.id][other.id] = left
        if not left:
            del self._unmet[job.id][other.id]
            if not self._unmet[job.id]:
                del self._unmet[job.id]
            if other.id not in self._paired.get(job.id, ()):
                self._detach(job, other.id)

    def _forget(self, job: Job) -> None:
        for other in {*self._unmet.pop(job.id, ()), *self._paired.pop(job.id, ())}:
            self._detach(job, other)

    def _detach(self, job: Job, other: int) -> None:
        self.dependants[other].discard(job.id)
        if not self.dependants[other]:
            del self.dependants[other]
            self._jobs.release(other)


def _task_ids(job: Job, start: int, stop: int) -> tuple[int, int] | None:
    ids = job.spec.task_ids
    return None if ids is None else (ids[start], ids[stop - 1])


def _unmeetable(target: Target, state: State) -> Cause:
    fate = "failed" if state is State.FAILED else "was cancelled"
    return Cause("dependency_failed", f"it needed job {target} to succeed, which {fate}")
