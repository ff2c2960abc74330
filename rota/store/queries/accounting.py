"""Queries the accounting records: totals of usage, history, and the input of fair share."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Literal

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import PastRun
from rota.model.units import Moment
from rota.model.users import Account
from rota.model.views.accounting import DetailedHistoryRow, HistoryRow, UsageRow
from rota.model.views.listings import Scope
from rota.policies.order.usage_decay import AttemptUsage, Ledger
from rota.store import row_decoding
from rota.store.queries import running_attempts

Grouping = Literal["user", "project", "queue"]

_PAGE = 5000
_MOST_PAST_RUNS = 50_000
_GROUP_COLUMNS = {"user": "user", "project": "project", "queue": "queue"}
_COMPUTED = {  # The other fields of a `HistoryRow` are columns of the same name.
    "host_count": "coalesce(length(other_hosts) - length(replace(other_hosts, ',', '')) + 2, 1)",
    "run_seconds": row_decoding.RUN_SECONDS,
    "cpu_seconds": "user_cpu + system_cpu",
}
_HISTORY_COLUMNS = ", ".join(_COMPUTED.get(name, name) for name in HistoryRow.__struct_fields__)
_USAGE_COLUMNS = (
    "job", "user", "project", "queue", "state", "started_at", "ended_at", "cpus", "gpus",
    "user_cpu", "system_cpu", "max_rss", "suspended_seconds",
)  # fmt: skip


def usage(
    database: Connection, by: Grouping, scope: Scope, samples: Mapping[int, Usage] | None = None
) -> list[UsageRow]:
    """Adds up the attempts that ran in a period, running ones too, with the largest group first.

    An attempt counts for the part of it that lies in the period, as if its usage were even. A
    failure counts in the period in which it ended. `samples` has the usage of running attempts.
    """
    condition, values = within(scope)
    running = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(len(_USAGE_COLUMNS)))
    found = database.execute(
        f"""
        SELECT {_GROUP_COLUMNS[by]}, count(DISTINCT job), count(*),
            sum(state = 'failed' AND ended_at < {_end_of(scope)!r}),
            total(run), total(run * cpus) AS slots, total(run * gpus), total(cpu), max(max_rss),
            total(cpu) / nullif(total(part * {row_decoding.RUN_SECONDS} * cpus), 0)
        FROM (
            SELECT *, part * (ended_at - started_at) AS run, part * (user_cpu + system_cpu) AS cpu
            FROM (
                SELECT *, {part_within(scope)} AS part FROM (
                    SELECT {", ".join(_USAGE_COLUMNS)} FROM records
                    UNION ALL SELECT {running} FROM json_each(?)
                )
            )
        )
        WHERE {condition} GROUP BY 1 ORDER BY slots DESC
        """,
        [json.dumps(list(_running_usage(database, samples or {}))), *values],
    )
    return [UsageRow(*row) for row in found]


def _running_usage(
    database: Connection, samples: Mapping[int, Usage]
) -> Iterator[tuple[object, ...]]:
    """Yields the `_USAGE_COLUMNS` that the running attempts would have if they ended now."""
    now = time.time()
    for attempt, spec, _, started_at in running_attempts.of_all_jobs(database):
        used, held = samples.get(attempt.id) or Usage(), attempt.total
        yield (
            *(attempt.job, spec.user, spec.project, attempt.grants[0].queue, "running"),
            *(started_at, max(now, started_at), held.cpus, held.gpus),
            *(used.user_cpu, used.system_cpu, used.max_rss, used.suspended_seconds),
        )


def part_within(scope: Scope) -> str:
    """Returns SQL for the fraction of a record's run that lies in the period."""
    overlap = f"min(ended_at, {_end_of(scope)!r}) - max(started_at, {float(scope.since)!r})"
    return f"coalesce(({overlap}) / nullif(ended_at - started_at, 0), 1)"


def _end_of(scope: Scope) -> float:
    return 1e99 if scope.until is None else float(scope.until)


