"""Jobs task by task, for Grid Engine's commands."""

import os
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from rota.model.attempts import Attempt, Intent
from rota.model.jobs import After, JobSpec, Progress
from rota.model.patterns import fits
from rota.model.queues import queue_names
from rota.model.states import ENDED, State, overall
from rota.store import rows

Fields = dict[str, Any]

_RECENT = 100  # of ended jobs
_NOT_LISTED = ENDED | {State.RUNNING, State.SUSPENDED}


class Query(NamedTuple):
    """A job is taken if it meets any one of `ids`, `names` and `users`."""

    ids: list[int]
    names: list[str]
    users: list[str]
    ended: bool
    detailed: bool


def tasks(database: sqlite3.Connection, query: Query) -> list[Fields]:
    found = []
    for key, encoded_spec, progress, counts in _candidates(database, query):
        spec = rows.decode_spec(encoded_spec)
        job = _brief(key, spec, rows.decode_progress(progress))
        _add_tasks(database, job, spec, rows.decode_counts(counts), query.ended)
        if query.detailed:
            job |= _details(database, key, spec, rows.decode_progress(progress))
        found.append(job)
    return found


def _candidates(
    database: sqlite3.Connection, query: Query
) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    if not query.names and not query.users:
        for key in sorted(set(query.ids)):
            yield from database.execute(f"{rows.JOBS} WHERE id = ? AND NOT ended", (key,))
        return
    condition = (
        f"ended ORDER BY id DESC LIMIT {_RECENT}" if query.ended else "NOT ended ORDER BY id"
    )
    ids = set(query.ids)
    for user, name, *row in database.execute(
        f"SELECT user, name, id, spec, progress, counts FROM jobs WHERE {condition}"
    ):
        if (
            user in query.users
            or row[0] in ids
            or _is_among(user, query.users)
            or _is_among(name, query.names)
        ):
            yield row[0], row[1], row[2], row[3]


def _is_among(text: str, patterns: list[str]) -> bool:
    return any(fits(pattern, text) for pattern in patterns)


def _brief(key: int, spec: JobSpec, progress: Progress) -> Fields:
    return {
        "id": key,
        "name": spec.name,
        "user": spec.user,
        "project": spec.project,
        "department": spec.department,
        "priority": spec.priority,
        "job_share": spec.job_share,
        "override_tickets": spec.override_tickets,
        "deadline": spec.deadline,
        "submitted_at": progress.submitted_at,
        "cpus": spec.request.slots,
        "queues": queue_names(spec.request.queue),
        "array": spec.array,
        "is_rerun": progress.requeued and spec.array is None,
        "rerunnable": bool(spec.retries or (spec.manner and spec.manner.rerunnable)),
        "waits_for_jobs": bool(spec.dependencies),
    }


def _add_tasks(
    database: sqlite3.Connection, job: Fields, spec: JobSpec, counts: list[int], ended: bool
) -> None:
    """`queued` has a state with a first id, a last and a step. A plain job's ids are 0."""

    def add_queued(state: State, ids: range) -> None:
        job["queued"].append(("ended" if ended else state.label, ids[0], ids[-1], ids.step))

    job["queued"], job["running"] = [], []
    left_out = frozenset() if ended else _NOT_LISTED
    if spec.task_ids is not None:
        tasks = rows.read_tasks(database, job["id"], spec.size)
        for start, stop, state in tasks.runs(0, spec.size):
            if state not in left_out:
                for ids in spec.task_ids.part((start, stop)).ranges:
                    add_queued(state, ids)
    elif (state := overall(counts)) not in left_out:
        add_queued(state, range(1))
    if counts[State.RUNNING] or counts[State.SUSPENDED]:
        attempts = sorted(rows.read_started(database, job["id"]), key=lambda each: each.index)
        job["running"] = [_running(each, spec, job["is_rerun"]) for each in attempts]


def _running(attempt: Attempt, spec: JobSpec, is_rerun: bool) -> Fields:
    return {
        "attempt": attempt.id,
        "task": spec.task_id(attempt.index),
        "started_at": attempt.started_at,
        "places": [(f"{each.queue}@{each.host}", each.resources.cpus) for each in attempt.grants],
        "environment": attempt.request.environment,
        "pauses": attempt.pauses,
        "is_ending": attempt.intent is Intent.CANCEL,
        "is_held": attempt.held,
        "is_rerun": is_rerun,
        "usage": {},
        "vmem": 0,
    }


def _details(database: sqlite3.Connection, key: int, spec: JobSpec, progress: Progress) -> Fields:
    launch = rows.read_launch(database, spec.launch)
    unfinished = [
        each
        for each in spec.dependencies
        if database.execute(
            "SELECT 1 FROM jobs WHERE id = ? AND NOT ended", (each.target.job,)
        ).fetchone()
    ]
    whole = (After.SUCCESS, After.ANY)
    latest_error = database.execute(
        "SELECT ended_at, message FROM records WHERE job = ? AND state = 'error' "
        "ORDER BY attempt DESC",
        (key,),
    ).fetchone()
    failed_at, message = latest_error or (progress.submitted_at, None)
    return {
        "origin": launch.origin,
        "request": spec.request,
        "command": [os.fsdecode(word) for word in launch.command],
        "cwd": os.fsdecode(launch.cwd),
        "predecessors": [each.target.job for each in unfinished if each.kind in whole],
        "partners": [each.target.job for each in unfinished if each.kind not in whole],
        "failed_at": failed_at,
        "message": message,
    }
