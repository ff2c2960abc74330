"""Jobs task by task, for Grid Engine's commands."""

import os
import sqlite3
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from rota.model.jobs.attempts import Attempt, Intent
from rota.model.jobs.job import After, JobSpec, Progress
from rota.model.jobs.states import ENDED, State, overall
from rota.model.settings.queues import queue_names
from rota.model.wildcards import fits
from rota.store import row_decoding

Fields = dict[str, Any]

_RECENT = 100  # of ended jobs
_LISTED = {state: state.label for state in set(State) - ENDED - {State.RUNNING, State.SUSPENDED}}
_ALL_ENDED = dict.fromkeys(State, "ended")


class Query(NamedTuple):
    """A job is taken if it meets any one of `ids`, `names` and `users`."""

    ids: list[int]
    names: list[str]
    users: list[str]
    ended: bool
    bare: bool  # no more than the usual columns show
    detailed: bool


def tasks(database: sqlite3.Connection, query: Query) -> list[Fields]:
    found = []
    for key, encoded_spec, encoded_progress, counts in _candidates(database, query):
        spec, progress = (
            row_decoding.decode_spec(encoded_spec),
            row_decoding.decode_progress(encoded_progress),
        )
        state, has_started = _read_counts(counts)
        job = _row(key, spec, progress)
        job["queued"] = _queued(database, key, spec, state, query.ended)
        job["running"] = _started(database, key, spec, job["is_rerun"]) if has_started else ()
        if not query.bare:
            job |= _terms(spec)
        if query.detailed:
            job |= _details(database, key, spec, progress)
        found.append(job)
    return found


def _candidates(
    database: sqlite3.Connection, query: Query
) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    if not query.names and not query.users:
        for key in sorted(set(query.ids)):
            yield from database.execute(f"{row_decoding.JOBS} WHERE id = ? AND NOT ended", (key,))
        return
    condition = (
        f"ended ORDER BY id DESC LIMIT {_RECENT}" if query.ended else "NOT ended ORDER BY id"
    )
    ids = set(query.ids)
    for user, name, key, spec, progress, counts in database.execute(
        f"SELECT user, name, id, spec, progress, counts FROM jobs WHERE {condition}"
    ):
        if (
            user in query.users
            or key in ids
            or _is_among(user, query.users)
            or _is_among(name, query.names)
        ):
            yield key, spec, progress, counts


def _is_among(text: str, patterns: list[str]) -> bool:
    return any(fits(pattern, text) for pattern in patterns)


def _row(key: int, spec: JobSpec, progress: Progress) -> Fields:
    return {
        "id": key,
        "name": spec.name,
        "user": spec.user,
        "submitted_at": progress.submitted_at,
        "cpus": spec.request.slots,
        "array": spec.array,
        "is_rerun": progress.requeued and spec.array is None,
        "waits_for_jobs": bool(spec.dependencies),
    }


def _terms(spec: JobSpec) -> Fields:
    return {
        "project": spec.project,
        "department": spec.department,
        "priority": spec.priority,
        "job_share": spec.job_share,
        "override_tickets": spec.override_tickets,
        "deadline": spec.deadline,
        "queues": queue_names(spec.request.queue),
        "rerunnable": bool(spec.retries or (spec.manner and spec.manner.rerunnable)),
    }


@lru_cache(maxsize=256)
def _read_counts(encoded: bytes) -> tuple[State, bool]:
    """A job's state as a whole, and whether any of its tasks has started."""
    counts = row_decoding.decode_counts(encoded)
    return overall(counts), bool(counts[State.RUNNING] or counts[State.SUSPENDED])


def _queued(
    database: sqlite3.Connection, key: int, spec: JobSpec, state: State, ended: bool
) -> list[tuple[str, int, int, int]]:
    """States, each with a first id, a last and a step. A plain job's ids are 0."""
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


def _started(database: sqlite3.Connection, key: int, spec: JobSpec, is_rerun: bool) -> list[Fields]:
    attempts = sorted(row_decoding.read_started(database, key), key=lambda each: each.index)
    return [_running(each, spec, is_rerun) for each in attempts]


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
    launch = row_decoding.read_launch(database, spec.launch)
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
        "cpu_time": spec.limits.cpu_time,
        "command": [os.fsdecode(word) for word in launch.command],
        "cwd": os.fsdecode(launch.cwd),
        "predecessors": [each.target.job for each in unfinished if each.kind in whole],
        "partners": [each.target.job for each in unfinished if each.kind not in whole],
        "failed_at": failed_at,
        "message": message,
    }
