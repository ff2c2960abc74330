"""Defines the store's tables and migrations, and creates and opens a store."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from urllib.parse import quote

from msgspec import DecodeError, msgpack

from rota.model.settings.queues import DEFAULT_QUEUE
from rota.model.units import plural
from rota.protocol.cluster_folder import replace_durably
from rota.store import checksums, sqlite_version
from rota.store.errors import Damaged, StoreError, translate_errors

_APPLICATION_ID = 0x726F7461  # "rota"
_MIN_PAGE_SIZE = 512
_MAX_IDLE_LOG_SIZE = 64 << 20  # The write-ahead log outgrows this only during a long read.

# Entry n takes a store to format n, and the first creates it. A released entry is never edited.
# Columns called spec, progress, counts and body hold the model's structs in MessagePack.
MIGRATIONS = {
    3: """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;

    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        user TEXT NOT NULL,
        project TEXT,
        name TEXT NOT NULL,
        ended INTEGER NOT NULL,
        spec BLOB NOT NULL,
        progress BLOB NOT NULL,
        counts BLOB NOT NULL
    );
    CREATE INDEX unfinished_jobs ON jobs (id) WHERE NOT ended;

    -- The tasks from index `start` up to the job's next row are all in this state.
    CREATE TABLE runs (
        job INTEGER, start INTEGER, state INTEGER NOT NULL, PRIMARY KEY (job, start)
    ) WITHOUT ROWID;

    CREATE TABLE attempts (
        id INTEGER PRIMARY KEY,
        job INTEGER NOT NULL,
        cpus INTEGER NOT NULL,
        gpus REAL NOT NULL,
        started_at REAL,
        body BLOB NOT NULL
    );

    CREATE TABLE records (
        number INTEGER PRIMARY KEY,
        attempt INTEGER NOT NULL,
        job INTEGER NOT NULL,
        task_index INTEGER NOT NULL,
        task INTEGER,
        name TEXT NOT NULL,
        user TEXT NOT NULL,
        project TEXT,
        department TEXT,
        queue TEXT NOT NULL,
        host TEXT NOT NULL,
        other_hosts TEXT,  -- of a parallel task, with commas between
        environment TEXT,
        reservation INTEGER,
        cpus INTEGER NOT NULL,
        memory INTEGER NOT NULL,
        gpus REAL NOT NULL,
        time_limit REAL,
        submitted_at REAL NOT NULL,
        started_at REAL NOT NULL,
        ended_at REAL NOT NULL,
        state TEXT NOT NULL,
        exit_code INTEGER,
        reason TEXT,
        message TEXT,
        user_cpu REAL NOT NULL,
        system_cpu REAL NOT NULL,
        max_rss INTEGER NOT NULL,
        max_vmem INTEGER NOT NULL,
        max_swap INTEGER NOT NULL,
        max_processes INTEGER NOT NULL,
        max_gpu_memory INTEGER NOT NULL,
        read_bytes INTEGER NOT NULL,
        written_bytes INTEGER NOT NULL,
        rss_seconds REAL NOT NULL,
        gpu_busy_seconds REAL NOT NULL,
        gpu_watched_seconds REAL NOT NULL,
        suspended_seconds REAL NOT NULL
    );
    CREATE UNIQUE INDEX records_by_task ON records (job, task_index, attempt);

    -- Fair share forgets what this account used before this moment. No project is ''.
    CREATE TABLE resets (user TEXT, project TEXT, at REAL NOT NULL, PRIMARY KEY (user, project));

    CREATE TABLE blobs (digest BLOB PRIMARY KEY, content BLOB NOT NULL);
    CREATE TABLE reservations (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE hosts (name TEXT PRIMARY KEY, body BLOB NOT NULL);

    -- What each command was answered, so that a retry gets the same answer and no second effect.
    CREATE TABLE answers (token TEXT NOT NULL UNIQUE, at REAL NOT NULL, body BLOB NOT NULL);

    -- CPU and memory over time, of the attempts that ran for several samples.
    CREATE TABLE curves (
        job INTEGER, task_index INTEGER, attempt INTEGER, body BLOB NOT NULL,
        PRIMARY KEY (job, task_index, attempt)
    );

    -- What is left of pruned records: the highest of their numbers, and their decayed usage.
    CREATE TABLE pruned (through INTEGER NOT NULL, usage BLOB, at REAL);  -- of the last whole pass
    INSERT INTO pruned VALUES (0, NULL, NULL);
    """,
    4: """
    ALTER TABLE records ADD COLUMN gpu_type TEXT;  -- of the GPUs that the attempt held
    ALTER TABLE records ADD COLUMN warning TEXT;
    CREATE INDEX jobs_with_failed_dependencies ON jobs (id)
        WHERE instr(progress, CAST('dependency_failed' AS BLOB));
    -- The events of one commit, up to and including this number.
    CREATE TABLE events (through INTEGER PRIMARY KEY, body BLOB NOT NULL, checksum INTEGER);
    -- Who did what. `number` is the record's place among the events.
    CREATE TABLE audit (
        number INTEGER PRIMARY KEY, at REAL NOT NULL, body BLOB NOT NULL, checksum INTEGER
    );
    CREATE INDEX audit_by_time ON audit (at);
    -- Mail and webhook posts. The receiver is a webhook's name, or '' for the mailer.
    CREATE TABLE unsent_messages (
        number INTEGER PRIMARY KEY, receiver TEXT NOT NULL, body BLOB NOT NULL, checksum INTEGER
    );
    CREATE INDEX unsent_messages_by_receiver ON unsent_messages (receiver, number);
    -- The steps that have ended. Those that are running are in the body of their attempt.
    CREATE TABLE steps (
        job INTEGER, task_index INTEGER, attempt INTEGER, number INTEGER, body BLOB NOT NULL,
        checksum INTEGER, PRIMARY KEY (job, task_index, attempt, number)
    );
    ALTER TABLE jobs ADD COLUMN job_ended_at REAL;  -- as in `progress`, so that it has an index
    UPDATE jobs SET job_ended_at = end_in(progress) WHERE ended;
    CREATE INDEX jobs_by_end ON jobs (job_ended_at) WHERE job_ended_at IS NOT NULL;
    CREATE INDEX ended_jobs_by_name ON jobs (user, name) WHERE ended;
    UPDATE meta SET value = with_defaults_of_format_4(value) WHERE key = 'settings';

    ALTER TABLE meta ADD COLUMN checksum INTEGER;
    UPDATE meta SET checksum = checksum(key, value);
    ALTER TABLE jobs ADD COLUMN checksum INTEGER;
    UPDATE jobs SET checksum = checksum(
        id, user, project, name, ended, spec, progress, counts, job_ended_at
    );
    ALTER TABLE runs ADD COLUMN checksum INTEGER;
    UPDATE runs SET checksum = checksum(job, start, state);
    ALTER TABLE attempts ADD COLUMN checksum INTEGER;
    UPDATE attempts SET checksum = checksum(id, job, cpus, gpus, started_at, body);
    ALTER TABLE records ADD COLUMN checksum INTEGER;
    UPDATE records SET checksum = checksum(
        number, attempt, job, task_index, task, name, user, project, department, queue, host,
        other_hosts, environment, reservation, cpus, memory, gpus, time_limit, submitted_at,
        started_at, ended_at, state, exit_code, reason, message, user_cpu, system_cpu, max_rss,
        max_vmem, max_swap, max_processes, max_gpu_memory, read_bytes, written_bytes, rss_seconds,
        gpu_busy_seconds, gpu_watched_seconds, suspended_seconds, gpu_type, warning
    );
    ALTER TABLE resets ADD COLUMN checksum INTEGER;
    UPDATE resets SET checksum = checksum(user, project, at);
    ALTER TABLE reservations ADD COLUMN checksum INTEGER;
    UPDATE reservations SET checksum = checksum(id, body);
    ALTER TABLE hosts ADD COLUMN checksum INTEGER;
    UPDATE hosts SET checksum = checksum(name, body);
    ALTER TABLE answers ADD COLUMN checksum INTEGER;
    UPDATE answers SET checksum = checksum(token, at, body);
    ALTER TABLE curves ADD COLUMN checksum INTEGER;
    UPDATE curves SET checksum = checksum(job, task_index, attempt, body);
    ALTER TABLE pruned ADD COLUMN checksum INTEGER;
    UPDATE pruned SET checksum = checksum(through, usage, at);
    """,
}


def create(path: str) -> None:
    """Creates an empty store unless there is one. It appears whole or not at all."""
    sqlite_version.require_supported()
    if os.path.lexists(path):
        return
    draft = f"{path}.new"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with translate_errors(path), closing(sqlite3.connect(draft, isolation_level=None)) as database:
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        migrate(database, path)
    replace_durably(draft, path)


def connect(path: str, *, writable: bool) -> sqlite3.Connection:
    """Opens an existing store. It never creates one, since a lost store must not look empty."""
    sqlite_version.require_supported()
    try:
        size = os.path.getsize(path)
    except OSError as error:
        raise StoreError(f"cannot open the store {path}: {error.strerror}") from None
    if size < _MIN_PAGE_SIZE:  # SQLite would take it for a new database, and delete its log.
        raise Damaged(path, f"it has only {plural(size, 'byte')}")

    uri = f"file:{quote(os.fsencode(path))}?mode={'rw' if writable else 'ro'}"
    with translate_errors(path, "write" if writable else "read"), ExitStack() as on_failure:
        database = sqlite3.connect(
            uri, uri=True, isolation_level=None, timeout=30, check_same_thread=writable
        )
        on_failure.callback(database.close)
        (application,) = database.execute("PRAGMA application_id").fetchone()
        if application != _APPLICATION_ID:
            raise Damaged(path, "it is not a rota store")
        _format_of(database, path, MIGRATIONS)
        if writable:
            database.execute("PRAGMA synchronous = FULL")
            migrate(database, path)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA journal_size_limit = {_MAX_IDLE_LOG_SIZE}")
        on_failure.pop_all()
    return database


def migrate(database: sqlite3.Connection, path: str, steps: Mapping[int, str] = MIGRATIONS) -> None:
    """Runs all steps in one transaction, so after a failure the older rota can still read it."""
    database.create_function("checksum", -1, checksums.checksum, deterministic=True)
    database.create_function("with_defaults_of_format_4", 1, _with_defaults_of_format_4)
    database.create_function("end_in", 1, _end_in)
    version = _format_of(database, path, steps)
    if due := ";".join(script for number, script in steps.items() if number > version):
        with database:
            database.executescript(f"BEGIN; {due}; PRAGMA user_version = {max(steps)}; COMMIT")


def _end_in(progress: bytes) -> float | None:
    """A damaged job that has ended must not keep the whole store from opening."""
    try:
        return msgpack.decode(progress, type=dict).get("ended_at")
    except (DecodeError, TypeError):
        return None


def _with_defaults_of_format_4(encoded: bytes) -> bytes:
    """Replaces three unsafe defaults, which format 3 stored as if the site had chosen them.

    A default queue stays open to everybody, since a site could not do without it.
    """
    settings = msgpack.decode(encoded)
    access, queues = settings["access"], settings["queues"]
    if access["deadline_users"] == ["*"]:
        access["deadline_users"] = []
    access["strict_projects"] = access["strict_projects"] or None
    marked = [name for name, queue in queues.items() if queue["default"]]
    defaults = marked or ([DEFAULT_QUEUE] if DEFAULT_QUEUE in queues else list(queues))
    for name, queue in queues.items():
        if queue["users"] == ["*"] and not (name in defaults and queue["subordinates"]):
            queue["users"] = None
    return msgpack.encode(settings)


def _format_of(database: sqlite3.Connection, path: str, steps: Mapping[int, str]) -> int:
    """Returns 0 for a file that has no tables yet."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    problem = f"the store {path} has format {version}, but this rota reads formats"
    if version > max(steps):
        raise StoreError(f"{problem} up to {max(steps)}; install a newer rota")
    if 0 < version < min(steps):
        raise StoreError(f"{problem} from {min(steps)} on; move its folder away to start afresh")
    return int(version)
