"""Reads the attempts that are running now, which have no accounting record yet."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

from rota.model.jobs.attempts import Attempt
from rota.model.jobs.ids import Span
from rota.model.jobs.job import JobSpec
from rota.model.units import Moment
from rota.store import row_decoding
from rota.store.row_decoding import decode_attempt, decode_progress, decode_spec


class AttemptWithJob(NamedTuple):
    attempt: Attempt
    spec: JobSpec
    submitted_at: Moment
    started_at: Moment


def of_all_jobs(database: Connection) -> Iterator[AttemptWithJob]:
    jobs: dict[int, tuple[JobSpec, Moment]] = {}  # An array is decoded only once.
    for job, spec, progress, body, started_at in database.execute(
        "SELECT job, spec, progress, body, started_at FROM attempts JOIN jobs ON jobs.id = job "
        "WHERE started_at IS NOT NULL"
    ):
        if job not in jobs:
            jobs[job] = decode_spec(spec), decode_progress(progress).submitted_at
        yield AttemptWithJob(decode_attempt(body), *jobs[job], started_at)


def of_tasks(database: Connection, job: int, span: Span) -> Iterator[Attempt]:
    attempts = row_decoding.read_running_attempts(database, job)
    return (each for each in attempts if span[0] <= each.index < span[1])
