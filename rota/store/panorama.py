"""The queries behind the page, the report and `rota top`. Each gives a bounded number of rows."""

import sqlite3
from bisect import bisect_left
from collections import Counter
from itertools import chain, islice
from typing import Any

from msgspec import Struct, msgpack

from rota.model import trends
from rota.model.ids import format_id
from rota.model.jobs import Target
from rota.model.states import ENDED, State, labelled, overall
from rota.model.trends import STEPS, WAIT_BOUNDS, Stretch
from rota.model.units import Moment
from rota.store import accounting, rows

Fields = dict[str, Any]

MOST_JOBS = 200
_MOST_NAMES, _JOBS_FOR_NAMES = 30, 20_000
_MOST_BARS, _MOST_RUNNING = 1200, 10_000
_MOST_WASTERS = 60


class _Request(Struct):
    queue: str = ""


class _Spec(Struct):
    request: _Request | None = None


_queue_in = msgpack.Decoder(_Spec).decode


def jobs(database: sqlite3.Connection, text: str, state: str | None) -> list[Target]:
    """Running jobs, then those that wait, then the latest to be submitted."""
    words = "name || ' ' || user || ' ' || coalesce(project, '')"
    matches = f"(instr(lower({words}), lower(:text)) OR id = :text)"  # it folds only ASCII
    is_unfinished = state is not None and labelled([state]).isdisjoint(ENDED)
    candidates = chain.from_iterable(
        database.execute(
            f"SELECT id, counts FROM jobs WHERE {which} AND {matches if text else 1} "
            f"ORDER BY {order} LIMIT {-1 if state else most}",
            {"text": text},
        )
        for which, order, most in (
            ("id IN (SELECT job FROM attempts)", "id", MOST_JOBS // 2),
            ("NOT ended", "id", MOST_JOBS * 3 // 4),
            ("0" if is_unfinished else "1", "id DESC", MOST_JOBS),
        )
    )
    wanted, found = labelled([state or ""]), dict[int, None]()
    for job, counts in candidates:
        if state is None or any(map(rows.decode_counts(counts).__getitem__, wanted)):
            found[job] = None
            if len(found) == MOST_JOBS:
                break
    return list(map(Target, found))


def task_counts(database: sqlite3.Connection) -> dict[str, int]:
    """Of the jobs that have not ended."""
    totals = Counter[str]()
    for counts, jobs in database.execute(
        "SELECT counts, count(*) FROM jobs WHERE NOT ended GROUP BY 1"
    ):
        for state, count in zip(State, rows.decode_counts(counts), strict=True):
            totals[state.label] += count * jobs
    return dict(totals)


def queued(database: sqlite3.Connection) -> list[tuple[str, str, int, list[int]]]:
    """The unfinished jobs that are alike: their queue and state, their number, and their counts."""
    found = database.execute("SELECT spec, counts FROM jobs WHERE NOT ended")
    alike = Counter(
        ((_queue_in(spec).request or _Request()).queue, counts) for spec, counts in found
    )
    decoded = ((queue, rows.decode_counts(counts), jobs) for (queue, counts), jobs in alike.items())
    return [(queue, overall(counts).label, jobs, counts) for queue, counts, jobs in decoded]


def names(database: sqlite3.Connection) -> list[Fields]:
    """The latest jobs, gathered by name and user."""
    groups: dict[tuple[str, str], Fields] = {}
    for name, user, counts, jobs, latest in database.execute(
        "SELECT name, user, counts, count(*), max(id) FROM "
        f"(SELECT * FROM jobs ORDER BY id DESC LIMIT {_JOBS_FOR_NAMES}) "
        "GROUP BY 1, 2, 3 ORDER BY 5 DESC"
    ):
        if (name, user) not in groups and len(groups) < _MOST_NAMES:
            groups[name, user] = {
                "name": name,
                "user": user,
                "latest": str(latest),
                "jobs": 0,
                "tasks": Counter(),
            }
        if group := groups.get((name, user)):
            group["jobs"] += jobs
            for state, count in zip(State, rows.decode_counts(counts), strict=True):
                group["tasks"][state.label] += count * jobs
    return [group | {"tasks": dict(group["tasks"])} for group in groups.values()]


def use(database: sqlite3.Connection, since: Moment, until: Moment, now: Moment) -> Fields:
    step = (until - since) / STEPS
    ended = database.execute(
        f"""
        SELECT user, cast(start AS INTEGER), cast(stop AS INTEGER), total(cpus),
            total(cpus * start), total(cpus * stop)
        FROM (
            SELECT user, cpus, max((started_at - :since) / :step, 0) AS start,
                min((ended_at - :since) / :step, {STEPS}) AS stop
            FROM records WHERE number >= :first AND ended_at > :since AND started_at < :until
        ) GROUP BY 1, 2, 3
        """,
        _period(database, since, until) | {"step": step},
    )
    running = (
        Stretch.of(each.user, each.slots, (each.start - since) / step, (now - since) / step)
        for each in accounting.held_now(database, {}, now)
    )
    return trends.use(chain(map(Stretch._make, ended), running), since, until)


def waits(database: sqlite3.Connection, since: Moment, until: Moment) -> list[int]:
    """Of the tasks that ended in the period, how many waited up to each bound, or longer."""
    band = " + ".join(f"(started_at - submitted_at >= {bound})" for bound in WAIT_BOUNDS)
    counts = dict(
        database.execute(
            f"SELECT {band}, count(*) FROM records "
            "WHERE number >= :first AND ended_at BETWEEN :since AND :until GROUP BY 1",
            _period(database, since, until),
        )
    )
    return [counts.get(band, 0) for band in range(len(WAIT_BOUNDS) + 1)]


def bars(database: sqlite3.Connection, since: Moment, until: Moment, now: Moment) -> Fields:
    """Running tasks, and the longest of those that have ended, on each of their hosts."""
    found: list[Fields] = []
    query = (
        "SELECT body, spec FROM attempts JOIN jobs ON jobs.id = job WHERE started_at < ? LIMIT ?"
    )
    running = database.execute(query, (until, _MOST_RUNNING + 1))
    for body, encoded in islice(running, _MOST_RUNNING):
        attempt, spec = rows.decode_attempt(body), rows.decode_spec(encoded)
        limit, start = attempt.request.time_limit, attempt.started_at or now
        bar = {"id": format_id(attempt.job, spec.task_id(attempt.index)), "name": spec.name}
        bar_times = {"start": start, "end": now, "limit": limit and start + limit}
        found += (
            bar
            | bar_times
            | {
                "user": spec.user,
                "state": "running",
                "host": each.host,
                "cpus": each.resources.cpus,
            }
            for each in attempt.grants
        )

    ended = database.execute(
        "SELECT job, task, name, user, state, started_at, ended_at, host, other_hosts, cpus "
        "FROM records WHERE number >= :first AND ended_at > :since AND started_at < :until "
        f"ORDER BY (ended_at - started_at) * cpus DESC LIMIT {_MOST_BARS + 1}",
        _period(database, since, until),
    )
    for job, task, name, user, state, start, end, host, others, cpus in islice(ended, _MOST_BARS):
        hosts = [host, *(others.split(",") if others else ())]
        fields = {"id": format_id(job, task), "name": name, "user": user, "state": state}
        fields |= {"start": start, "end": end, "limit": None, "cpus": cpus / len(hosts)}
        found += (fields | {"host": each} for each in hosts)
    return {
        "since": since,
        "until": until,
        "bars": found,
        "is_whole": ended.fetchone() is None,
        "has_all_running": running.fetchone() is None,
    }


def wasters(database: sqlite3.Connection, since: Moment, until: Moment) -> list[Target]:
    """The jobs that held the most in vain in the period, and those that have run the longest."""
    ended = database.execute(
        f"""
        SELECT job FROM records WHERE number >= :first AND ended_at BETWEEN :since AND :until
        GROUP BY +job ORDER BY total(
            abs({rows.RUN_SECONDS} * cpus - user_cpu - system_cpu)
            + 8 * (gpu_watched_seconds - gpu_busy_seconds)
            + {rows.RUN_SECONDS} * max(memory - max_rss, 0) / 4e9
        ) DESC LIMIT {_MOST_WASTERS}
        """,
        _period(database, since, until),
    )
    running = database.execute(
        f"SELECT job FROM attempts WHERE started_at < ? ORDER BY started_at LIMIT {_MOST_WASTERS}",
        (until,),
    )
    return [Target(job) for (job,) in {*ended, *running}]


def curve(database: sqlite3.Connection, target: Target) -> list[list[float]]:
    """Of the latest of these tasks' attempts that has one."""
    row = database.execute(
        "SELECT body FROM curves WHERE job = ? AND task_index >= ? AND task_index < ? "
        "ORDER BY attempt DESC LIMIT 1",
        (target.job, *rows.read_submitted(database, target.job)[0].span(target)),
    ).fetchone()
    return msgpack.decode(row[0]) if row else []


def ends_after(database: sqlite3.Connection, record: int) -> list[tuple[Any, ...]]:
    """For the metrics: number, queue, state, wait, slot seconds and CPU seconds."""
    return database.execute(
        "SELECT number, queue, state, max(started_at - submitted_at, 0), "
        f"{rows.RUN_SECONDS} * cpus, user_cpu + system_cpu FROM records "
        "WHERE number > ? LIMIT 2000",
        (record,),
    ).fetchall()


def _period(database: sqlite3.Connection, since: Moment, until: Moment) -> dict[str, float]:
    """Records are written as tasks end, so a search by number finds where a period begins.

    One that was reported late has an earlier end than its neighbours, so a probe takes many.
    """

    def latest_end(number: int) -> Moment:
        query = "SELECT max(ended_at) FROM records WHERE number BETWEEN ? AND ?"
        return float(database.execute(query, (number - 1000, number)).fetchone()[0] or 0.0)

    first = bisect_left(range(accounting.last_record(database) + 1), since, key=latest_end)
    return {"since": since, "until": until, "first": first}
