"""The queries behind the metrics."""

import sqlite3
from collections import Counter
from typing import NamedTuple

from msgspec import Struct, msgpack

from rota.model.jobs.states import overall
from rota.model.units import Seconds
from rota.store import row_decoding
from rota.store.queries import accounting
from rota.store.queries.dashboard import IS_FIRST_ATTEMPT, WAIT_BAND


class Ends(NamedTuple):
    """The sums of the attempts that ended alike."""

    queue: str
    state: str
    wait_band: int | None  # None for later attempts, since a task waits only for its first
    attempts: int
    wait_seconds: Seconds
    slot_seconds: Seconds
    cpu_seconds: Seconds


class _Request(Struct):
    queue: str = ""


class _Spec(Struct):
    request: _Request | None = None


_queue_in = msgpack.Decoder(_Spec).decode


def queued(database: sqlite3.Connection) -> list[tuple[str, str, int, list[int]]]:
    """The unfinished jobs that are alike: their queue and state, their number, and their counts."""
    found = database.execute("SELECT spec, counts FROM jobs WHERE NOT ended")
    alike = Counter(
        ((_queue_in(spec).request or _Request()).queue, counts) for spec, counts in found
    )
    decoded = (
        (queue, row_decoding.decode_counts(counts), jobs) for (queue, counts), jobs in alike.items()
    )
    return [(queue, overall(counts).label, jobs, counts) for queue, counts, jobs in decoded]


def ends_after(database: sqlite3.Connection, record: int) -> tuple[list[Ends], int]:
    """The sums of the records after that one, and the number of the last."""
    found = database.execute(
        f"""
        SELECT queue, state, CASE WHEN {IS_FIRST_ATTEMPT} THEN {WAIT_BAND} END, count(*),
            total(max(started_at - submitted_at, 0)), total({row_decoding.RUN_SECONDS} * cpus),
            total(user_cpu + system_cpu)
        FROM records WHERE number > ? GROUP BY 1, 2, 3
        """,
        (record,),
    )
    return list(map(Ends._make, found)), accounting.last_record(database)
