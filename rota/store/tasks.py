"""Jobs task by task, and as they were submitted, for Grid Engine's commands."""

import os
import sqlite3
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from msgspec import msgpack

from rota.model.attempts import Attempt, Intent
from rota.model.errors import NotFound
from rota.model.jobs import After, JobSpec, Progress
from rota.model.launch import Launch
from rota.model.queues import queue_names
from rota.model.states import ENDED, State, overall
from rota.model.taskmap import TaskMap
from rota.store import rows

Fields = dict[str, Any]

_COLUMNS = "SELECT id, spec, progress, counts FROM jobs"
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


def submitted(database: sqlite3.Connection, job: int) -> tuple[JobSpec, Launch]:
    row = database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
    if row is None:
        raise NotFound(f"there is no job {job}")
    spec = rows.decode_spec(row[0])
    return spec, msgpack.decode(rows.read_blob(database, spec.launch), type=Launch)


def _candidates(
    database: sqlite3.Connection, query: Query
) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    if not query.names and not query.users:
        for key in sorted(set(query.ids)):
            yield from database.execute(f"{_COLUMNS} WHERE id = ? AND NOT ended", (key,))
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
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)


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
    job["queued"], job["running"] = [], []
    if spec.task_ids is None:
        if (state := overall(counts)) not in _NOT_LISTED or ended:
            job["queued"].append(("ended" if ended else state.label, 0, 0, 1))
    else:
        runs = database.execute(
            "SELECT start, state FROM runs WHERE job = ? ORDER BY start", (job["id"],)
        )
        for start, stop, state in TaskMap.of(spec.size, runs).runs(0, spec.size):
            for part in (
                spec.task_ids.part((start, stop)).ranges
                if state not in _NOT_LISTED or ended
                else ()
            ):
                job["queued"].append(
                    ("ended" if ended else state.label, part[0], part[-1], part.step)
                )

    if counts[State.RUNNING] or counts[State.SUSPENDED]:
        query = "SELECT body FROM attempts WHERE job = ? AND started_at IS NOT NULL"
        attempts = (rows.decode_attempt(body) for (body,) in database.execute(query, (job["id"],)))
        job["running"] = [
            _running(each, spec, job["is_rerun"])
            for each in sorted(attempts, key=lambda each: each.index)
        ]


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
    launch = msgpack.decode(rows.read_blob(database, spec.launch), type=Launch)
    unfinished = [
        each
        for each in spec.dependencies
        if database.execute(
            "SELECT 1 FROM jobs WHERE id = ? AND NOT ended", (each.target.job,)
        ).fetchone()
    ]
    whole = (After.SUCCESS, After.ANY)
    latest = "SELECT ended_at, message FROM records WHERE job = ? AND state = 'error'"
    latest += " ORDER BY attempt DESC"
    failed_at, message = database.execute(latest, (key,)).fetchone() or (
        progress.submitted_at,
        None,
    )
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
