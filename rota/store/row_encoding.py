"""Writes the model's values as rows, inside the writer's transaction."""

import sqlite3
from collections.abc import Mapping
from functools import partial
from itertools import starmap

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model.jobs.attempts import AccountingRecord
from rota.model.jobs.job import Job
from rota.model.jobs.steps import StepRecord
from rota.model.messages.events import Answer
from rota.model.messages.store_changes import Changes
from rota.model.units import Moment, Seconds
from rota.store import event_log, unsent_messages
from rota.store.checksums import checksum, insert_rows
from rota.store.gpu_types import gpu_type_of
from rota.store.queries import accounting

Edits = dict[tuple[int, int], int | None]  # by job and index: the state of a run that starts there

_ANSWERS_KEPT: Seconds = 86400.0
_MIN_ANSWERS_KEPT = 10_000  # whatever their age, since the clock can jump
_encode = msgpack.Encoder().encode


def write_changes(database: sqlite3.Connection, changes: Changes, edits: Edits) -> None:
    if changes.jobs:
        _write_jobs(database, changes, edits)
    if changes.attempts:
        _write_attempts(database, changes)
    if changes.records:
        _write_records(database, changes.records)
    if changes.steps:
        insert_rows(database, "INSERT OR REPLACE INTO steps", map(_step_row, changes.steps))
    if changes.task_transitions or changes.host_transitions or changes.audit:
        event_log.write(database, changes)
    if changes.messages or changes.sent_messages:
        unsent_messages.write(database, changes)
    _write_other_tables(database, changes)


def _write_records(database: sqlite3.Connection, records: list[AccountingRecord]) -> None:
    numbered = enumerate(records, accounting.last_record(database) + 1)
    insert_rows(database, "INSERT INTO records", starmap(partial(_record_row, database), numbered))
    curves = (_curve_row(each) for each in records if each.curve)
    insert_rows(database, "INSERT INTO curves", curves)


def _write_jobs(database: sqlite3.Connection, changes: Changes, edits: Edits) -> None:
    insert_rows(database, "INSERT OR REPLACE INTO jobs", map(_job_row, changes.jobs.values()))
    gone = [run for run, state in edits.items() if state is None]
    database.executemany("DELETE FROM runs WHERE job = ? AND start = ?", gone)
    new = ((*run, state) for run, state in edits.items() if state is not None)
    insert_rows(database, "INSERT OR REPLACE INTO runs", new)
    raise_counter(database, "last_job", changes.jobs[max(changes.jobs)].last_id)


def _write_attempts(database: sqlite3.Connection, changes: Changes) -> None:
    over = [(key,) for key, attempt in changes.attempts.items() if attempt is None]
    database.executemany("DELETE FROM attempts WHERE id = ?", over)
    rows = (
        (each.id, each.job, each.cpus, each.total.gpus, each.started_at, _encode(each))
        for each in changes.attempts.values()
        if each is not None
    )
    insert_rows(database, "INSERT OR REPLACE INTO attempts", rows)
    raise_counter(database, "last_attempt", max(changes.attempts))


def write_answers(database: sqlite3.Connection, answers: Mapping[str, Answer], now: Moment) -> None:
    rows = ((token, now, _encode(answer)) for token, answer in answers.items())
    insert_rows(database, "INSERT INTO answers", rows)
    # Old answers are deleted a little faster than new ones come, so no clean-up is ever large.
    database.execute(
        "DELETE FROM answers WHERE at < ? AND rowid < min("
        "(SELECT min(rowid) FROM answers) + ?, (SELECT max(rowid) FROM answers) + 1 - ?)",
        (now - _ANSWERS_KEPT, 2 * len(answers), _MIN_ANSWERS_KEPT),
    )


def _write_other_tables(database: sqlite3.Connection, changes: Changes) -> None:
    write = database.execute
    for digest, content in changes.blobs.items():
        write("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (digest, content))
    for name, host in changes.hosts.items():
        write("DELETE FROM hosts WHERE name = ?", (name,))
        if host is not None:
            insert_rows(database, "INSERT INTO hosts", [(name, _encode(host))])
    for account, moment in changes.resets.items():
        insert_rows(database, "INSERT OR REPLACE INTO resets", [(*account, moment)])
    for key, reservation in changes.reservations.items():
        write("DELETE FROM reservations WHERE id = ?", (key,))
        if reservation is not None:
            insert_rows(database, "INSERT INTO reservations", [(key, _encode(reservation))])
        raise_counter(database, "last_reservation", key)

    flags = None if changes.queue_flags is None else list(changes.queue_flags)
    for name, value in (("marks", flags), ("clock", changes.clock), ("settings", changes.settings)):
        if value is not None:
            insert_rows(database, "INSERT OR REPLACE INTO meta", [(name, _encode(value))])


def raise_counter(database: sqlite3.Connection, key: str, value: int) -> None:
    database.execute(
        "INSERT INTO meta VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE "
        "SET value = excluded.value, checksum = excluded.checksum WHERE value < excluded.value",
        (key, value, checksum(key, value)),
    )


def count_commit(database: sqlite3.Connection) -> None:
    """The count shows whether a store or its mirror is the newer."""
    found = database.execute("SELECT value FROM meta WHERE key = 'commits'").fetchone()
    raise_counter(database, "commits", found[0] + 1 if found else 1)


def _job_row(job: Job) -> tuple[object, ...]:
    encoded = map(_encode, (job.spec, job.progress, job.tasks.counts))
    spec = job.spec
    return job.id, spec.user, spec.project, spec.name, job.ended, *encoded, job.progress.ended_at


def _step_row(record: StepRecord) -> tuple[object, ...]:
    return record.job, record.index, record.step.attempt, record.step.number, _encode(record)


def _curve_row(record: AccountingRecord) -> tuple[object, ...]:
    return record.attempt.job, record.attempt.index, record.attempt.id, _encode(record.curve)


def _record_row(
    database: sqlite3.Connection, number: int, record: AccountingRecord
) -> tuple[object, ...]:
    attempt, spec, cause = record.attempt, record.spec, record.cause
    (first, *others), total = attempt.grants, attempt.total
    return (
        number,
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
        attempt.request.parallel_environment,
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
        gpu_type_of(database, attempt),
        record.warning,
    )
