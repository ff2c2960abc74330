"""Reads the attempts that are running now, which have no accounting record yet."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.ids import Span
from rota.model.jobs.job import JobSpec
from rota.model.units import Moment
from rota.store.row_decoding import (
    decode_attempt,
    decode_progress,
    decode_spec,
    read_running_attempts,
)


class RunningAttempt(NamedTuple):
    attempt: Attempt
    spec: JobSpec
    submitted_at: Moment
    started_at: Moment


def of_all_jobs(database: sqlite3.Connection) -> Iterator[RunningAttempt]:
    jobs: dict[int, tuple[JobSpec, Moment]] = {}  # An array is decoded only once.
    for job, spec, progress, body, started_at in database.execute(
        "SELECT job, spec, progress, body, started_at FROM attempts JOIN jobs ON jobs.id = job "
        "WHERE started_at IS NOT NULL"
    ):
        if job not in jobs:
            jobs[job] = decode_spec(spec), decode_progress(progress).submitted_at
        yield RunningAttempt(decode_attempt(body), *jobs[job], started_at)


def of_tasks(database: sqlite3.Connection, job: int, span: Span) -> Iterator[Attempt]:
    return (
        each for each in read_running_attempts(database, job) if span[0] <= each.index < span[1]
    )
