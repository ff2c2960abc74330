"""Finds jobs and tasks by one number, for dialects in which each task of an array is a job."""

from sqlite3 import Connection

from rota.model.jobs.ids import format_id, task_number
from rota.store import row_decoding


def find(database: Connection, numbers: list[int]) -> list[str | None]:
    return [_find(database, number) for number in numbers]


def _find(database: Connection, number: int) -> str | None:
    query = "SELECT id, spec FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT 1"
    if (row := database.execute(query, (number,)).fetchone()) is None:
        return None
    job, spec = row[0], row_decoding.decode_spec(row[1])
    if job == number:
        return format_id(job)
    if not spec.reserves_task_numbers or spec.task_ids is None:
        return None
    task = number - task_number(job, 0)
    start, stop = spec.task_ids.span(task, task)
    return format_id(job, task) if start < stop else None
