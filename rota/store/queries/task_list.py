"""Lists the tasks of one job, a page at a time."""

import os
from itertools import islice
from sqlite3 import Connection

from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, LABELS, State, states_with_labels
from rota.model.views.listings import TaskRow
from rota.store import row_decoding
from rota.store.queries import job_list, running_attempts

# With max(), SQLite takes the other columns from that row. From `state` on, they are a `TaskRow`'s.
_LATEST = (
    "SELECT task_index, max(attempt), state, host, started_at, ended_at, exit_code, reason, "
    "message, user_cpu + system_cpu, max_rss, count(*) FROM records "
    "WHERE job = ? AND task_index BETWEEN ? AND ? GROUP BY task_index"
)


def page(
    database: Connection, target: Target, labels: list[str], skip: int, most: int
) -> tuple[str, list[TaskRow], int | None]:
    """Returns the owner, the rows from the index `skip` on, and where the next page starts."""
    job = job_list.find_one(database, Target(target.job))
    spec, wanted = job.spec, states_with_labels(labels or LABELS)
    start, stop = spec.span(target)
    tasks = row_decoding.read_tasks(database, target.job, spec.size)
    runs = tasks.runs(max(start, skip), stop) if skip < stop else ()
    matching = (
        (index, state) for low, high, state in runs if state in wanted for index in range(low, high)
    )
    if not (states := dict(islice(matching, most))):
        return spec.user, [], None

    first, last = min(states), max(states)
    records = {row[0]: row[2:] for row in database.execute(_LATEST, (target.job, first, last))}
    attempts = running_attempts.of_tasks(database, target.job, (first, last + 1))
    running = {attempt.index: attempt for attempt in attempts}
    launch, rows = row_decoding.read_launch(database, spec.launch), []
    for index, state in states.items():
        task, record = spec.task_id(index), records.get(index)
        row = TaskRow(format_id(target.job, task), state.label)
        row.attempts = record[-1] if record else 0
        if attempt := running.get(index):
            row.host, row.started_at = attempt.host, attempt.started_at
            row.attempts += 1
        elif record and (state in ENDED or state is State.ERROR):
            row = TaskRow(row.id, *record)
            if row.state != state.label:  # It has been delivered or cancelled since.
                row.state, row.reason, row.message = state.label, None, None
        if state is State.CANCELLED and not row.reason and (cause := job.progress.cancel_cause):
            row.reason, row.message = cause.code, cause.message
        values = launch.values_of_task(task)
        row.parameters = {name: os.fsdecode(value) for name, value in values.items()}
        rows.append(row)
    return spec.user, rows, last + 1 if len(states) == most else None
