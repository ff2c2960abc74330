"""What each job's ended attempts held and used."""

import sqlite3
from typing import NamedTuple

from rota.model.views import Selection
from rota.policies.efficiency import Tally
from rota.store import listing, rows
from rota.store.listing import Found

_SUMS = f"""
    SELECT total(run), total(run * cpus), total(user_cpu + system_cpu), total(run * memory),
        total(run * max_rss * (memory > 0)), total(gpu_watched_seconds), total(gpu_busy_seconds),
        coalesce(max(max_rss), 0), coalesce(max(max_gpu_memory), 0)
    FROM (SELECT *, {rows.RUN_SECONDS} AS run FROM records)
    WHERE job = ? AND task_index >= ? AND task_index < ? AND reason IS NOT 'host_lost'
"""


class Tallied(NamedTuple):
    job: Found
    tally: Tally


def tallies(database: sqlite3.Connection, selection: Selection) -> list[Tallied]:
    """Lost attempts are left out, since nobody knows for how long they ran."""
    return [
        Tallied(
            job,
            Tally(
                *database.execute(_SUMS, (job.target.job, *job.spec.span(job.target))).fetchone()
            ),
        )
        for job in listing.find(database, selection)
    ]
