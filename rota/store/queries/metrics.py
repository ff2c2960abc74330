"""Queries the store for the Prometheus metrics."""

from collections import Counter
from sqlite3 import Connection
from typing import NamedTuple

from msgspec import Struct, msgpack

from rota.model.jobs.states import overall_state
from rota.model.units import Seconds
from rota.store import row_decoding
from rota.store.queries import accounting
from rota.store.queries.dashboard import IS_FIRST_ATTEMPT, WAIT_BAND


class Ends(NamedTuple):
    """The sums of the ended attempts that have one queue, state and band of waiting time."""

    queue: str
    state: str
    wait_band: int | None  # None for later attempts, since a task waits only for its first
    attempts: int
    wait_seconds: Seconds
    slot_seconds: Seconds
    cpu_seconds: Seconds


class _Request(Struct, frozen=True):
    queue: str = ""


class _Spec(Struct):
    request: _Request = _Request()


_decode_queue = msgpack.Decoder(_Spec).decode  # It skips all the other fields of a spec.


def queued(database: Connection) -> list[tuple[str, str, int, list[int]]]:
    """Groups the unfinished jobs. A group has a queue, a state, a size and each job's counts."""
    found = database.execute("SELECT spec, counts FROM jobs WHERE NOT ended")
    alike = Counter((_decode_queue(spec).request.queue, counts) for spec, counts in found)
    groups = []
    for (queue, encoded), jobs in alike.items():
        counts = row_decoding.decode_counts(encoded)
        groups.append((queue, overall_state(counts).label, jobs, counts))
    return groups


def ends_after(database: Connection, record: int) -> tuple[list[Ends], int]:
    """Returns the sums of the records after this one, and the number of the last record."""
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