def within(scope: Scope) -> tuple[str, list[object]]:
    """Returns an SQL condition for the records in a scope, and the values of its parameters."""
    conditions = ["ended_at >= ? AND started_at < ?"]
    values: list[object] = [scope.since, _end_of(scope)]
    filters = {"user": scope.users, "project": scope.projects, "queue": scope.queues}
    for column, names in filters.items():
        if names:
            conditions.append(f"{column} {row_decoding.IN_JSON_LIST}")
            values.append(json.dumps(names))
    return " AND ".join(conditions), values


def history(database: Connection, since: Moment, after: int, job: str | None) -> list[HistoryRow]:
    """Returns the next page of records after the one with the number `after`.

    `job` is an id or a pattern of names. If it is given, the rows are `DetailedHistoryRow`s.
    """
    is_id = job is not None and job.isascii() and job.isdigit() and len(job) < 19
    which = "job = ? AND +" if is_id else "name GLOB ? AND "  # The + picks the index on jobs.
    rows = database.execute(
        f"SELECT {_HISTORY_COLUMNS} FROM records WHERE {which}number > ? AND ended_at >= ? "
        f"ORDER BY number LIMIT {_PAGE}",
        (int(job or 0) if is_id else job or "*", after, since),
    )
    records = [HistoryRow(*row) for row in rows]
    if job is None:
        return records
    details = {key: _details(database, key) for key in {each.job for each in records}}
    return [DetailedHistoryRow(*(astuple(each) + details[each.job])) for each in records]


def _details(database: Connection, job: int) -> tuple[str | None, str, float | None, int | None]:
    spec, launch = row_decoding.read_spec_and_launch(database, job)
    return launch.origin, launch.dialect, spec.limits.cpu_time, spec.request.slot_memory or None


def past_runs(database: Connection) -> list[PastRun]:
    """Returns the latest tasks that ran to their own end or to a limit, the oldest first."""
    found = database.execute(
        f"SELECT user, time_limit, cpus, {row_decoding.RUN_SECONDS} FROM records "
        "WHERE number > ? AND state IN ('succeeded', 'failed') AND exit_code IS NOT NULL",
        (last_record(database) - _MOST_PAST_RUNS,),
    )
    return [PastRun(user, limit, math.ceil(cpus), run) for user, limit, cpus, run in found]


def last_record(database: Connection) -> int:
    """Returns the highest number that a record has had, even if that record has been pruned."""
    query = "SELECT max(through, coalesce((SELECT max(number) FROM records), 0)) FROM pruned"
    return int(database.execute(query).fetchone()[0])


def pruned(database: Connection) -> Ledger:
    """Returns the usage of the pruned records. Some numbered below its `through` may remain."""
    through, usage = database.execute("SELECT through, usage FROM pruned").fetchone()
    ledger = Ledger() if usage is None else msgpack.decode(usage, type=Ledger)
    ledger.through = through
    return ledger


def allocations_where(
    database: Connection, condition: str, values: Sequence[object]
) -> Iterator[AttemptUsage]:
    records = database.execute(
        "SELECT user, coalesce(project, ''), started_at, ended_at, cpus, gpus, "
        "user_cpu + system_cpu, rss_seconds, read_bytes + written_bytes "
        f"FROM records WHERE {condition}",
        values,
    )
    return map(AttemptUsage._make, records)


def running_allocations(
    database: Connection, samples: Mapping[int, Usage], now: Moment
) -> Iterator[AttemptUsage]:
    """Yields what the running attempts hold, with their usage so far from `samples`.

    The share tree asks every second, so this reads only columns and decodes no attempt.
    A sample is left out if its attempt has a record by now.
    """
    for attempt, user, project, started_at, cpus, gpus in database.execute(
        "SELECT attempts.id, user, coalesce(project, ''), started_at, cpus, gpus "
        "FROM attempts JOIN jobs ON jobs.id = attempts.job WHERE started_at IS NOT NULL"
    ):
        used = samples.get(attempt) or Usage()
        io = used.read_bytes + used.written_bytes
        yield AttemptUsage(
            user, project, started_at, now, cpus, gpus, used.cpu_seconds, used.rss_seconds, io
        )


def resets(database: Connection) -> dict[Account, Moment]:
    found = database.execute("SELECT user, project, at FROM resets")
    return {(user, project): at for user, project, at in found}
