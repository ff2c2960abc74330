"""Queries the accounting records: totals of usage, history, and the input of fair share."""

import json
import math
import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model.cluster.usage import Usage
from rota.model.errors import Invalid
from rota.model.jobs.attempts import PastRun
from rota.model.units import Moment
from rota.model.users import Account
from rota.model.views.accounting import DetailedHistoryRow, HistoryRow, UsageRow
from rota.model.views.listings import Scope
from rota.model.views.usage_keys import key_fields
from rota.policies.order.usage_decay import AttemptUsage, Ledger
from rota.store import row_decoding
from rota.store.gpu_types import gpu_type_of
from rota.store.queries import running_attempts

_PAGE = 5000
_MOST_PAST_RUNS = 50_000
_COMPUTED = {  # The other fields of a `HistoryRow` are columns of the same name.
    "host_count": row_decoding.HOST_COUNT,
    "run_seconds": row_decoding.RUN_SECONDS,
    "cpu_seconds": "user_cpu + system_cpu",
}
_HISTORY_COLUMNS = ", ".join(_COMPUTED.get(name, name) for name in HistoryRow.__struct_fields__)
_USAGE_COLUMNS = (
    "job", "user", "project", "queue", "gpu_type", "state", "started_at", "ended_at", "cpus",
    "gpus", "user_cpu", "system_cpu", "max_rss", "suspended_seconds",
)  # fmt: skip
_KEYS = {  # the SQL for each key that is not simply a column
    "gpu_type": "CASE WHEN gpus > 0 THEN coalesce(gpu_type, 'unknown') END",
    "day": "day_name(day)",
}
_TOTALS = {
    "jobs": "count(DISTINCT job)",
    "attempts": "count(*)",
    "failed": "sum(state = 'failed' AND ended_at < until)",
    "run_seconds": "total(run)",
    "slot_seconds": "total(run * cpus)",
    "gpu_seconds": "total(run * gpus)",
    "cpu_seconds": "total(cpu)",
    "max_rss": "max(max_rss)",
    "efficiency": f"total(cpu) / nullif(total(part * {row_decoding.RUN_SECONDS} * cpus), 0)",
    "gpu_hours": "total(run * gpus) / 3600",
}


def usage(
    database: Connection,
    by: str | Sequence[str],
    scope: Scope,
    samples: Mapping[int, Usage] | None = None,
    days: Mapping[str, Moment] | None = None,
) -> list[UsageRow]:
    """Adds up the attempts that ran in a period, running ones too, by one or more `usage_keys`.

    An attempt counts for the part of it that lies in the period, or in a day, as if its usage were
    even. A failure counts where it ended. `samples` has the usage of running attempts, and `days`
    the start of each day. The largest group is first, unless there are days or several keys.
    """
    keys = [by] if isinstance(by, str) else list(by)
    condition, values = within(scope)
    running = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(len(_USAGE_COLUMNS)))
    groups = ", ".join(_KEYS.get(key, key) for key in keys)
    order = groups if len(keys) > 1 or keys == ["day"] else "total(run * cpus) DESC"
    periods = _periods_by_day(database, scope, days) if "day" in keys else _whole_period(scope)
    found = database.execute(
        f"""
        WITH RECURSIVE in_scope AS (
            SELECT * FROM (
                SELECT {", ".join(_USAGE_COLUMNS)} FROM records
                UNION ALL SELECT {running} FROM json_each(?)
            ) WHERE {condition}
        ), {periods}
        SELECT {groups}, {", ".join(_TOTALS.values())} FROM (
            SELECT *, part * (ended_at - started_at) AS run, part * (user_cpu + system_cpu) AS cpu
            FROM (SELECT *, {_part_between("since", "until")} AS part FROM periods)
        )
        GROUP BY {groups} ORDER BY {order}
        """,
        [json.dumps(list(_running_usage(database, samples or {}))), *values],
    )
    return [_usage_row(keys, row) for row in found]


def _whole_period(scope: Scope) -> str:
    """Returns SQL for the table `periods`: each attempt, with the times between which it counts."""
    times = f"{float(scope.since)!r} AS since, {_end_of(scope)!r} AS until"
    return f"periods AS (SELECT *, {times} FROM in_scope)"


def _periods_by_day(database: Connection, scope: Scope, days: Mapping[str, Moment] | None) -> str:
    """The same, with a row for each day on which an attempt ran."""
    if not days:
        raise Invalid("usage by day needs the times at which the days begin")
    names = sorted(days, key=days.__getitem__)
    # The first and last days are open-ended, so that no usage is left out.
    starts = [-math.inf, *(days[name] for name in names[1:]), math.inf]
    database.create_function("day_of", 1, lambda moment: bisect_right(starts, moment) - 1)
    database.create_function("day_start", 1, starts.__getitem__)
    database.create_function("day_name", 1, names.__getitem__)
    since, until = repr(float(scope.since)), repr(_end_of(scope))
    return f"""
        by_day AS (
            SELECT *, day_of(max(started_at, {since})) AS day FROM in_scope
            UNION ALL SELECT {", ".join(_USAGE_COLUMNS)}, day + 1 FROM by_day
            WHERE day_start(day + 1) <= ended_at AND day_start(day + 1) < {until}
        ), periods AS (
            SELECT *, max(day_start(day), {since}) AS since,
                min(day_start(day + 1), {until}) AS until FROM by_day
        )"""


def _usage_row(keys: list[str], row: tuple[Any, ...]) -> UsageRow:
    group = row[: len(keys)]
    fields = dict(zip(keys, group, strict=True))
    fields["name"] = group[0] if len(keys) == 1 else "/".join(each or "" for each in group)
    totals = dict(zip(_TOTALS, row[len(keys) :], strict=True))
    return UsageRow(**{name: fields[name] for name in key_fields(keys)}, **totals)


def first_usage(database: Connection, scope: Scope) -> Moment | None:
    """Returns when the usage in a scope begins. The running attempts of other scopes count too."""
    condition, values = within(scope)
    (first,) = database.execute(
        f"SELECT min(started_at) FROM (SELECT started_at FROM records WHERE {condition} "
        "UNION ALL SELECT started_at FROM attempts)",
        values,
    ).fetchone()
    return None if first is None else max(first, scope.since)


def _running_usage(
    database: Connection, samples: Mapping[int, Usage]
) -> Iterator[tuple[object, ...]]:
    """Yields the `_USAGE_COLUMNS` that the running attempts would have if they ended now."""
    now = time.time()
    for attempt, spec, _, started_at in running_attempts.of_all_jobs(database):
        used, held = samples.get(attempt.id) or Usage(), attempt.total
        yield (
            *(attempt.job, spec.user, spec.project, attempt.grants[0].queue),
            *(gpu_type_of(database, attempt), "running"),
            *(started_at, max(now, started_at), held.cpus, held.gpus),
            *(used.user_cpu, used.system_cpu, used.max_rss, used.suspended_seconds),
        )


def part_within(scope: Scope) -> str:
    """Returns SQL for the fraction of a record's run that lies in the period."""
    return _part_between(repr(float(scope.since)), repr(_end_of(scope)))


def _part_between(since: str, until: str) -> str:
    overlap = f"min(ended_at, {until}) - max(started_at, {since})"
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
