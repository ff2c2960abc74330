"""Finds the dependencies that `--one-at-a-time` implies, which are not stored.

Such a job waits for its owner's earlier jobs of the same name that had not ended when it was
submitted. The search stops at one that has the option too, since that one waits for the rest.
"""

import math
from collections.abc import Iterator
from functools import cache
from sqlite3 import Connection
from typing import NamedTuple

from rota.model.units import Moment
from rota.store import row_decoding

# Each half of this can use an index.
_SAME_NAME = " UNION ALL ".join(
    f"SELECT id, spec, progress FROM jobs WHERE {ended} AND user = :user AND name = :name"
    for ended in ("ended", "NOT ended")
)
_ANY_HAS_THE_OPTION = (
    f"SELECT 1 FROM ({_SAME_NAME}) WHERE instr(spec, CAST('one_at_a_time' AS BLOB)) LIMIT 1"
)


class _Job(NamedTuple):
    id: int
    one_at_a_time: bool
    submitted_at: Moment
    ended_at: Moment  # infinite if it has not ended


class SameNameOrder:
    """Serves one transaction."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        self._named = cache(self._read_named)

    def awaited_by(self, job: int) -> Iterator[int]:
        earlier, own, _ = self._around(job)
        if own is None or not own.one_at_a_time:
            return
        for other in reversed(earlier):
            if other.ended_at > own.submitted_at:
                yield other.id
                if other.one_at_a_time:
                    return

    def dependants_of(self, job: int) -> Iterator[int]:
        _, own, later = self._around(job)
        if own is None:
            return
        others_ended_at = -math.inf  # Until then, a new job waited for one in between instead.
        for other in later:
            if other.one_at_a_time:
                if others_ended_at <= other.submitted_at < own.ended_at:
                    yield other.id
                others_ended_at = max(others_ended_at, other.ended_at)

    def _around(self, job: int) -> tuple[list[_Job], _Job | None, list[_Job]]:
        """Returns the earlier jobs of this owner and name, the job itself, and the later ones."""
        row = self._database.execute("SELECT user, name FROM jobs WHERE id = ?", (job,)).fetchone()
        jobs = self._named(*row) if row else []
        for at, each in enumerate(jobs):
            if each.id == job:
                return jobs[:at], each, jobs[at + 1 :]
        return [], None, []

    def _read_named(self, user: str, name: str) -> list[_Job]:
        """Returns nothing in the usual case, in which none of these jobs has the option."""
        which = {"user": user, "name": name}
        if not self._database.execute(_ANY_HAS_THE_OPTION, which).fetchone():
            return []
        jobs = []
        for job, spec, encoded in self._database.execute(_SAME_NAME, which):
            progress = row_decoding.decode_progress(encoded)
            has_option = row_decoding.decode_spec(spec).one_at_a_time
            jobs.append(_Job(job, has_option, progress.submitted_at, progress.ended_at or math.inf))
        return sorted(jobs)
