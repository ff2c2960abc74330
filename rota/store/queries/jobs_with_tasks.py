"""Lists jobs task by task, as the commands of other schedulers, such as `qstat`, show them."""

import os
from collections.abc import Iterator
from functools import lru_cache
from sqlite3 import Connection
from typing import NamedTuple

from rota.model.jobs.attempts import StopReason
from rota.model.jobs.job import Dependency, DependencyKind, JobSpec
from rota.model.jobs.states import ENDED, State, overall_state
from rota.model.settings.queues import queue_names
from rota.model.views.per_task_listing import JobWithTasks, StartedTask
from rota.model.wildcards import matches_pattern
from rota.store import row_decoding

_RECENT = 100  # the number of ended jobs that are looked at
_LISTED = {state: state.label for state in set(State) - ENDED - {State.RUNNING, State.SUSPENDED}}
_ALL_ENDED = dict.fromkeys(State, "ended")


class Query(NamedTuple):
    """A job is taken if it meets any one of `ids`, `names` and `users`."""

    ids: list[int]
    names: list[str]
    users: list[str]
    ended: bool
    bare: bool  # Only what the usual columns show is wanted.
    detailed: bool


def tasks(database: Connection, query: Query) -> list[JobWithTasks]:
    found = []
    for key, encoded_spec, encoded_progress, counts in _candidates(database, query):
        spec = row_decoding.decode_spec(encoded_spec)
        progress = row_decoding.decode_progress(encoded_progress)
        state, has_started = _read_counts(counts)
        is_rerun = progress.requeued and spec.array is None
        job: JobWithTasks = {
            "id": key,
            "name": spec.name,
            "user": spec.user,
            "submitted_at": progress.submitted_at,
            "cpus": spec.request.slots,
            "queued": _queued(database, key, spec, state, query.ended),
        }
        if not query.bare or has_started or is_rerun or spec.array or spec.dependencies:
            job["array"], job["is_rerun"] = spec.array, is_rerun
            job["waits_for_jobs"] = bool(spec.dependencies)
            job["running"] = _started(database, key, spec, is_rerun) if has_started else ()
        if not query.bare:
            _add_scheduling_fields(job, spec)
        if query.detailed:
            _add_details(database, job, spec)
        found.append(job)
    return found


def _candidates(database: Connection, query: Query) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    if not query.names and not query.users:
        by_id = f"{row_decoding.SELECT_JOBS} WHERE id = ? AND NOT ended"
        for key in sorted(set(query.ids)):
            yield from database.execute(by_id, (key,))
        return
    which = f"ended ORDER BY id DESC LIMIT {_RECENT}" if query.ended else "NOT ended ORDER BY id"
    ids = set(query.ids)
    is_one_user = len(query.users) == 1 and set(query.users[0]).isdisjoint("*?[")
    if is_one_user and not (ids or query.names or query.ended):  # SQLite filters faster.
        by_user = f"{row_decoding.SELECT_JOBS} WHERE user = ? AND {which}"
        yield from database.execute(by_user, query.users)
        return
    for user, name, key, spec, progress, counts in database.execute(
        f"SELECT user, name, id, spec, progress, counts FROM jobs WHERE {which}"
    ):
        is_named = user in query.users or key in ids  # This is much faster than a pattern.
        if is_named or _is_among(user, query.users) or _is_among(name, query.names):
            yield key, spec, progress, counts


def _is_among(text: str, patterns: list[str]) -> bool:
    return any(matches_pattern(pattern, text) for pattern in patterns)


def _add_scheduling_fields(job: JobWithTasks, spec: JobSpec) -> None:
    job |= {
        "project": spec.project,
        "department": spec.department,
        "priority": spec.priority,
        "job_share": spec.job_share,
        "override_tickets": spec.override_tickets,
        "deadline": spec.deadline,
        "queues": queue_names(spec.request.queue),
        "rerunnable": bool(
            spec.retries or (spec.rerun_and_mail and spec.rerun_and_mail.rerunnable)
        ),
    }


@lru_cache(maxsize=256)
def _read_counts(encoded: bytes) -> tuple[State, bool]:
    """Returns a job's state as a whole, and whether any of its tasks is on a host."""
    counts = row_decoding.decode_counts(encoded)
    return overall_state(counts), bool(counts[State.RUNNING] or counts[State.SUSPENDED])


def _queued(
    database: Connection, key: int, spec: JobSpec, state: State, ended: bool
) -> list[tuple[str, int, int, int]]:
    """Returns the ranges of tasks that are not running. A job that is no array has the id 0."""
    labels = _ALL_ENDED if ended else _LISTED
    if spec.array is None:
        return [(labels[state], 0, 0, 1)] if state in labels else []
    assert spec.task_ids is not None
    return [
        (labels[own], ids[0], ids[-1], ids.step)
        for start, stop, own in row_decoding.read_tasks(database, key, spec.size).runs(0, spec.size)
        if own in labels
        for ids in spec.task_ids.part((start, stop)).ranges
    ]


def _started(database: Connection, key: int, spec: JobSpec, is_rerun: bool) -> list[StartedTask]:
    attempts = row_decoding.read_running_attempts(database, key)
    return [
        {
            "attempt": attempt.id,
            "task": spec.task_id(attempt.index),
            "started_at": attempt.started_at,
            "places": [(f"{on.queue}@{on.host}", on.resources.slots) for on in attempt.grants],
            "environment": attempt.request.parallel_environment,
            "pauses": attempt.pauses,
            "is_ending": attempt.stop_reason is StopReason.CANCEL,
            "is_held": attempt.held,
            "is_rerun": is_rerun,
            "usage": {},
            "vmem": 0,
        }
        for attempt in sorted(attempts, key=lambda each: each.index)
    ]


def unfinished_dependencies(database: Connection, spec: JobSpec) -> list[Dependency]:
    query = "SELECT 1 FROM jobs WHERE id = ? AND NOT ended"
    return [
        each for each in spec.dependencies if database.execute(query, (each.target.job,)).fetchone()
    ]


def _add_details(database: Connection, job: JobWithTasks, spec: JobSpec) -> None:
    launch = row_decoding.read_launch(database, spec.launch)
    unfinished = unfinished_dependencies(database, spec)
    whole = set(DependencyKind) - {DependencyKind.EACH, DependencyKind.EACH_END}
    latest_error = database.execute(
        "SELECT ended_at, message FROM records WHERE job = ? AND state = 'error' "
        "ORDER BY attempt DESC",
        (job["id"],),
    ).fetchone()
    failed_at, message = latest_error or (job["submitted_at"], None)
    job |= {
        "origin": launch.origin,
        "dialect": launch.dialect,
        "request": spec.request,
        "cpu_time": spec.limits.cpu_time,
        "command": [os.fsdecode(word) for word in launch.command],
        "cwd": os.fsdecode(launch.cwd),
        "predecessors": [each.target.job for each in unfinished if each.kind in whole],
        "partners": [each.target.job for each in unfinished if each.kind not in whole],
        "failed_at": failed_at,
        "message": message,
    }
