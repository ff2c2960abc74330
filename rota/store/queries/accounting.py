"""Queries over the accounting records."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import msgpack

from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import PastRun
from rota.model.units import Moment
from rota.model.users import Account
from rota.model.views.listings import Scope, UsageRow
from rota.policies.order.usage_decay import Holding, Ledger
from rota.store import row_decoding

Grouping = Literal["user", "project", "queue"]

_PAGE = 5000
_RECALLED = 50_000
_GROUP_COLUMNS = {"user": "user", "project": "project", "queue": "queue"}
_OF_USE = (
    "job", "user", "project", "queue", "state", "started_at", "ended_at", "cpus", "gpus",
    "user_cpu", "system_cpu", "max_rss", "suspended_seconds",
)  # fmt: skip


def usage(
    database: sqlite3.Connection,
    by: Grouping,
    scope: Scope,
    samples: Mapping[int, Usage] | None = None,
) -> list[UsageRow]:
    """Totals over the attempts that ran in a period, running ones too, the largest first.

    An attempt counts for the part of it that lies in the period, as if its use were even, and fails
    in the period in which it ended. `samples` has what running attempts have used so far.
    """
    condition, values = within(scope)
    running = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(len(_OF_USE)))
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
                    SELECT {", ".join(_OF_USE)} FROM records
                    UNION ALL SELECT {running} FROM json_each(?)
                )
            )
        )
        WHERE {condition} GROUP BY 1 ORDER BY slots DESC
        """,
        [json.dumps(list(_running_use(database, samples or {}))), *values],
    )
    return [UsageRow(*row) for row in found]


def _running_use(
    database: sqlite3.Connection, samples: Mapping[int, Usage]
) -> Iterator[tuple[object, ...]]:
    """As records would have it if the running attempts ended now."""
    now = time.time()
    for body, user, project in database.execute(
        "SELECT body, user, project FROM attempts JOIN jobs ON jobs.id = attempts.job "
        "WHERE started_at IS NOT NULL"
    ):
        attempt = row_decoding.decode_attempt(body)
        used, held = samples.get(attempt.id) or Usage(), attempt.total
        yield (
            *(attempt.job, user, project, attempt.grants[0].queue, "running"),
            *(attempt.started_at, max(now, attempt.started_at or now), held.cpus, held.gpus),
            *(used.user_cpu, used.system_cpu, used.max_rss, used.suspended_seconds),
        )


def part_within(scope: Scope) -> str:
    """An expression for the part of a record's run that lies in the period, from 0 to 1."""
    overlap = f"min(ended_at, {_end_of(scope)!r}) - max(started_at, {float(scope.since)!r})"
    return f"coalesce(({overlap}) / nullif(ended_at - started_at, 0), 1)"


def _end_of(scope: Scope) -> float:
    return 1e99 if scope.until is None else float(scope.until)


def within(scope: Scope) -> tuple[str, list[object]]:
    """A condition on records, and the values for its marks."""
    conditions = ["ended_at >= ? AND started_at < ?"]
    values: list[object] = [scope.since, _end_of(scope)]
    for column, names in (
        ("user", scope.users),
        ("project", scope.projects),
        ("queue", scope.queues),
    ):
        if names:
            conditions.append(f"{column} {row_decoding.AMONG}")
            values.append(json.dumps(names))
    return " AND ".join(conditions), values


def history(
    database: sqlite3.Connection, since: Moment, after: int, job: str | None
) -> list[dict[str, Any]]:
    """The next page of records after the one with that number.

    With `job`, an id or a pattern of names, each has the `origin` of its launch and its job's
    `cpu_time_limit` and `slot_memory` too.
    """
    is_id = job is not None and job.isascii() and job.isdigit() and len(job) < 19
    which = "job = ? AND +" if is_id else "name GLOB ? AND "  # the + picks the index on jobs
    found = database.execute(
        f"""
        SELECT number, job, task, name, user, project, department, queue, host, environment,
            coalesce(length(other_hosts) - length(replace(other_hosts, ',', '')) + 2, 1) host_count,
            reservation, cpus, memory, gpus, time_limit, submitted_at, started_at, ended_at,
            {row_decoding.RUN_SECONDS} run_seconds, state, exit_code, reason, message,
            user_cpu + system_cpu cpu_seconds, user_cpu, max_rss, max_vmem, rss_seconds,
            read_bytes, written_bytes
        FROM records WHERE {which}number > ? AND ended_at >= ?
        ORDER BY number LIMIT {_PAGE}
        """,
        (int(job or 0) if is_id else job or "*", after, since),
    )
    names = [column[0] for column in found.description]
    records = [dict(zip(names, row, strict=True)) for row in found]
    if job is not None:
        jobs = {each["job"] for each in records}
        submitted = {key: _submitted(database, key) for key in jobs}
        records = [each | submitted[each["job"]] for each in records]
    return records


def _submitted(database: sqlite3.Connection, job: int) -> dict[str, Any]:
    spec, launch = row_decoding.read_submitted(database, job)
    return {
        "origin": launch.origin,
        "cpu_time_limit": spec.limits.cpu_time,
        "slot_memory": spec.request.slot_memory or None,
    }


def past_runs(database: sqlite3.Connection) -> list[PastRun]:
    """The latest tasks that ran to their own end or limit, the oldest first."""
    found = database.execute(
        f"SELECT user, time_limit, cpus, {row_decoding.RUN_SECONDS} FROM records "
        "WHERE number > ? AND state IN ('succeeded', 'failed') AND exit_code IS NOT NULL",
        (last_record(database) - _RECALLED,),
    )
    return list(map(PastRun._make, found))


def last_record(database: sqlite3.Connection) -> int:
    """The highest number so far, even if that record has been pruned."""
    query = "SELECT max(through, coalesce((SELECT max(number) FROM records), 0)) FROM pruned"
    return int(database.execute(query).fetchone()[0])


def pruned(database: sqlite3.Connection) -> Ledger:
    """The usage of the pruned records. Some with numbers below its `through` may remain."""
    through, usage = database.execute("SELECT through, usage FROM pruned").fetchone()
    ledger = Ledger() if usage is None else msgpack.decode(usage, type=Ledger)
    ledger.through = through
    return ledger


def held_after(database: sqlite3.Connection, record: int) -> Iterator[Holding]:
    return held_where(database, "number > ?", [record])


def held_where(
    database: sqlite3.Connection, condition: str, values: Sequence[object]
) -> Iterator[Holding]:
    records = database.execute(
        "SELECT user, coalesce(project, ''), started_at, ended_at, cpus, gpus, "
        "user_cpu + system_cpu, rss_seconds, read_bytes + written_bytes "
        f"FROM records WHERE {condition}",
        values,
    )
    return map(Holding._make, records)


def held_now(
    database: sqlite3.Connection, samples: Mapping[int, Usage], now: Moment
) -> Iterator[Holding]:
    """`samples` has the totals of running attempts. One that has its record by now is left out."""
    for attempt, user, project, started_at, cpus, gpus in database.execute(
        "SELECT attempts.id, user, coalesce(project, ''), started_at, cpus, gpus "
        "FROM attempts JOIN jobs ON jobs.id = attempts.job WHERE started_at IS NOT NULL"
    ):
        used = samples.get(attempt) or Usage()
        io = used.read_bytes + used.written_bytes
        yield Holding(
            user, project, started_at, now, cpus, gpus, used.cpu_seconds, used.rss_seconds, io
        )


def resets(database: sqlite3.Connection) -> dict[Account, Moment]:
    found = database.execute("SELECT user, project, at FROM resets")
    return {(user, project): at for user, project, at in found}
