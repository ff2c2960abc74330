"""Lists jobs with their attempts and steps, a page at a time, as `squeue` and `sacct` show them.

The cost follows what is listed. Tasks that wait share a row, and indexes find the jobs.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from sqlite3 import Connection

from rota.model.files.output_names import default_name
from rota.model.jobs.ids import Span, merge_spans
from rota.model.jobs.job import Job, JobSpec, Target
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
from rota.model.views.listings import WaitingRequest
from rota.store import row_decoding
from rota.store.queries.attempt_rows import AttemptRows
from rota.store.queries.jobs_with_tasks import unfinished_dependencies
from rota.store.row_decoding import IN_JSON_LIST

PAGE = 5000  # rows and steps

_UNFINISHED = "SELECT id FROM jobs WHERE NOT ended AND id >= :first"
_ENDED = "SELECT id FROM jobs INDEXED BY jobs_by_end WHERE job_ended_at >= :end AND id >= :first"


def page(
    database: Connection, query: AttemptQuery, now: Moment
) -> tuple[AttemptPage, dict[WaitingRequest, list[int]]]:
    """Also returns the positions of the jobs that wait for room, which the scheduler explains."""
    found, unexplained, room = AttemptPage([]), defaultdict(list), PAGE
    reader = AttemptRows(database, query, now)
    targets = defaultdict(list)
    for target in query.ids or ():
        targets[target.job].append(target)

    for job in _jobs(database, query):
        first = query.start[1] if job.id == query.start[0] else 0
        spans = _spans(job.spec, targets.get(job.id) or [Target(job.id)])
        rows, goes_on_at = reader.ended(job, spans, first, room)
        if goes_on_at is None:
            rows += [*reader.running(job, spans), *reader.without_attempt(job, spans)]
        if any(row.state == "pending" and row.reason is None for row in rows):
            unexplained[WaitingRequest.of(job.spec)].append(len(found.jobs))
        if rows:
            found.jobs.append(_describe(database, job, rows, query.detailed))
        room -= sum(1 + len(row.steps) for row in rows)
        if room <= 0:
            found.next = (job.id + 1, 0) if goes_on_at is None else (job.id, goes_on_at)
            break
    return found, dict(unexplained)


def _jobs(database: Connection, query: AttemptQuery) -> Iterator[Job]:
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
    for key, encoded_spec, encoded_progress, counts in database.execute(statement, values):
        progress = row_decoding.decode_progress(encoded_progress)
        if query.submitted_before is not None and progress.submitted_at > query.submitted_before:
            continue
        spec = row_decoding.decode_spec(encoded_spec)
        if spec.array is None:
            tasks = TaskStateMap.of(1, [(0, row_decoding.decode_counts(counts).index(1))])
        else:
            tasks = row_decoding.read_tasks(database, key, spec.size)
        yield Job(key, spec, progress, tasks)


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
