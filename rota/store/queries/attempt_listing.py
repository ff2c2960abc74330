"""Lists jobs with their attempts and steps, a page at a time, as `squeue` and `sacct` show them.

The cost follows what is listed. Tasks that wait share a row, and indexes find the jobs.
"""

import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from sqlite3 import Connection

from rota.model.files.output_names import default_name
from rota.model.jobs.ids import Span, merge_spans
from rota.model.jobs.job import Job, JobSpec, Progress, Target
from rota.model.jobs.states import State
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.units import Moment
from rota.model.views.attempt_listing import (
    AttemptPage,
    AttemptQuery,
    AttemptRow,
    JobWithAttempts,
    LaunchView,
)
from rota.model.views.listings import Lookalike, WaitingRequest
from rota.store import row_decoding
from rota.store.queries.attempt_rows import AttemptRows
from rota.store.queries.jobs_with_tasks import unfinished_dependencies
from rota.store.queries.lookalikes import group_key
from rota.store.row_decoding import IN_JSON_LIST

PAGE = 5000  # rows and steps

_UNFINISHED = "SELECT id FROM jobs WHERE NOT ended AND id >= :first"
_ENDED = "SELECT id FROM jobs INDEXED BY jobs_by_end WHERE job_ended_at >= :end AND id >= :first"


def page(
    database: Connection, query: AttemptQuery, now: Moment
) -> tuple[AttemptPage, dict[WaitingRequest, list[int]]]:
    """Also returns the positions of the jobs that wait for room, which the scheduler explains."""
    builder = _PageBuilder(database, query, now)
    for job_id, spec, progress, counts in _jobs(database, query):
        goes_on_at = builder.add(job_id, spec, progress, counts)
        if builder.room <= 0:
            builder.page.next = (job_id + 1, 0) if goes_on_at is None else (job_id, goes_on_at)
            break
    return builder.page, dict(builder.unexplained)


class _PageBuilder:
    def __init__(self, database: Connection, query: AttemptQuery, now: Moment) -> None:
        self.page, self.room = AttemptPage([]), PAGE
        self.unexplained: dict[WaitingRequest, list[int]] = defaultdict(list)
        self._database, self._query = database, query
        self._reader = AttemptRows(database, query, now)
        self._is_grouped = query.grouped and query.ids is None and not query.detailed
        self._groups: dict[Hashable, list[Lookalike]] = {}
        self._targets = defaultdict(list)
        for target in query.ids or ():
            self._targets[target.job].append(target)

    def add(self, job_id: int, spec: JobSpec, progress: Progress, counts: list[int]) -> int | None:
        """If only some of the job's tasks fit on the page, it returns the index of the next."""
        key = group_key(spec, progress, counts) if self._is_grouped else None
        if (group := self._groups.get(key)) is not None:
            group.append((job_id, spec.name, progress.submitted_at))
            self.room -= 1
            return None

        job = Job(job_id, spec, progress, _tasks(self._database, job_id, spec, counts))
        rows, goes_on_at = self._rows(job)
        if any(row.state == "pending" and row.reason is None for row in rows):
            self.unexplained[WaitingRequest.of(spec)].append(len(self.page.jobs))
        if rows:
            described = _describe(self._database, job, rows, self._query.detailed)
            self.page.jobs.append(described)
            if key is not None:
                self._groups[key] = described.lookalikes
        self.room -= sum(1 + len(row.steps) for row in rows)
        return goes_on_at

    def _rows(self, job: Job) -> tuple[list[AttemptRow], int | None]:
        first_job, first_index = self._query.start
        first = first_index if job.id == first_job else 0
        spans = _spans(job.spec, self._targets.get(job.id) or [Target(job.id)])
        rows, goes_on_at = self._reader.ended(job, spans, first, self.room)
        if goes_on_at is None:
            rows += [*self._reader.running(job, spans), *self._reader.without_attempt(job, spans)]
        return rows, goes_on_at


def _jobs(
    database: Connection, query: AttemptQuery
) -> Iterator[tuple[int, JobSpec, Progress, list[int]]]:
    values: dict[str, object] = {"first": query.start[0], "end": query.ended_after}
    filters: dict[str, object] = {"user": query.users, "name": query.names}
    filters = {key: it for key, it in (filters | {"project": query.projects}).items() if it}
    if query.ids is not None:
        filters["id"] = [target.job for target in query.ids]
        conditions = ["id >= :first", "(NOT ended OR +job_ended_at >= :end)"]
    elif query.ended_after is None:
        conditions = ["NOT ended AND id >= :first"]
    else:
        conditions = [f"id IN ({_UNFINISHED} UNION ALL {_ENDED})"]
    for column, wanted in filters.items():
        conditions.append(f"{column} {IN_JSON_LIST.replace('?', f':{column}')}")
        values[column] = json.dumps(wanted)

    statement = f"{row_decoding.SELECT_JOBS} WHERE {' AND '.join(conditions)} ORDER BY id"
    for key, encoded_spec, encoded_progress, encoded_counts in database.execute(statement, values):
        progress = row_decoding.decode_progress(encoded_progress)
        if query.submitted_before is None or progress.submitted_at <= query.submitted_before:
            spec = row_decoding.decode_spec(encoded_spec)
            yield key, spec, progress, row_decoding.decode_counts(encoded_counts)


def _tasks(database: Connection, job_id: int, spec: JobSpec, counts: list[int]) -> TaskStateMap:
    if spec.array is None:
        return TaskStateMap.of(1, [(0, counts.index(1))])
    return row_decoding.read_tasks(database, job_id, spec.size)


def _spans(spec: JobSpec, targets: list[Target]) -> tuple[Span, ...]:
    if any(target.tasks is None for target in targets):
        return ((0, spec.size),)
    ids = spec.task_ids
    spans = [ids.span(*each.tasks) for each in targets if each.tasks and ids is not None]
    return merge_spans(span for span in spans if span[0] < span[1])


def _describe(
    database: Connection, job: Job, rows: list[AttemptRow], is_detailed: bool
) -> JobWithAttempts:
    spec, counts = job.spec, job.tasks.counts
    may_wait = counts[State.WAITING] or counts[State.HELD]
    return JobWithAttempts(
        id=job.id,
        name=spec.name,
        user=spec.user,
        submitted_at=job.progress.submitted_at,
        request=spec.request,
        rows=rows,
        project=spec.project,
        comment=spec.comment,
        priority=spec.priority,
        start_at=spec.start_at,
        has_started=job.progress.started_at is not None,
        max_running=spec.max_running,
        awaited=unfinished_dependencies(database, spec) if may_wait else [],
        one_at_a_time=spec.one_at_a_time,
        has_task_numbers=spec.reserves_task_numbers,
        is_interactive=spec.kinds is not None and spec.kinds.terminal is not None,
        launch=_launch(database, spec) if is_detailed else None,
    )


def _launch(database: Connection, spec: JobSpec) -> LaunchView:
    launch = row_decoding.read_launch(database, spec.launch)
    stdout = os.fsdecode(launch.stdout or default_name(spec.array is not None))
    return LaunchView(
        command=[os.fsdecode(word) for word in launch.command],
        cwd=os.fsdecode(launch.cwd),
        stdin=None if launch.stdin is None else os.fsdecode(launch.stdin),
        stdout=stdout,
        stderr=os.fsdecode(launch.stderr or stdout),
        dialect=None if launch.origin is None else launch.dialect,
        origin=launch.origin,
    )
