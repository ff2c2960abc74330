"""Queries over the accounting records."""

import sqlite3
from collections.abc import Iterator
from typing import Literal

from rota.model.units import Moment
from rota.model.views import UsageRow
from rota.store import rows

Grouping = Literal["user", "project", "queue"]
Holding = tuple[str, int, Moment, Moment]  # a user held this many slots from then to then

_GROUP_COLUMNS = {"user": "user", "project": "project", "queue": "queue"}


def usage(database: sqlite3.Connection, by: Grouping) -> list[UsageRow]:
    """Totals over the attempts that have ended, the largest first."""
    found = database.execute(
        f"""
        SELECT {_GROUP_COLUMNS[by]}, count(DISTINCT job), count(*), sum(state = 'failed'),
            total(run), total(run * cpus) AS slots, total(run * gpus), total(cpu), max(max_rss),
            total(cpu) / nullif(total({rows.RUN_SECONDS} * cpus), 0)
        FROM (SELECT *, ended_at - started_at AS run, user_cpu + system_cpu AS cpu FROM records)
        GROUP BY 1 ORDER BY slots DESC
        """
    )
    return [UsageRow(*row) for row in found]


def last_record(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(number), 0) FROM records").fetchone()[0])


def held_after(database: sqlite3.Connection, record: int) -> Iterator[Holding]:
    query = "SELECT user, cpus, started_at, ended_at FROM records WHERE number > ?"
    return database.execute(query, (record,))


def held_now(database: sqlite3.Connection, now: Moment) -> Iterator[Holding]:
    return database.execute(
        "SELECT user, cpus, started_at, ? FROM attempts JOIN jobs ON jobs.id = attempts.job "
        "WHERE started_at IS NOT NULL",
        (now,),
    )
