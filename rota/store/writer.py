"""Gives the scheduler its access to the store: it loads a snapshot, and commits changes."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.reservations import AdvanceReservation
from rota.model.jobs.job import Job, JobSpec, intern_spec
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.messages.events import Answer
from rota.model.messages.outgoing import OutgoingMessage
from rota.model.messages.store_changes import Changes, Snapshot
from rota.model.settings.site import Settings
from rota.model.units import Bytes, Moment, format_size
from rota.model.users import Account
from rota.model.views.events import Event
from rota.store import event_log, row_decoding, row_encoding, schema, unsent_messages
from rota.store.errors import Damaged, FaultFile, StoreError, WriteFailed, translate_errors
from rota.store.maintenance import mirror
from rota.store.maintenance.pruning import Pruning
from rota.store.maintenance.reserved_space import ReservedSpace
from rota.store.queries import accounting, cluster_state, undelivered_outputs

Result = TypeVar("Result")


class Store:
    """The only writer of a store. A lock keeps a second one out."""

    def __init__(self, path: str, reserve: ReservedSpace | None = None) -> None:
        self.path, self._reserve = path, reserve
        self._pruning: Pruning | None = None
        self._edits: row_encoding.Edits = {}  # changes of task states that are not yet on disk
        self._lock = lock(path)
        try:
            self._database = self._with_reserve(lambda: schema.connect(path, writable=True))
        except StoreError:
            os.close(self._lock)
            raise
        self._file = os.stat(path)
        self._mirror = mirror.Mirror(path) if os.path.islink(mirror.link_of(path)) else None

    def close(self) -> None:
        if self._mirror is not None:
            self._mirror.close()
        self._database.close()
        os.close(self._lock)

    def load(self) -> Snapshot:
        self._edits.clear()
        query = self._database.execute
        with self._reporting_errors("read"):
            meta = dict(query("SELECT key, value FROM meta"))
            attempts = query("SELECT body FROM attempts ORDER BY id")
            hosts = query("SELECT body FROM hosts ORDER BY rowid")
            booked = query("SELECT body FROM reservations ORDER BY id")
            return Snapshot(
                settings=cluster_state.settings(self._database),
                jobs=list(self._unfinished_jobs()),
                attempts=[row_decoding.decode_attempt(body) for (body,) in attempts],
                hosts=[msgpack.decode(body, type=HostInfo) for (body,) in hosts],
                queue_flags=cluster_state.queue_flags(self._database),
                reservations=[msgpack.decode(body, type=AdvanceReservation) for (body,) in booked],
                last_reservation=meta.get("last_reservation", 0),
                past_runs=accounting.past_runs(self._database),
                last_job=meta.get("last_job", 0),
                last_attempt=meta.get("last_attempt", 0),
                clock=cluster_state.clock(self._database),
            )

    def settings(self) -> Settings:
        with self._reporting_errors("read"):
            return cluster_state.settings(self._database)

    def _unfinished_jobs(self) -> Iterator[Job]:
        found = self._database.execute(
            "SELECT id, spec, progress, start, state FROM jobs JOIN runs ON runs.job = jobs.id "
            "WHERE NOT ended ORDER BY id, start"
        )
        for (job_id, encoded_spec, progress), runs in groupby(found, key=itemgetter(0, 1, 2)):
            spec = intern_spec(row_decoding.decode_spec(encoded_spec))
            tasks = TaskStateMap.of(spec.size, map(itemgetter(3, 4), runs))
            yield Job(job_id, spec, row_decoding.decode_progress(progress), tasks)

    def job(self, job_id: int) -> Job | None:
        """Leaves out dependencies on pruned jobs, so that a requeue does not wait for them."""
        with self._reporting_errors("read"):
            job = row_decoding.read_job(self._database, job_id)
            if job is not None and job.spec.dependencies:
                exists = partial(row_decoding.has_job, self._database)
                known = tuple(each for each in job.spec.dependencies if exists(each.target.job))
                job.spec = replace(job.spec, dependencies=known)
            return job

    def reasons(self, job_id: int, index: int) -> list[str | None]:
        query = "SELECT reason FROM records WHERE job = ? AND task_index = ? ORDER BY attempt"
        with self._reporting_errors("read"):
            return [reason for (reason,) in self._database.execute(query, (job_id, index))]

    def specs_with_failed_dependencies(self) -> list[tuple[int, JobSpec]]:
        query = (
            "SELECT id, spec FROM jobs INDEXED BY jobs_with_failed_dependencies "
            "WHERE instr(progress, CAST('dependency_failed' AS BLOB))"
        )
        with self._reporting_errors("read"):
            rows = self._database.execute(query)
            return [(job, row_decoding.decode_spec(spec)) for job, spec in rows]

    def held_since(self, since: Moment) -> dict[Account, tuple[float, float]]:
        seconds = "max(ended_at - max(started_at, :since), 0)"
        query = (
            f"SELECT user, coalesce(project, ''), total({seconds} * cpus), total({seconds} * gpus) "
            "FROM records WHERE ended_at > :since GROUP BY 1, 2"
        )
        with self._reporting_errors("read"):
            rows = self._database.execute(query, {"since": since})
            return {(user, project): (cpus, gpus) for user, project, cpus, gpus in rows}

    def hosts_with_undelivered_outputs(self) -> set[str]:
        with self._reporting_errors("read"):
            return undelivered_outputs.hosts_with_outputs(self._database)

    def events_after(self, number: int) -> tuple[list[Event], int]:
        with self._reporting_errors("read"):
            return event_log.after(self._database, number)

    def audit_records_after(self, number: int) -> tuple[list[Event], int]:
        with self._reporting_errors("read"):
            return event_log.audit_records_after(self._database, number)

    @property
    def latest_event(self) -> int:
        with self._reporting_errors("read"):
            return event_log.latest(self._database)

    def message_receivers(self) -> list[str]:
        with self._reporting_errors("read"):
            return unsent_messages.receivers(self._database)

    def count_messages(self, receiver: str) -> int:
        with self._reporting_errors("read"):
            return unsent_messages.count(self._database, receiver)

    def message_after(self, receiver: str, number: int) -> tuple[int, OutgoingMessage] | None:
        with self._reporting_errors("read"):
            return unsent_messages.after(self._database, receiver, number)

    def blob(self, digest: bytes) -> bytes:
        with self._reporting_errors("read"):
            return row_decoding.read_blob(self._database, digest)

    def answer(self, token: str) -> Answer | None:
        with self._reporting_errors("read"):
            return row_decoding.read_answer(self._database, token)

    def commit(self, changes: Changes, answers: Mapping[str, Answer], now: Moment) -> None:
        """Writes everything to disk before it returns. If it raises, nothing was written.

        After `WriteFailed` the same changes may be given again, with more added to them.
        """
        for job in changes.jobs.values():
            for start, state in job.tasks.take_edits():
                self._edits[job.id, start] = state

        def write(database: sqlite3.Connection) -> None:
            row_encoding.write_changes(database, changes, self._edits)
            if answers:
                row_encoding.write_answers(database, answers, now)

        self._with_reserve(lambda: self._write(write))
        self._edits.clear()
        if self._pruning is not None:
            with self._reporting_errors("read"):
                self._pruning.keep_changed(changes)

    def forget_unwritten(self, jobs: Collection[int]) -> None:
        """Drops the task states of new jobs whose commit failed, and will not be tried again."""
        self._edits = {run: state for run, state in self._edits.items() if run[0] not in jobs}

    def probe(self) -> None:
        """Raises `WriteFailed` unless a write reaches the disk. An empty commit writes nothing."""
        self._with_reserve(lambda: self._write(row_encoding.count_commit))

    def space_shortage(self, wanted: Bytes = 0) -> str | None:
        """Returns why the disk has no room for new work of this size, or None if it has."""
        if self._reserve is None:
            return None
        self._reserve.refill()
        if not self._reserve.is_full_size:
            needed = format_size(2 * self._reserve.size)
            return f"the disk of the store {self.path} is full (it needs {needed} free)"
        if not self._reserve.has_room_for(2 * wanted):  # once in the log, and once in the file
            return f"the disk of the store {self.path} has no room for {format_size(wanted)}"
        return None

    @property
    def pruned_at(self) -> Moment | None:
        with self._reporting_errors("read"):
            at: Moment | None = self._database.execute("SELECT at FROM pruned").fetchone()[0]
        return at

    def prune(
        self, horizon: Moment, now: Moment, before_delete: Callable[[list[int]], None]
    ) -> Generator[None, None, None]:
        """Yields after each step. All of the state machine's changes must be committed first."""
        self._pruning = Pruning(self._database, self._transaction, before_delete)
        try:
            with self._reporting_errors("write"):
                yield from self._pruning.steps(horizon, now)
        finally:
            self._pruning = None

    @contextmanager
    def _reporting_errors(self, verb: str) -> Iterator[None]:
        try:
            with translate_errors(self.path, verb):
                yield
        except Damaged as damage:
            FaultFile(self.path).write(damage)
            raise

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._reporting_errors("write"):
            if not self._is_in_place():  # SQLite would go on writing to a deleted file.
                raise Damaged(self.path, "it was removed or replaced while in use")
            self._database.execute("BEGIN")
            with self._database:
                yield

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), self._file)
        except FileNotFoundError:
            return False

    def _with_reserve(self, write: Callable[[], Result]) -> Result:
        while True:
            try:
                return write()
            except WriteFailed:
                if self._reserve is None or not self._reserve.release_some():
                    raise

    def _write(self, write: Callable[[sqlite3.Connection], None]) -> None:
        if self._mirror is None:
            with self._transaction():
                write(self._database)
            return
        self._mirror.catch_up(self._database)
        try:
            with self._transaction(), self._mirror.transaction() as copy:
                before = self._database.total_changes
                write(self._database)
                if self._database.total_changes > before:
                    write(copy)
                    row_encoding.count_commit(self._database)
                    row_encoding.count_commit(copy)
        except WriteFailed:
            self._mirror.close()  # It may have a commit that the store lacks.
            raise


def lock(path: str) -> int:
    """Keeps other writers away from a store for as long as the returned descriptor is open."""
    try:
        descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreError(f"cannot open the store {path}: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StoreError(f"another scheduler is using the store {path}") from None
    return descriptor
