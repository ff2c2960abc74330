"""Checks a whole store for damage, without writing to it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter

from msgspec import msgpack

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.reservations import AdvanceReservation
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.messages.events import Answer
from rota.store import checksums, row_decoding, row_encoding, schema
from rota.store.errors import Damaged, translate_errors
from rota.store.queries import cluster_state
from rota.store.reader import read_transaction

_CHANGED = (
    "has changed since it was written; if there is no good backup, "
    "`rota backup --accept-changes` makes one with it as it is"
)

_BODY_TYPES = {"hosts": HostInfo, "reservations": AdvanceReservation, "answers": Answer}


def check(path: str, *, with_history: bool = True) -> None:
    """Raises `Damaged`, or `StoreError` if the file cannot be opened or has an unknown format.

    Without the history, it checks only the rows that a scheduler would act on.
    """
    with read_transaction(path) as database:
        try:
            if problem := next(_problems(database, with_history), None):
                raise Damaged(path, problem)
        except (sqlite3.OperationalError, TypeError, LookupError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) != sqlite3.SQLITE_ERROR:
                raise  # `read_transaction` translates an error of the file or its disk.
            raise Damaged(path, f"a row cannot be read: {error}") from error


def check_web(path: str) -> None:
    """Checks the web server's file, which holds only tokens and the ids of `ray job`."""
    if not os.path.exists(path):
        return
    try:
        with translate_errors(path, "read"), closing(sqlite3.connect(path)) as database:
            if problem := _problem_in_pages(database):
                raise Damaged(path, problem)
    except Damaged as damage:
        raise Damaged(path, f"{damage.args[1]}; without it, only web tokens are lost") from None


def _problems(database: sqlite3.Connection, with_history: bool) -> Iterator[str]:
    if problem := _problem_in_pages(database):
        yield problem
    # Reading a damaged value raises an error.
    cluster_state.settings(database)
    cluster_state.queue_flags(database)
    cluster_state.clock(database)
    for table, kind in _BODY_TYPES.items():
        decode = msgpack.Decoder(kind).decode
        for (body,) in database.execute(f"SELECT body FROM {table}"):
            decode(body)
    for (body,) in database.execute("SELECT body FROM attempts"):
        if not row_decoding.has_job(database, job := row_decoding.decode_attempt(body).job):
            yield f"job {job} is missing"
    yield from _problems_in_jobs(database)

    if database.execute("PRAGMA user_version").fetchone()[0] >= checksums.FIRST_FORMAT:
        for row in checksums.changed_rows(database, with_history=with_history):
            yield f"{row} {_CHANGED}"
    if with_history and any(_changed_blobs(database)):
        yield f"the script or environment of an ended job {_CHANGED}"


def _changed_blobs(database: sqlite3.Connection) -> Iterator[bytes]:
    accepted = {key for (key,) in database.execute("SELECT key FROM meta")}
    for name, content in database.execute("SELECT digest, content FROM blobs"):
        if (found := digest(content)) != name and _acceptance_key(found) not in accepted:
            yield found


def _acceptance_key(found: bytes) -> str:
    return f"accepted blob {found.hex()}"


def accept_changes(path: str) -> None:
    """Accepts every changed row as it is now, in a copy of a store that has no good backup."""
    with translate_errors(path), closing(schema.connect(path, writable=True)) as database:
        for found in list(_changed_blobs(database)):
            row_encoding.raise_counter(database, _acceptance_key(found), 1)
        checksums.recompute(database)
        database.execute("PRAGMA journal_mode = DELETE")  # so that no data stays in a log file


def _problem_in_pages(database: sqlite3.Connection) -> str | None:
    (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    return None if result == "ok" else str(result).splitlines()[-1]


def _problems_in_jobs(database: sqlite3.Connection) -> Iterator[str]:
    launches = set()
    found = database.execute(
        "SELECT id, ended, spec, progress, counts, start, state "
        "FROM jobs LEFT JOIN runs ON runs.job = jobs.id ORDER BY id, start"
    )
    for row, runs in groupby(found, key=itemgetter(0, 1, 2, 3, 4)):
        job, has_ended, encoded, progress, counts = row
        spec = row_decoding.decode_spec(encoded)
        row_decoding.decode_progress(progress)
        tasks = TaskStateMap.of(spec.size, map(itemgetter(5, 6), runs))
        if list(tasks.counts) != row_decoding.decode_counts(counts):
            yield f"the tasks of job {job} do not add up"
        if has_ended:
            continue
        for each in spec.dependencies:
            if not row_decoding.has_job(database, each.target.job):
                yield f"job {each.target.job} is missing"
        if spec.launch:
            launches.add(spec.launch)

    # A flipped bit in a script or an environment would otherwise be run.
    parts = set()
    for name in launches:
        if digest(content := row_decoding.read_blob(database, name)) != name:
            yield "the command of a job has changed"
        parts.update(msgpack.decode(content, type=Launch).digests)
    if any(digest(row_decoding.read_blob(database, name)) != name for name in parts):
        yield "the script or environment of a job has changed"
