"""Reads the model's values from rows, for both the writer and the queries."""

import sqlite3
from collections.abc import Iterator

from msgspec import msgpack

from rota.model.cluster.usage import Usage
from rota.model.errors import NotFound
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Job, JobSpec, Progress
from rota.model.jobs.launch import Launch
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.messages.events import Answer

SELECT_JOBS = "SELECT id, spec, progress, counts FROM jobs"
IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"  # a list of any length, given as JSON
HOST_COUNT = "coalesce(length(other_hosts) - length(replace(other_hosts, ',', '')) + 2, 1)"
RUN_SECONDS = "max(ended_at - started_at - suspended_seconds, 0)"
USAGE_SUMS = ", ".join(
    f"coalesce({'max' if name.startswith('max_') else 'sum'}({name}), 0)"
    for name in Usage.__struct_fields__
)

decode_spec = msgpack.Decoder(JobSpec).decode
decode_progress = msgpack.Decoder(Progress).decode
decode_counts = msgpack.Decoder(list[int]).decode
decode_attempt = msgpack.Decoder(Attempt).decode


def read_job(database: sqlite3.Connection, job_id: int) -> Job | None:
    row = database.execute("SELECT spec, progress FROM jobs WHERE id = ?", (job_id,)).fetchone()
    if row is None:
        return None
    spec = decode_spec(row[0])
    return Job(job_id, spec, decode_progress(row[1]), read_tasks(database, job_id, spec.size))


def read_tasks(database: sqlite3.Connection, job_id: int, size: int) -> TaskStateMap:
    runs = database.execute("SELECT start, state FROM runs WHERE job = ? ORDER BY start", (job_id,))
    return TaskStateMap.of(size, runs)


def read_running_attempts(database: sqlite3.Connection, job_id: int) -> Iterator[Attempt]:
    """Returns a job's running attempts, without those that only wait on a host as look-ahead."""
    query = "SELECT body FROM attempts WHERE job = ? AND started_at IS NOT NULL"
    return (decode_attempt(body) for (body,) in database.execute(query, (job_id,)))


def has_job(database: sqlite3.Connection, job_id: int) -> bool:
    return bool(database.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,)).fetchall())


def read_blob(database: sqlite3.Connection, digest: bytes) -> bytes:
    found = database.execute("SELECT content FROM blobs WHERE digest = ?", (digest,))
    return bytes(found.fetchone()[0])


def read_launch(database: sqlite3.Connection, digest: bytes) -> Launch:
    return msgpack.decode(read_blob(database, digest), type=Launch)


def read_owner(database: sqlite3.Connection, job_id: int) -> str:
    row = database.execute("SELECT user FROM jobs WHERE id = ?", (job_id,)).fetchone()
    if row is None:
        raise NotFound(f"there is no job {job_id}")
    return str(row[0])


def read_spec_and_launch(database: sqlite3.Connection, job_id: int) -> tuple[JobSpec, Launch]:
    row = database.execute("SELECT spec FROM jobs WHERE id = ?", (job_id,)).fetchone()
    if row is None:
        raise NotFound(f"there is no job {job_id}")
    spec = decode_spec(row[0])
    return spec, read_launch(database, spec.launch)


def read_answer(database: sqlite3.Connection, token: str) -> Answer | None:
    row = database.execute("SELECT body FROM answers WHERE token = ?", (token,)).fetchone()
    return None if row is None else msgpack.decode(row[0], type=Answer)
