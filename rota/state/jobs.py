"""The jobs in memory. Every change of a task's state goes through here."""

from collections import deque
from collections.abc import Container, Iterator

from rota.model.changes import Archive, Snapshot
from rota.model.errors import NotFound
from rota.model.ids import Span
from rota.model.jobs import Cause, Job, JobSpec, Progress
from rota.model.states import ENDED, State
from rota.model.taskmap import TaskMap
from rota.model.units import Moment
from rota.policies.order import Backlog
from rota.state.outbox import Outbox


class JobTable:
    def __init__(self, snapshot: Snapshot, archive: Archive, outbox: Outbox) -> None:
        self._jobs = {job.id: job for job in snapshot.jobs}
        self._last_id = snapshot.last_job
        self._archive = archive
        self._outbox = outbox
        self._leaving: set[int] = set()
        self.backlog = Backlog()
        self.just_ended: deque[tuple[Job, Span]] = deque()  # for their dependants
        for job in snapshot.jobs:
            self._file(job)

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs.values())

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._jobs

    def __getitem__(self, job_id: int) -> Job:
        job = self._jobs.get(job_id)
        if job is None:
            job = self._archive.job(job_id)
            if job is None:
                raise NotFound(f"there is no job {job_id}")
            self._jobs[job_id] = job
            self._leaving.add(job_id)
        return job

    def add(self, spec: JobSpec, state: State, now: Moment) -> Job:
        self._last_id += 1
        job = Job(self._last_id, spec, Progress(now), TaskMap.new(spec.size, state))
        self._jobs[job.id] = job
        self.touch(job)
        return job

    def respecify(self, job: Job, spec: JobSpec) -> None:
        self.backlog.discard(job)
        job.spec = spec
        self.touch(job)
        self._file(job, is_newcomer=True)

    def touch(self, job: Job) -> None:
        self._outbox.changes.jobs[job.id] = job

    def move(self, job: Job, span: Span, state: State, now: Moment) -> None:
        """Move tasks that are all in one state."""
        # A task that comes back from a host is no newcomer, or two jobs could keep recalling
        # each other's look-ahead.
        is_newcomer = state is State.PENDING and job.tasks[span[0]] is State.WAITING
        job.tasks.move(*span, state)
        self.touch(job)
        self._file(job, is_newcomer)
        if state not in ENDED:
            job.progress.ended_at = None
            return

        self.just_ended.append((job, span))
        if job.ended:
            job.progress.ended_at = now
            job.progress.retries_used.clear()
            self._leaving.add(job.id)

    def move_all(
        self, job: Job, span: Span, states: Container[State], to: State, now: Moment
    ) -> int:
        """Move the tasks of a span that are in one of `states`, and count them."""
        parts = job.tasks.spans(span, states)
        for part in parts:
            self.move(job, part, to, now)
        return sum(stop - start for start, stop in parts)

    def withdraw(
        self, job: Job, span: Span, states: Container[State], cause: Cause, now: Moment
    ) -> int:
        """Cancel tasks that are on no host."""
        count = self.move_all(job, span, states, State.CANCELLED, now)
        if count:
            job.progress.withdrawn = job.progress.cause = cause
            job.progress.exit_code = None
        return count

    def evict(self, needed: Container[int]) -> None:
        """Let go of ended jobs. Their last changes must have reached the archive."""
        for job_id in self._leaving:
            if job_id in self._jobs and job_id not in needed and self._jobs[job_id].ended:
                del self._jobs[job_id]
        self._leaving.clear()

    def release(self, job_id: int) -> None:
        """Look again at a job that `evict` had to keep."""
        self._leaving.add(job_id)

    def _file(self, job: Job, is_newcomer: bool = False) -> None:
        if job.ready:
            self.backlog.add(job, is_newcomer=is_newcomer)
        else:
            self.backlog.discard(job)
