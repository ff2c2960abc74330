"""The counts and charts behind the page, the report and `rota top`."""

import sqlite3
from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import chain
from typing import Any

from msgspec import msgpack

from rota.model.jobs.job import Target
from rota.model.jobs.states import State
from rota.model.units import Moment
from rota.model.views import trends
from rota.model.views.trends import STEPS, WAIT_BOUNDS, Stretch
from rota.store import row_decoding
from rota.store.queries import accounting
from rota.store.queries import totals as summary

Fields = dict[str, Any]

# These two are expressions over a row of `records`.
WAIT_BAND = " + ".join(f"(started_at - submitted_at >= {bound})" for bound in WAIT_BOUNDS)
IS_FIRST_ATTEMPT = (
    "NOT EXISTS (SELECT 1 FROM records AS earlier WHERE earlier.job = records.job "
    "AND earlier.task_index = records.task_index AND earlier.attempt < records.attempt)"
)

_MOST_NAMES, _JOBS_FOR_NAMES = 30, 20_000


def task_counts(database: sqlite3.Connection) -> dict[str, int]:
    """Of the jobs that have not ended."""
    totals = Counter[str]()
    for counts, jobs in database.execute(
        "SELECT counts, count(*) FROM jobs WHERE NOT ended GROUP BY 1"
    ):
        for state, count in zip(State, row_decoding.decode_counts(counts), strict=True):
            totals[state.label] += count * jobs
    return dict(totals)


def names(database: sqlite3.Connection) -> Fields:
    """The latest jobs, gathered by name and user, with how many jobs were left out."""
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
            for state, count in zip(State, row_decoding.decode_counts(counts), strict=True):
                group["tasks"][state.label] += count * jobs
    (total,) = database.execute("SELECT count(*) FROM jobs").fetchone()
    return {
        "groups": [group | {"tasks": dict(group["tasks"])} for group in groups.values()],
        "jobs_left_out": total - sum(group["jobs"] for group in groups.values()),
    }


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
        period_values(database, since, until) | {"step": step},
    )
    running = (
        Stretch.of(each.user, each.slots, (each.start - since) / step, (now - since) / step)
        for each in accounting.held_now(database, {}, now)
    )
    return trends.use(chain(map(Stretch._make, ended), running), since, until)


def waits(database: sqlite3.Connection, since: Moment, until: Moment) -> list[int]:
    """Of the tasks that first started in the period, how many waited for each band of time."""
    counts = Counter(
        dict(
            database.execute(
                f"SELECT {WAIT_BAND}, count(*) FROM records WHERE number >= :first "
                f"AND started_at BETWEEN :since AND :until AND {IS_FIRST_ATTEMPT} GROUP BY 1",
                period_values(database, since, until),
            )
        )
    )
    for body, progress, started_at in database.execute(
        "SELECT body, progress, started_at FROM attempts JOIN jobs ON jobs.id = job "
        "WHERE started_at BETWEEN ? AND ?",
        (since, until),
    ):
        attempt = row_decoding.decode_attempt(body)
        earlier = "SELECT 1 FROM records WHERE job = ? AND task_index = ?"
        if not database.execute(earlier, (attempt.job, attempt.index)).fetchone():
            wait = started_at - row_decoding.decode_progress(progress).submitted_at
            counts[bisect_right(WAIT_BOUNDS, wait)] += 1
    return [counts[band] for band in range(len(WAIT_BOUNDS) + 1)]


def jobs_that_ran(database: sqlite3.Connection, since: Moment, until: Moment) -> list[Target]:
    found = database.execute(
        "SELECT +job FROM records WHERE number >= :first AND ended_at >= :since "
        "AND started_at <= :until UNION SELECT job FROM attempts WHERE started_at <= :until",
        period_values(database, since, until),
    )
    return [Target(job) for (job,) in found]


def pruned_before(database: sqlite3.Connection) -> Moment | None:
    """The jobs that ended before this moment have been pruned, and are in no figure."""
    through, pruned_at = database.execute("SELECT through, at FROM pruned").fetchone()
    if not through:
        return None
    history = summary.settings(database).retention.history
    if history is not None and pruned_at is not None:
        return float(pruned_at - history)
    oldest = database.execute("SELECT ended_at FROM records ORDER BY number LIMIT 1").fetchone()
    horizon: Moment | None = oldest[0] if oldest else pruned_at
    return horizon


def curve(database: sqlite3.Connection, target: Target) -> list[list[float]]:
    """Of the latest of these tasks' attempts that has one."""
    row = database.execute(
        "SELECT body FROM curves WHERE job = ? AND task_index >= ? AND task_index < ? "
        "ORDER BY attempt DESC LIMIT 1",
        (target.job, *row_decoding.read_submitted(database, target.job)[0].span(target)),
    ).fetchone()
    return msgpack.decode(row[0]) if row else []


def period_values(database: sqlite3.Connection, since: Moment, until: Moment) -> dict[str, float]:
    """Records are written as tasks end, so a search by number finds where a period begins.

    One that was reported late has an earlier end than its neighbours, so a probe takes many.
    """

    def latest_end(number: int) -> Moment:
        query = "SELECT max(ended_at) FROM records WHERE number BETWEEN ? AND ?"
        return float(database.execute(query, (number - 1000, number)).fetchone()[0] or 0.0)

    first = bisect_left(range(accounting.last_record(database) + 1), since, key=latest_end)
    return {"since": since, "until": until, "first": first}
