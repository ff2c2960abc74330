"""Reading the model's values out of rows, for the writer and the readers alike."""

import sqlite3

from msgspec import msgpack

from rota.model.attempts import Attempt
from rota.model.jobs import Job, JobSpec, Progress
from rota.model.taskmap import TaskMap
from rota.model.usage import Usage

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
    runs = database.execute("SELECT start, state FROM runs WHERE job = ? ORDER BY start", (job_id,))
    return Job(job_id, spec, decode_progress(row[1]), TaskMap.of(spec.size, runs))


def has_job(database: sqlite3.Connection, job_id: int) -> bool:
    return bool(database.execute("SELECT 1 FROM jobs WHERE id = ?", (job_id,)).fetchall())


def read_blob(database: sqlite3.Connection, digest: bytes) -> bytes:
    found = database.execute("SELECT content FROM blobs WHERE digest = ?", (digest,))
    return bytes(found.fetchone()[0])
