"""Tracks start times and dependencies, and makes a waiting task pending once they are met."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from rota.model.errors import NotFound, Refused
from rota.model.jobs.ids import Span
from rota.model.jobs.job import Cause, Dependency, DependencyKind, Job, JobSpec, Target
from rota.model.jobs.states import ENDED, QUEUED, State, count_on_hosts
from rota.model.messages.host_reports import DEPENDENCY_FAILED, MISSED_DEFERRAL
from rota.model.units import Moment, format_moment
from rota.state.jobs.job_table import JobTable

_NOT_ADMITTED = frozenset({State.WAITING, State.HELD})
_NOT_STARTED = QUEUED | {State.AHEAD}
_WAITING = frozenset({State.WAITING})
_UNSUCCESSFUL = frozenset({State.FAILED, State.CANCELLED})


class Dependencies:
    def __init__(self, jobs: JobTable) -> None:
        self._jobs = jobs
        # By job, then by the job that it waits for. Task-by-task dependencies are in a table of
        # their own, because they are never met as a whole.
        self._unmet: dict[int, dict[int, list[Dependency]]] = {}
        self._by_task: dict[int, dict[int, DependencyKind]] = {}
        self._start_times: list[tuple[Moment, int]] = []
        self.dependants: dict[int, set[int]] = {}

    def check(self, spec: JobSpec) -> None:
        """Refuses dependencies that make no sense."""
        for dependency in spec.dependencies:
            target = dependency.target
            other = self._jobs[target.job].spec
            other.span(target)
            if dependency.kind is DependencyKind.EACH_END and not _cover_the_same(spec, other):
                raise Refused(f"this array must have the same range of tasks as job {target}")
            if dependency.kind is not DependencyKind.EACH:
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

    def check_circle(self, job: Job, spec: JobSpec) -> None:
        """Ended jobs count too, since they wait again when they are requeued."""
        to_visit, seen = [each.target.job for each in spec.dependencies], set()
        while to_visit:
            if (other := to_visit.pop()) == job.id:
                raise Refused(f"these dependencies would make job {job.id} wait for itself")
            if other not in seen:
                seen.add(other)
                with suppress(NotFound):  # It has been pruned.
                    to_visit += self._awaited_by(self._jobs[other])

    def _awaited_by(self, job: Job) -> Iterator[int]:
        yield from (each.target.job for each in job.spec.dependencies)
        if job.spec.one_at_a_time and not job.ended:
            for earlier in self._jobs.namesakes(job).irange(maximum=job.id - 1, reverse=True):
                yield earlier
                if self._jobs[earlier].spec.one_at_a_time:  # It waits for the rest.
                    return

    def watch(self, job: Job, now: Moment) -> None:
        """Starts tracking a job that is new, reloaded or requeued, and admits what may start."""
        if not job.spec.has_conditions:
            if job.id in self._unmet or job.id in self._by_task:  # They were removed by an alter.
                self._forget(job)
            self._jobs.move_all(job, job.all_tasks, _WAITING, State.PENDING, now)
            return
        self._forget(job)
        if job.ended:
            return
        for dependency in job.spec.dependencies:
            other = dependency.target.job
            self.dependants.setdefault(other, set()).add(job.id)
            if dependency.kind in (DependencyKind.EACH, DependencyKind.EACH_END):
                self._by_task.setdefault(job.id, {})[other] = dependency.kind
            else:
                self._unmet.setdefault(job.id, {}).setdefault(other, []).append(dependency)
            if dependency.kind is DependencyKind.START:
                self._jobs.awaited_starts.add(other)

        for other in list(self._unmet.get(job.id, ())):
            self._evaluate(job, self._jobs[other], now)
        if job.spec.start_at is not None and job.spec.start_at > now:
            heapq.heappush(self._start_times, (job.spec.start_at, job.id))
        if job.spec.kinds and (deferral := job.spec.kinds.deferral) and not deferral.is_waived:
            heapq.heappush(self._start_times, (deferral.deadline, job.id))
        self.admit(job, job.all_tasks, now)

    def admit(self, job: Job, span: Span, now: Moment) -> None:
        """Makes pending the waiting tasks of a span that have nothing left to wait for."""
        by_task = self._by_task.get(job.id, {})
        partners = [self._jobs[other] for other in by_task if by_task[other] is DependencyKind.EACH]
        for other in partners:
            for start, stop in other.tasks.spans(span, _UNSUCCESSFUL):
                ids = other.spec.task_ids
                target = Target(other.id, None if ids is None else (ids[start], ids[stop - 1]))
                cause = _unmeetable(target, other.tasks[start])
                self._jobs.withdraw(job, (start, stop), _NOT_ADMITTED, cause, now)

        if job.id in self._unmet or (job.spec.start_at or now) > now:
            return
        if job.spec.one_at_a_time and self._waits_for_namesake(job, now):
            return
        spans = job.tasks.spans(span, {State.WAITING})
        for other in partners:
            spans = [part for each in spans for part in other.tasks.spans(each, {State.SUCCEEDED})]
        for key, kind in by_task.items():
            if kind is DependencyKind.EACH_END:
                spans = [part for whole in spans for part in _freed_by(self._jobs[key], job, whole)]
        for part in spans:
            self._jobs.move(job, part, State.PENDING, now)

    def blocks(self, job: Job, index: int) -> bool:
        """Says whether a task has a dependency that is not met."""
        if not job.spec.dependencies:
            return False
        for other, kind in self._by_task.get(job.id, {}).items():
            if kind is DependencyKind.EACH:
                is_met = self._jobs[other].tasks[index] is State.SUCCEEDED
            else:
                is_met = any(_freed_by(self._jobs[other], job, (index, index + 1)))
            if not is_met:
                return True
        return job.id in self._unmet

    def _waits_for_namesake(self, job: Job, now: Moment) -> bool:
        """Waits for the owner's latest earlier job of this name. At its end, `admit` asks again.

        If this job was requeued, later ones may have got their turn. It waits for one that has
        started, and one that has not goes back to waiting.
        """
        if not job.tasks.counts[State.WAITING]:
            return False
        namesakes = self._jobs.namesakes(job)
        earlier = namesakes.irange(maximum=job.id - 1, reverse=True)
        other = next((each for each in earlier if job.id not in self._unmet.get(each, ())), None)
        has_ended_before = job.progress.attempts or job.progress.cancel_cause
        for later in list(namesakes.irange(job.id + 1)) if has_ended_before else ():
            rival = self._jobs[later]
            if rival.spec.one_at_a_time and count_on_hosts(rival.tasks.counts):
                other = other or later
            elif rival.spec.one_at_a_time and rival.tasks.counts[State.PENDING]:
                self._jobs.move_all(rival, rival.all_tasks, {State.PENDING}, State.WAITING, now)
                self.admit(rival, rival.all_tasks, now)
        if other is None:
            return False
        self.dependants.setdefault(other, set()).add(job.id)
        self._unmet[job.id] = {other: [Dependency(DependencyKind.ANY, Target(other))]}
        return True

    def propagate(self, now: Moment) -> None:
        """Passes the starts and ends of tasks on to their dependants, and to theirs in turn."""
        while self._jobs.just_moved:
            other, span = self._jobs.just_moved.popleft()
            for job_id in sorted(self.dependants.get(other.id, ())):
                job = self._jobs[job_id]
                if other.id in self._unmet.get(job_id, ()):
                    self._evaluate(job, other, now)
                    if job_id not in self._unmet:
                        self.admit(job, job.all_tasks, now)
                if other.id in self._by_task.get(job_id, ()):
                    has_same_tasks = job.spec.array == other.spec.array
                    self.admit(job, span if has_same_tasks else job.all_tasks, now)
            if other.spec.has_conditions and other.ended:
                self._forget(other)

    @property
    def next_start_time(self) -> Moment:
        return self._start_times[0][0] if self._start_times else math.inf

    def open_due(self, now: Moment) -> None:
        while self._start_times and self._start_times[0][0] <= now:
            _, job_id = heapq.heappop(self._start_times)
            if job_id in self._jobs:
                job = self._jobs[job_id]
                self._hold_if_missed(job, now)
                self.admit(job, job.all_tasks, now)

    def _hold_if_missed(self, job: Job, now: Moment) -> None:
        """Holds the tasks of a deferred job that have no host by its deadline."""
        if (kinds := job.spec.kinds) is None or (deferral := kinds.deferral) is None:
            return
        if deferral.is_waived or now < deferral.deadline:
            return
        kinds = replace(kinds, deferral=replace(deferral, is_waived=True))
        self._jobs.set_spec(job, replace(job.spec, kinds=kinds))
        if self._jobs.move_all(job, job.all_tasks, {State.PENDING, State.WAITING}, State.HELD, now):
            late = f"it was to start at {format_moment(deferral.at)}, and had no host by then"
            job.progress.cause = Cause(MISSED_DEFERRAL, f"{late}; release it to run it late")

    def _evaluate(self, job: Job, other: Job, now: Moment) -> None:
        """Drops the dependencies on `other` that are met. Cancels the job if one never can be."""
        left = []
        for dependency in self._unmet[job.id][other.id]:
            counts = other.tasks.count(other.spec.span(dependency.target))
            broken = [state for state in (State.FAILED, State.CANCELLED) if counts[state]]
            is_over = sum(counts[state] for state in ENDED) == sum(counts)
            has_started = not any(counts[state] for state in _NOT_STARTED)
            cause = None
            if dependency.kind is DependencyKind.SUCCESS and broken:
                cause = _unmeetable(dependency.target, broken[0])
            elif dependency.kind is DependencyKind.FAILURE and is_over and not broken:
                needed = f"it needed job {dependency.target} to fail, which succeeded"
                cause = Cause(DEPENDENCY_FAILED, needed)
            if cause is not None:
                self._jobs.withdraw(job, job.all_tasks, _NOT_ADMITTED, cause, now)
            if cause or not (has_started if dependency.kind is DependencyKind.START else is_over):
                left.append(dependency)

        self._unmet[job.id][other.id] = left
        if not left:
            del self._unmet[job.id][other.id]
            if not self._unmet[job.id]:
                del self._unmet[job.id]
            if other.id not in self._by_task.get(job.id, ()):
                self._detach(job, other.id)

    def _forget(self, job: Job) -> None:
        for other in {*self._unmet.pop(job.id, ()), *self._by_task.pop(job.id, ())}:
            self._detach(job, other)

    def _detach(self, job: Job, other: int) -> None:
        self.dependants[other].discard(job.id)
        if not self.dependants[other]:
            del self.dependants[other]
            self._jobs.awaited_starts.discard(other)
            self._jobs.release(other)


def _cover_the_same(spec: JobSpec, other: JobSpec) -> bool:
    """Compares two arrays' ranges. A task stands for the ids from its own up to the next's."""
    if spec.task_ids is None or other.task_ids is None:
        return False
    (own, *more), (theirs, *further) = spec.task_ids.ranges, other.task_ids.ranges
    has_one_task = len(own) == 1 or len(theirs) == 1
    are_near = has_one_task or abs(own[-1] - theirs[-1]) < max(own.step, theirs.step)
    return not more and not further and own[0] == theirs[0] and are_near


def _freed_by(other: Job, job: Job, span: Span) -> Iterator[Span]:
    """Yields the tasks of a span for whose ids every task of the other array has ended."""
    own, theirs = (
        each.spec.task_ids.ranges[0] if each.spec.task_ids else range(1) for each in (job, other)
    )
    ended: list[Span] = []
    for start, stop in other.tasks.spans(span if own == theirs else other.all_tasks, ENDED):
        ended.append((ended.pop()[0] if ended and ended[-1][1] == start else start, stop))
    for start, stop in ended:
        first = bisect_left(own, theirs[start])
        last = len(own) if stop == len(theirs) else bisect_right(own, theirs[stop]) - 1
        if stop < len(theirs) and len(own) > 1 and own[-1] + own.step <= theirs[stop]:
            last = len(own)
        if max(first, span[0]) < min(last, span[1]):
            yield max(first, span[0]), min(last, span[1])


def _unmeetable(target: Target, state: State) -> Cause:
    fate = "failed" if state is State.FAILED else "was cancelled"
    return Cause(DEPENDENCY_FAILED, f"it needed job {target} to succeed, which {fate}")
