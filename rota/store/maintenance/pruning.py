"""Forgetting jobs that ended long ago, in steps that are each one small transaction."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from msgspec import msgpack

from rota.model.jobs.job import JobSpec
from rota.model.messages.store_changes import Changes
from rota.model.units import Moment
from rota.store import checksums, row_decoding
from rota.store.queries import accounting, totals

_ROWS_A_STEP = 250
_BLOBS_A_STEP = 20
_BLOBS_A_SWEEP = 200_000  # whose digests are held in memory

Steps = Iterator[None]


class Pruning:
    """One pass. Between its steps the scheduler goes on, and tells it of each commit."""

    def __init__(
        self,
        database: sqlite3.Connection,
        transaction: Callable[[], AbstractContextManager[None]],
        before_forgetting: Callable[[list[int]], None],
    ) -> None:
        self._database, self._transaction = database, transaction
        self._before_forgetting = before_forgetting
        self._needed: set[int] = set()  # jobs
        self._unused: set[bytes] = set()  # blobs, for all that is known so far

    def steps(self, horizon: Moment, now: Moment) -> Steps:
        """Forget the jobs that ended before `horizon`, and then the blobs that no job has."""
        for page in self._pages("spec", "NOT ended"):
            for _, spec in page:
                self._keep_dependencies(row_decoding.decode_spec(spec))
            yield
        for page in self._pages("progress", "ended"):
            ends = (
                (job, row_decoding.decode_progress(progress).ended_at) for job, progress in page
            )
            yield from self._forget([job for job, end in ends if end and end < horizon], now)
            yield
        yield from self._sweep_blobs()
        with self._transaction():
            self._database.execute("UPDATE pruned SET at = ?", (now,))
            checksums.recompute(self._database, ["pruned"])

    def spare(self, changes: Changes) -> None:
        """These jobs may be new, altered or requeued, and so need what the pass has marked."""
        self._unused.difference_update(changes.blobs)
        for job in changes.jobs.values():
            self._needed.add(job.id)
            self._keep_dependencies(job.spec)
        self._keep_blobs(job.spec for job in changes.jobs.values())

    def _pages(self, column: str, condition: str) -> Iterator[list[tuple[int, bytes]]]:
        query = f"SELECT id, {column} FROM jobs WHERE id > ? AND {condition} ORDER BY id LIMIT ?"
        after = 0
        while page := self._database.execute(query, (after, _ROWS_A_STEP)).fetchall():
            yield page
            after = page[-1][0]

    def _keep_dependencies(self, spec: JobSpec) -> None:
        """And theirs: a job that is waited for stays in memory, whence it could be requeued."""
        for job in {each.target.job for each in spec.dependencies}:
            self._needed.add(job)
            row = self._database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
            further = row_decoding.decode_spec(row[0]).dependencies if row else ()
            self._needed.update(each.target.job for each in further)

    def _forget(self, jobs: list[int], now: Moment) -> Steps:
        """A job goes after its records, so no record is ever without its job."""
        while jobs := [job for job in jobs if job not in self._needed]:
            which = (json.dumps(jobs),)
            query = (
                f"SELECT number FROM records WHERE job {row_decoding.AMONG} LIMIT {_ROWS_A_STEP}"
            )
            if numbers := [number for (number,) in self._database.execute(query, which)]:
                with self._transaction():
                    self._forget_records(numbers, now)
                yield
                continue
            self._before_forgetting(jobs)
            with self._transaction():
                self._database.execute(f"DELETE FROM runs WHERE job {row_decoding.AMONG}", which)
                self._database.execute(f"DELETE FROM jobs WHERE id {row_decoding.AMONG}", which)
            return

    def _forget_records(self, numbers: list[int], now: Moment) -> None:
        """What they used stays, as a decayed sum for each account."""
        database, which = self._database, (json.dumps(numbers),)
        half_life = totals.settings(database).shares.half_life
        ledger = accounting.pruned(database)
        ledger.advance(now, half_life)
        for account, moment in accounting.resets(database).items():
            ledger.reset(account, moment)
        for holding in accounting.held_where(database, f"number {row_decoding.AMONG}", which):
            ledger.charge(holding, half_life)
        database.execute(
            "UPDATE pruned SET through = max(through, ?), usage = ?",
            (max(numbers), msgpack.encode(ledger)),
        )
        checksums.recompute(database, ["pruned"])
        database.execute(
            "DELETE FROM curves WHERE (job, task_index, attempt) IN "
            f"(SELECT job, task_index, attempt FROM records WHERE number {row_decoding.AMONG})",
            which,
        )
        database.execute(f"DELETE FROM records WHERE number {row_decoding.AMONG}", which)

    def _sweep_blobs(self) -> Steps:
        """Take some blobs to be unused, strike off those that a job has, and delete the rest."""
        query, after = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b""
        while True:
            while len(self._unused) < _BLOBS_A_SWEEP and (
                page := self._database.execute(query, (after, _ROWS_A_STEP)).fetchall()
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
                some = [(self._unused.pop(),) for _ in range(min(len(self._unused), _BLOBS_A_STEP))]
                with self._transaction():
                    self._database.executemany("DELETE FROM blobs WHERE digest = ?", some)
                yield

    def _keep_blobs(self, specs: Iterable[JobSpec]) -> None:
        for name in {spec.launch for spec in specs if spec.launch} if self._unused else ():
            launch = row_decoding.read_launch(self._database, name)
            self._unused.difference_update([name, *launch.digests])
