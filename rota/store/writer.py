"""The scheduler's side of the store: load a snapshot, commit changes."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model.attempts import Record
from rota.model.changes import Changes, Snapshot
from rota.model.events import Answer
from rota.model.hosts import HostInfo
from rota.model.jobs import Job, compact
from rota.model.reservations import AdvanceReservation, Mark
from rota.model.taskmap import TaskMap
from rota.model.units import Moment, Seconds
from rota.store import accounting, rows, schema, summary

_ANSWERS_KEPT: Seconds = 86400.0
_encode = msgpack.Encoder().encode


class Store:
    """There is one at a time for each file: a lock keeps a second writer out."""

    def __init__(self, path: str) -> None:
        self._lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._database = schema.connect(path, writable=True)
        except BlockingIOError:
            os.close(self._lock)
            raise schema.StoreError(f"another scheduler is using the store {path}") from None
        except schema.StoreError:
            os.close(self._lock)
            raise

    def close(self) -> None:
        self._database.close()
        os.close(self._lock)

    def load(self) -> Snapshot:
        query = self._database.execute
        meta = dict(query("SELECT key, value FROM meta"))
        attempts = query("SELECT body FROM attempts ORDER BY id")
        hosts = query("SELECT body FROM hosts ORDER BY rowid")
        reservations = query("SELECT body FROM reservations ORDER BY id")
        return Snapshot(
            settings=summary.settings(self._database),
            jobs=list(self._unfinished_jobs()),
            attempts=[rows.decode_attempt(body) for (body,) in attempts],
            hosts=[msgpack.decode(body, type=HostInfo) for (body,) in hosts],
            marks=msgpack.decode(meta.get("marks", _encode([])), type=list[Mark]),
            reservations=[
                msgpack.decode(body, type=AdvanceReservation) for (body,) in reservations
            ],
            last_reservation=meta.get("last_reservation", 0),
            past_runs=accounting.past_runs(self._database),
            last_job=meta.get("last_job", 0),
            last_attempt=meta.get("last_attempt", 0),
        )

    def _unfinished_jobs(self) -> Iterator[Job]:
        found = self._database.execute(
            "SELECT id, spec, progress, start, state FROM jobs JOIN runs ON runs.job = jobs.id "
            "WHERE NOT ended ORDER BY id, start"
        )
        for (job_id, encoded_spec, progress), runs in groupby(found, key=itemgetter(0, 1, 2)):
            spec = compact(rows.decode_spec(encoded_spec))
            tasks = TaskMap.of(spec.size, map(itemgetter(3, 4), runs))
            yield Job(job_id, spec, rows.decode_progress(progress), tasks)

    def job(self, job_id: int) -> Job | None:
        return rows.read_job(self._database, job_id)

    def blob(self, digest: bytes) -> bytes:
        return rows.read_blob(self._database, digest)

    def answer(self, token: str) -> Answer | None:
        found = self._database.execute("SELECT body FROM answers WHERE token = ?", (token,))
        row = found.fetchone()
        return None if row is None else msgpack.decode(row[0], type=Answer)

    def commit(self, changes: Changes, answers: Mapping[str, Answer], now: Moment) -> None:
        """When this returns, all of it is on disk; if it raises, none of it is."""
        self._database.execute("BEGIN")
        with self._database:
            if changes.jobs:
                self._write_jobs(changes)
            if changes.attempts:
                self._write_attempts(changes)
            if changes.records:
                values = [_record_row(record) for record in changes.records]
                marks = ", ?" * len(values[0])
                self._database.executemany(f"INSERT INTO records VALUES (NULL{marks})", values)
                if curves := [_curve_row(each) for each in changes.records if each.curve]:
                    self._database.executemany("INSERT INTO curves VALUES (?, ?, ?, ?)", curves)
            if answers:
                self._write_answers(answers, now)
            self._write_the_rest(changes)

    def _write_jobs(self, changes: Changes) -> None:
        write = self._database.executemany
        jobs = changes.jobs.values()
        write("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", map(_job_row, jobs))

        edits = [(job.id, *edit) for job in jobs for edit in job.tasks.take_edits()]
        gone = [edit[:2] for edit in edits if edit[2] is None]
        write("DELETE FROM runs WHERE job = ? AND start = ?", gone)
        write(
            "INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", (e for e in edits if e[2] is not None)
        )
        self._raise_counter("last_job", max(changes.jobs))

    def _write_attempts(self, changes: Changes) -> None:
        over = [(key,) for key, attempt in changes.attempts.items() if attempt is None]
        self._database.executemany("DELETE FROM attempts WHERE id = ?", over)
        self._database.executemany(
            "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?)",
            [
                (
                    each.id,
                    each.job,
                    each.slots,
                    each.total.gpus,
                    each.started_at,
                    _encode(each),
                )
                for each in changes.attempts.values()
                if each is not None
            ],
        )
        self._raise_counter("last_attempt", max(changes.attempts))

    def _write_answers(self, answers: Mapping[str, Answer], now: Moment) -> None:
        self._database.executemany(
            "INSERT INTO answers VALUES (?, ?, ?)",
            [(token, now, _encode(answer)) for token, answer in answers.items()],
        )
        # Old answers go a little faster than new ones come, so there is never a big clean-up.
        self._database.execute(
            "DELETE FROM answers WHERE rowid < (SELECT min(rowid) FROM answers) + ? AND at < ?",
            (2 * len(answers), now - _ANSWERS_KEPT),
        )

    def _write_the_rest(self, changes: Changes) -> None:
        write = self._database.execute
        for digest, content in changes.blobs.items():
            write("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, content))
        for name, host in changes.hosts.items():
            write("DELETE FROM hosts WHERE name = ?", (name,))
            if host is not None:
                write("INSERT INTO hosts VALUES (?, ?)", (name, _encode(host)))
        for account, moment in changes.resets.items():
            write("INSERT OR REPLACE INTO resets VALUES (?, ?, ?)", (*account, moment))
        for key, reservation in changes.reservations.items():
            write("DELETE FROM reservations WHERE id = ?", (key,))
            if reservation is not None:
                write("INSERT INTO reservations VALUES (?, ?)", (key, _encode(reservation)))
            self._raise_counter("last_reservation", key)
        if changes.marks is not None:
            write(
                "INSERT OR REPLACE INTO meta VALUES ('marks', ?)", (_encode(list(changes.marks)),)
            )
        if changes.settings is not None:
            write(
                "INSERT OR REPLACE INTO meta VALUES ('settings', ?)", (_encode(changes.settings),)
            )

    def _raise_counter(self, key: str, value: int) -> None:
        self._database.execute(
            "INSERT INTO meta VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET value = excluded.value WHERE value < excluded.value",
            (key, value),
        )


def _job_row(job: Job) -> tuple[object, ...]:
    encoded = map(_encode, (job.spec, job.progress, job.tasks.counts))
    return job.id, job.spec.user, job.spec.project, job.spec.name, job.ended, *encoded


def _curve_row(record: Record) -> tuple[object, ...]:
    return record.attempt.job, record.attempt.index, record.attempt.id, _encode(record.curve)


def _record_row(record: Record) -> tuple[object, ...]:
    attempt, spec, cause = record.attempt, record.spec, record.cause
    (first, *others), total = attempt.grants, attempt.total
    return (
        attempt.id,
        attempt.job,
        attempt.index,
        spec.task_id(attempt.index),
        spec.name,
        spec.user,
        spec.project,
        spec.department,
        first.queue,
        first.host,
        ",".join([grant.host for grant in others]) or None,
        attempt.request.environment,
        attempt.request.reservation,
        total.cpus,
        total.memory,
        total.gpus,
        attempt.request.time_limit,
        record.submitted_at,
        record.started_at,
        record.ended_at,
        record.state.label,
        record.exit_code,
        cause and cause.code,
        cause and cause.message,
        *astuple(record.usage),
    )
