"""Deletes old jobs and audit records, in steps that are each one small transaction."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from msgspec import msgpack

from rota.model.jobs.job import JobSpec
from rota.model.messages.store_changes import Changes
from rota.model.units import Moment
from rota.store import audit_log, checksums, row_decoding
from rota.store.queries import accounting, cluster_state
from rota.store.row_decoding import IN_JSON_LIST

_ROWS_PER_STEP = 250
_BLOBS_PER_STEP = 20
_BLOBS_PER_SWEEP = 200_000  # Their digests are held in memory.


class Pruning:
    """One pass of pruning. The scheduler runs between its steps, and reports each commit to it."""

    def __init__(
        self,
        database: sqlite3.Connection,
        transaction: Callable[[], AbstractContextManager[None]],
        before_delete: Callable[[list[int]], None],
    ) -> None:
        self._database, self._transaction = database, transaction
        self._before_delete = before_delete
        self._needed: set[int] = set()  # the jobs to keep
        self._unused: set[bytes] = set()  # the blobs for which no job has been found so far

    def steps(self, horizon: Moment, now: Moment) -> Iterator[None]:
        """Deletes the jobs and audit records from before `horizon`, and the blobs of no job."""
        for page in self._pages("spec", "NOT ended"):
            for _, spec in page:
                self._keep_dependencies(row_decoding.decode_spec(spec))
            yield
        for page in self._pages("progress", "ended"):
            ends = {job: row_decoding.decode_progress(body).ended_at for job, body in page}
            old = [job for job, end in ends.items() if end and end < horizon]
            yield from self._delete_jobs(old, now)
            yield
        yield from self._delete_audit_records(horizon)
        yield from self._sweep_blobs()
        with self._transaction():
            self._database.execute("UPDATE pruned SET at = ?", (now,))
            checksums.recompute(self._database, ["pruned"])

    def keep_changed(self, changes: Changes) -> None:
        """Keeps what these jobs need, since they may be new, altered or requeued."""
        self._unused.difference_update(changes.blobs)
        for job in changes.jobs.values():
            self._needed.add(job.id)
            self._keep_dependencies(job.spec)
        self._keep_blobs(job.spec for job in changes.jobs.values())

    def _pages(self, column: str, condition: str) -> Iterator[list[tuple[int, bytes]]]:
        query = f"SELECT id, {column} FROM jobs WHERE id > ? AND {condition} ORDER BY id LIMIT ?"
        after = 0
        while page := self._database.execute(query, (after, _ROWS_PER_STEP)).fetchall():
            yield page
            after = page[-1][0]

    def _keep_dependencies(self, spec: JobSpec) -> None:
        """Keeps their own dependencies too, since they stay in memory and could be requeued."""
        for job in {each.target.job for each in spec.dependencies}:
            self._needed.add(job)
            row = self._database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
            further = row_decoding.decode_spec(row[0]).dependencies if row else ()
            self._needed.update(each.target.job for each in further)

    def _delete_jobs(self, jobs: list[int], now: Moment) -> Iterator[None]:
        """Deletes a job after its records, so that no record is ever without its job."""
        query = f"SELECT number FROM records WHERE job {IN_JSON_LIST} LIMIT {_ROWS_PER_STEP}"
        while jobs := [job for job in jobs if job not in self._needed]:
            parameters = (json.dumps(jobs),)
            if numbers := [number for (number,) in self._database.execute(query, parameters)]:
                with self._transaction():
                    self._delete_records(numbers, now)
                yield
                continue
            self._before_delete(jobs)
            with self._transaction():
                self._database.execute(f"DELETE FROM runs WHERE job {IN_JSON_LIST}", parameters)
                self._database.execute(f"DELETE FROM jobs WHERE id {IN_JSON_LIST}", parameters)
            return

    def _delete_records(self, numbers: list[int], now: Moment) -> None:
        """Deletes accounting records, but keeps their usage as a decayed sum for each account."""
        database, parameters = self._database, (json.dumps(numbers),)
        half_life = cluster_state.settings(database).shares.half_life
        ledger = accounting.pruned(database)
        ledger.advance(now, half_life)
        for account, moment in accounting.resets(database).items():
            ledger.reset(account, moment)
        for holding in accounting.allocations_where(database, f"number {IN_JSON_LIST}", parameters):
            ledger.charge(holding, half_life)
        database.execute(
            "UPDATE pruned SET through = max(through, ?), usage = ?",
            (max(numbers), msgpack.encode(ledger)),
        )
        checksums.recompute(database, ["pruned"])
        for table in ("curves", "steps"):
            database.execute(
                f"DELETE FROM {table} WHERE (job, task_index, attempt) IN "
                f"(SELECT job, task_index, attempt FROM records WHERE number {IN_JSON_LIST})",
                parameters,
            )
        database.execute(f"DELETE FROM records WHERE number {IN_JSON_LIST}", parameters)

    def _delete_audit_records(self, horizon: Moment) -> Iterator[None]:
        deleted = _ROWS_PER_STEP
        while deleted == _ROWS_PER_STEP:
            with self._transaction():
                deleted = audit_log.delete_some_before(self._database, horizon, _ROWS_PER_STEP)
            yield

    def _sweep_blobs(self) -> Iterator[None]:
        """Takes a batch of blobs, removes those that a job uses from it, and deletes the rest."""
        query, after = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b""
        while True:
            while len(self._unused) < _BLOBS_PER_SWEEP and (
                page := self._database.execute(query, (after, _ROWS_PER_STEP)).fetchall()
            ):
                self._unused.update(name for (name,) in page)
                (after,) = page[-1]
                yield
            if not self._unused:
                return
            for page in self._pages("spec", "true"):
                self._keep_blobs(row_decoding.decode_spec(spec) for _, spec in page)
                yield
            while self._unused:
                batch = [self._unused.pop() for _ in range(min(len(self._unused), _BLOBS_PER_STEP))]
                with self._transaction():
                    self._database.executemany("DELETE FROM blobs WHERE digest = ?", zip(batch))
                yield

    def _keep_blobs(self, specs: Iterable[JobSpec]) -> None:
        if not self._unused:
            return
        for name in {spec.launch for spec in specs if spec.launch}:
            launch = row_decoding.read_launch(self._database, name)
            self._unused.difference_update([name, *launch.digests])
