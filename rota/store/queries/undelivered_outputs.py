"""Finds the staged tasks whose outputs are, or may be, still on the hosts where they ran."""

from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection

from rota.model.errors import NotFound
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, State, overall_state
from rota.model.messages.host_reports import HOST_LOST, UNDELIVERED
from rota.store.queries import job_list


def host_with_outputs(database: Connection, task: Target) -> str | None:
    """Returns the host that may have a task's outputs. A lost host could not say if it has them."""
    state, index = _state_and_index(database, task)
    host, reason = database.execute(
        "SELECT host, reason, max(attempt) FROM records WHERE job = ? AND task_index = ?",
        (task.job, index),
    ).fetchone()[:2]
    is_undelivered = reason == UNDELIVERED and state is State.ERROR
    is_lost = reason == HOST_LOST and state in (State.ERROR, State.FAILED)
    return host if is_undelivered or is_lost else None


def hosts_with_outputs(database: Connection) -> set[str]:
    """Returns the hosts that have reported undelivered outputs, and still have them."""
    tasks = database.execute(
        "SELECT job, task FROM records "
        "WHERE job IN (SELECT id FROM jobs WHERE NOT ended) AND reason = ?",
        (UNDELIVERED,),
    )
    targets = {Target(job, None if task is None else (task, task)) for job, task in tasks}
    return {host for target in targets if (host := host_with_outputs(database, target))}


def settled(database: Connection, tasks: Iterable[Target]) -> set[Target]:
    """Returns the tasks that have ended with nothing to deliver. Unknown tasks are left out."""
    found = set()
    for task in tasks:
        with suppress(NotFound):
            state, _ = _state_and_index(database, task)
            if state in ENDED and not host_with_outputs(database, task):
                found.add(task)
    return found


def _state_and_index(database: Connection, task: Target) -> tuple[State, int]:
    found = job_list.find_one(database, task)
    return overall_state(found.counts), found.spec.span(task)[0]
