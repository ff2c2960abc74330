"""The latest changes of state, for `rota events`. A row has those of one commit."""

import sqlite3
from typing import Any

from msgspec import msgpack

from rota.model.jobs.ids import format_id
from rota.model.jobs.states import ENDED, State
from rota.model.messages.store_changes import Changes, Move
from rota.store.checksums import put

KEPT = 50_000
PAGE = 2000

Event = dict[str, Any]
GAP: Event = {"event": "gap"}

# An event is stored as a list of the values of these.
_OF_A_JOB = ("at", "id", "name", "user", "state", "before", "reason")
_OF_A_HOST = ("at", "host", "state")
_encode = msgpack.Encoder().encode


def write(database: sqlite3.Connection, changes: Changes) -> None:
    entries = [*changes.host_moves, *map(_entry, changes.moves)]
    through = latest(database) + len(entries)
    put(database, "INSERT INTO events", [(through, _encode(entries))])
    database.execute("DELETE FROM events WHERE through <= ?", (through - KEPT,))


def latest(database: sqlite3.Connection) -> int:
    """The number of the latest event. They count from 1."""
    return int(database.execute("SELECT coalesce(max(through), 0) FROM events").fetchone()[0])


def after(database: sqlite3.Connection, number: int) -> tuple[list[Event], int]:
    """The next page of events, with a gap where some are missing, and the number of the last."""
    page: list[Event] = []
    query = "SELECT through, body FROM events WHERE through > ? ORDER BY through"
    for through, body in database.execute(query, (number,)):
        entries = msgpack.decode(body)
        if through - len(entries) > number:
            page.append(GAP)
            number = through - len(entries)
        wanted = entries[len(entries) - (through - number) :][: PAGE - len(page)]
        page += map(_event, wanted)
        number += len(wanted)
        if len(page) >= PAGE:
            break
    return page, number


def skip(database: sqlite3.Connection, count: int) -> None:
    """Leave numbers out, so that a reader who has seen later events is told of a gap."""
    put(database, "INSERT INTO events", [(latest(database) + count, _encode([]))])


def _entry(move: Move) -> tuple[object, ...]:
    spec, (start, stop) = move.spec, move.span
    name = format_id(move.job, spec.task_id(start))
    if stop - start > 1:
        name = str(move.job) if stop - start == spec.size else f"{name}-{spec.task_id(stop - 1)}"
    has_failed = move.after in ENDED or move.after is State.ERROR
    reason = (
        move.cause.code if move.cause and has_failed and move.after is not State.SUCCEEDED else None
    )
    before = None if move.before is None else move.before.label
    return move.at, name, spec.name, spec.user, move.after.label, before, reason


def _event(entry: list[Any]) -> Event:
    kind, keys = ("host", _OF_A_HOST) if len(entry) == len(_OF_A_HOST) else ("job", _OF_A_JOB)
    return {"event": kind, **dict(zip(keys, entry, strict=True))}
