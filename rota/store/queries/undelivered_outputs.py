"""Questions about staged tasks whose outputs are, or may be, still on their hosts."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress

from rota.model.errors import NotFound
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, State, overall
from rota.model.messages.host_reports import HOST_LOST, UNDELIVERED
from rota.model.views.listings import Selection
from rota.store import row_decoding
from rota.store.queries import job_list


def keeping_host(database: sqlite3.Connection, task: Target) -> str | None:
    """The host that may have a task's outputs. One that was cut off could not say that it has."""
    state, index = _state_and_index(database, task)
    host, reason = database.execute(
        "SELECT host, reason, max(attempt) FROM records WHERE job = ? AND task_index = ?",
        (task.job, index),
    ).fetchone()[:2]
    is_undelivered = reason == UNDELIVERED and state is State.ERROR
    is_lost = reason == HOST_LOST and state in (State.ERROR, State.FAILED)
    return host if is_undelivered or is_lost else None


def keeping_hosts(database: sqlite3.Connection) -> set[str]:
    """The hosts that have said that they keep some task's outputs, and still do."""
    tasks = database.execute(
        "SELECT job, task FROM records "
        "WHERE job IN (SELECT id FROM jobs WHERE NOT ended) AND reason = ?",
        (UNDELIVERED,),
    )
    targets = {Target(job, None if task is None else (task, task)) for job, task in tasks}
    return {host for target in targets if (host := keeping_host(database, target))}


def settled(database: sqlite3.Connection, tasks: Iterable[Target]) -> set[Target]:
    """Those that have ended with nothing left to deliver. A task that is not known is left out."""
    found = set()
    for task in tasks:
        with suppress(NotFound):
            if _state_and_index(database, task)[0] in ENDED and not keeping_host(database, task):
                found.add(task)
    return found


def latest_attempt(database: sqlite3.Connection, task: Target) -> int:
    span = row_decoding.read_submitted(database, task.job)[0].span(task)
    (recorded,) = database.execute(
        "SELECT max(attempt) FROM records WHERE job = ? AND task_index = ?", (task.job, span[0])
    ).fetchone()
    return max([recorded or 0, *(each.id for each in job_list.running(database, task.job, span))])


def _state_and_index(database: sqlite3.Connection, task: Target) -> tuple[State, int]:
    (found,) = job_list.find(database, Selection([task]))
    return overall(found.counts), found.spec.span(task)[0]
