"""The tasks of one job, each in a row."""

import os
import sqlite3
from itertools import islice
from typing import Any

from rota.model.jobs import sweeps
from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, LABELS, State, labelled
from rota.model.views.listings import Selection
from rota.store import row_decoding
from rota.store.queries import job_list

_OF_RECORD = (
    "host",
    "started_at",
    "ended_at",
    "exit_code",
    "reason",
    "message",
    "cpu_seconds",
    "max_rss",
)
_LATEST = (  # with max(), SQLite takes the other columns from that row
    "SELECT task_index, count(*), max(attempt), state, host, started_at, ended_at, exit_code, "
    "reason, message, user_cpu + system_cpu, max_rss FROM records "
    "WHERE job = ? AND task_index BETWEEN ? AND ? GROUP BY task_index"
)


def page(
    database: sqlite3.Connection, target: Target, labels: list[str], skip: int, most: int
) -> tuple[str, list[dict[str, Any]], int | None]:
    """The owner, the rows from the index `skip` on, and the index to go on from."""
    (found,) = job_list.find(database, Selection([Target(target.job)]))
    spec, launch = row_decoding.read_submitted(database, target.job)
    start, stop = spec.span(target)
    job, wanted = row_decoding.read_job(database, target.job), labelled(labels or LABELS)
    assert job is not None
    runs = job.tasks.runs(max(start, skip), stop) if skip < stop else ()
    each = (
        (index, state) for low, high, state in runs if state in wanted for index in range(low, high)
    )
    if not (states := dict(islice(each, most))):
        return spec.user, [], None

    first, last = min(states), max(states)
    records = {row[0]: row for row in database.execute(_LATEST, (target.job, first, last))}
    running = {
        each.index: each for each in job_list.running(database, target.job, (first, last + 1))
    }
    listed = []
    for index, state in states.items():
        task, record = spec.task_id(index), records.get(index)
        row: dict[str, Any] = {"id": format_id(target.job, task), "state": state.label}
        row |= dict.fromkeys(_OF_RECORD) | {"attempts": record[1] if record else 0}
        if attempt := running.get(index):
            row |= {"host": attempt.host, "started_at": attempt.started_at}
            row["attempts"] += 1
        elif record and (state in ENDED or state is State.ERROR):
            row |= zip(_OF_RECORD, record[4:], strict=True)
            if record[3] != state.label:  # it was delivered or cancelled since
                row |= {"reason": None, "message": None}
        if state is State.CANCELLED and not row["reason"] and (cause := found.progress.withdrawn):
            row |= {"reason": cause.code, "message": cause.message}
        values = sweeps.values_of(launch.sweep, task or 1)
        listed.append(row | {"parameters": {k: os.fsdecode(v) for k, v in values.items()}})
    return spec.user, listed, last + 1 if len(states) == most else None
