"""Keeps the jobs that are in memory. Every change of a task's state goes through this table."""

from collections import deque
from collections.abc import Callable, Container, Iterator, Set

from sortedcontainers import SortedSet

from rota.model.errors import NotFound
from rota.model.jobs.growth import Growth
from rota.model.jobs.ids import Span, merge_spans
from rota.model.jobs.job import Cause, Job, JobSpec, Progress, intern_spec
from rota.model.jobs.states import ENDED, SHOWN_AS_PENDING, State
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.messages.host_reports import DEPENDENCY_FAILED, NEVER_STARTED
from rota.model.messages.store_changes import Archive, Snapshot, TaskTransition
from rota.model.units import Moment
from rota.policies.order.backlog import Backlog
from rota.state.jobs.grown_tasks import GrownTasks
from rota.state.outbox import Outbox

_PENDING, _WAITING = State.PENDING, State.WAITING  # for a hot path


class JobTable:
    def __init__(
        self, snapshot: Snapshot, archive: Archive, outbox: Outbox, backlog: Backlog
    ) -> None:
        self._jobs = {job.id: job for job in snapshot.jobs}
        self._last_id = snapshot.last_job
        self._archive = archive
        self._outbox = outbox
        self._evictable: set[int] = set()
        self._unfinished: dict[str, set[int]] = {}  # by user
        self.just_moved: deque[tuple[Job, Span]] = deque()  # for their dependants
        self.awaited_starts: set[int] = set()  # For other jobs, only an end counts as such a move.
        # The same by user and name, but only for the users whom `namesakes` was asked about.
        self._by_name: dict[str, dict[str, SortedSet]] = {}
        self._grown = {job: GrownTasks(job) for job in snapshot.jobs if job.progress.grown}
        for job, grown in self._grown.items():  # A restored backup may have changed the states.
            job.progress.next_growth = grown.next_growth
        for job in snapshot.jobs:
            self._add_unfinished(job)
        self.rebuild_backlog(backlog)

    def rebuild_backlog(self, backlog: Backlog) -> None:
        """Puts every job into a new backlog, for example after the order has changed."""
        self.backlog = backlog
        for job in sorted(self._jobs.values(), key=lambda job: job.progress.waiting_since):
            backlog.update(job)

    @property
    def next_id(self) -> int:
        return self._last_id + 1

    def number_from(self, first: int) -> None:
        self._last_id = max(self._last_id, first - 1)

    def of_user(self, user: str) -> Set[int]:
        return self._unfinished.get(user, set())

    def namesakes(self, job: Job) -> SortedSet:
        """Returns the ids of its owner's unfinished jobs that have this job's name."""
        if (user := job.spec.user) not in self._by_name:
            self._by_name[user] = {}
            for each in list(self.of_user(user)):
                self._add_unfinished(self._jobs[each])
        return self._by_name[user].get(job.spec.name, SortedSet())

    def _add_unfinished(self, job: Job) -> None:
        self._unfinished.setdefault(job.spec.user, set()).add(job.id)
        if (names := self._by_name.get(job.spec.user)) is not None:
            names.setdefault(job.spec.name, SortedSet()).add(job.id)

    def _remove_unfinished(self, job: Job) -> None:
        self._unfinished[job.spec.user].discard(job.id)
        if (names := self._by_name.get(job.spec.user)) is not None and job.spec.name in names:
            names[job.spec.name].discard(job.id)
            if not names[job.spec.name]:
                del names[job.spec.name]

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs.values())

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._jobs

    def __getitem__(self, job_id: int) -> Job:
        job = self._jobs.get(job_id)
        if job is None:
            job = self._archive.job(job_id)
            if job is None:
                raise NotFound(f"there is no job {job_id}")
            self._jobs[job_id] = job
            self._evictable.add(job_id)
        return job

    def reasons(self, job: Job, index: int) -> list[str | None]:
        """Returns why each attempt of a task ended, the oldest first."""
        unwritten = (
            None if record.cause is None else record.cause.code
            for record in self._outbox.changes.records
            if record.attempt.job == job.id and record.attempt.index == index
        )
        return [*self._archive.reasons(job.id, index), *unwritten]

    def times_started(self, job: Job, index: int) -> int:
        """Returns how often a task's command has been started before."""
        if not job.progress.requeued and index not in (job.progress.retries_used or ()):
            return 0
        return sum(reason not in NEVER_STARTED for reason in self.reasons(job, index))

    def cancelled_for_dependencies(self) -> dict[int, set[int]]:
        """Maps each job to its dependants that have had a task cancelled by a dependency."""
        specs = dict(self._archive.specs_with_failed_dependencies())
        unwritten = self._outbox.changes.jobs.values()
        specs |= {job.id: job.spec for job in unwritten if job.progress.dependency_failed}
        found: dict[int, set[int]] = {}
        for job_id, spec in specs.items():
            for dependency in spec.dependencies:
                found.setdefault(dependency.target.job, set()).add(job_id)
        return found

    def erase(self, job_id: int) -> None:
        """Forgets an ended job that has never reached the store."""
        del self._jobs[job_id], self._outbox.changes.jobs[job_id]

    def add(self, spec: JobSpec, state: State, now: Moment) -> Job:
        job = Job(
            self.next_id, intern_spec(spec), Progress(now), TaskStateMap.new(spec.size, state)
        )
        self._last_id = job.last_id
        self._jobs[job.id] = job
        self._add_unfinished(job)
        self.touch(job)
        transition = TaskTransition(now, job.id, job.spec, job.all_tasks, None, state)
        self._outbox.changes.task_transitions.append(transition)
        if state is _PENDING:
            job.progress.waiting_since = now
            self.backlog.update(job, is_newly_ready=True)
        return job

    def set_spec(self, job: Job, spec: JobSpec) -> None:
        is_renamed = spec.name != job.spec.name and not job.ended
        if is_renamed:
            self._remove_unfinished(job)
        self.backlog.set_spec(job, spec)
        if is_renamed:
            self._add_unfinished(job)
        self.touch(job)

    def next_task(self, job: Job) -> int:
        """Returns the index of the pending task that starts next. `Job.next_spec` is for it."""
        grown = self._grown.get(job)
        return job.tasks.first(State.PENDING) if grown is None else grown.next_task()

    def with_growth(self) -> list[Job]:
        return list(self._grown)

    def set_growth(self, job: Job, index: int, growth: Growth) -> None:
        """Gives one task a request of its own, which it keeps until it ends."""
        if job not in self._grown:
            self._grown[job] = GrownTasks(job)
        self._grown[job].set(index, growth)
        self._update_next_growth(job)

    def change_growths(self, job: Job, change: Callable[[Growth], Growth]) -> None:
        if job in self._grown and self._grown[job].change_all(change):
            self._update_next_growth(job)

    def _update_next_growth(self, job: Job) -> None:
        growth = self._grown[job].next_growth
        if not self._grown[job]:
            del self._grown[job]
        if growth != job.progress.next_growth:
            job.progress.next_growth = growth
            self.backlog.change_category(job)
        self.touch(job)

    def touch(self, job: Job) -> None:
        self._outbox.changes.jobs[job.id] = job

    def move(self, job: Job, span: Span, state: State, now: Moment) -> None:
        """Moves tasks that are all in one state to another."""
        start, stop = span
        if not job.ready:
            job.progress.waiting_since = now
        before = job.tasks.move(start, stop, state)
        if before not in SHOWN_AS_PENDING or state not in SHOWN_AS_PENDING:
            move = TaskTransition(now, job.id, job.spec, span, before, state, job.progress.cause)
            self._outbox.changes.task_transitions.append(move)
        if job.progress.grown:
            self._grown[job].note_move(span, state)
            self._update_next_growth(job)
        self.touch(job)
        # A task that comes back from a host does not count as newly ready. Otherwise two jobs
        # could keep recalling each other's look-ahead.
        self.backlog.update(job, is_newly_ready=before is _WAITING and state is _PENDING)
        if state not in ENDED:
            if job.id in self.awaited_starts and state is State.RUNNING:
                self.just_moved.append((job, span))
            if job.progress.ended_at is not None:
                job.progress.ended_at = None
                self._add_unfinished(job)
            return

        self.just_moved.append((job, span))
        if job.ended:
            job.progress.ended_at = now
            job.progress.retries_used = None
            self._remove_unfinished(job)
            self._evictable.add(job.id)

    def move_all(
        self, job: Job, span: Span, states: Container[State], to: State, now: Moment
    ) -> int:
        """Moves the tasks of a span that are in one of `states`, and returns their number."""
        parts = job.tasks.spans(span, states)
        for part in parts:
            self.move(job, part, to, now)
        return sum(stop - start for start, stop in parts)

    def withdraw(
        self, job: Job, span: Span, states: Container[State], cause: Cause, now: Moment
    ) -> int:
        """Cancels tasks that are not on a host."""
        progress = job.progress
        if job.tasks.spans(span, states):
            progress.cancel_cause = progress.cause = cause
            progress.exit_code = None
            if cause.code == DEPENDENCY_FAILED:
                progress.dependency_failed = True
                if held := job.tasks.spans(span, {State.HELD}):
                    held += progress.cancelled_while_held
                    progress.cancelled_while_held = merge_spans(held)
        return self.move_all(job, span, states, State.CANCELLED, now)

    def evict(self, needed: Container[int]) -> None:
        """Drops ended jobs from memory. Their last changes must have reached the store."""
        for job_id in self._evictable:
            if job_id in self._jobs and job_id not in needed and self._jobs[job_id].ended:
                del self._jobs[job_id]
        self._evictable.clear()

    def release(self, job_id: int) -> None:
        """Makes `evict` look again at a job that it had to keep."""
        self._evictable.add(job_id)
