"""Stores and reads the latest changes of state for `rota events`, in one row for each commit.

Audit records are numbered with these events, but kept in a table of their own. The row of their
commit has None in the place of each, ahead of the changes of state that they caused.
"""

import sqlite3

from msgspec import msgpack

from rota.model.jobs.ids import format_id
from rota.model.jobs.states import State
from rota.model.messages.store_changes import Changes, TaskTransition
from rota.model.views.events import Event, Gap, HostEvent, JobEvent
from rota.store import audit_log
from rota.store.checksums import insert_rows

KEPT = 50_000
PAGE = 2000

GAP = Gap()

_HOST_FIELDS = len(HostEvent.__struct_fields__)  # The length of an entry tells its type.
_UNSUCCESSFUL = (State.FAILED, State.CANCELLED, State.ERROR)
_encode = msgpack.Encoder().encode


def write(database: sqlite3.Connection, changes: Changes) -> None:
    entries: list[object] = [None] * len(changes.audit)
    entries += [*changes.host_transitions, *map(_entry, changes.task_transitions)]
    last = latest(database)
    through = last + len(entries)
    audit_log.write(database, changes.audit, last + 1)
    insert_rows(database, "INSERT INTO events", [(through, _encode(entries))])
    database.execute("DELETE FROM events WHERE through <= ?", (through - KEPT,))


def latest(database: sqlite3.Connection) -> int:
    """Returns the number of the latest event. Events count from 1."""
    return int(database.execute("SELECT coalesce(max(through), 0) FROM events").fetchone()[0])


def after(database: sqlite3.Connection, number: int) -> tuple[list[Event], int]:
    """Returns the next page of events and the number of the last. A gap marks missing ones."""
    end = latest(database)
    audit = audit_log.page(database, number, end)
    if len(audit) == audit_log.PAGE:
        end = max(audit)

    page: list[Event] = []
    query = "SELECT through, body FROM events WHERE through > ? ORDER BY through"
    for through, body in database.execute(query, (number,)):
        entries = msgpack.decode(body)
        if (start := through - len(entries)) > number:  # Only the audit records are left of these.
            page += [GAP, *(record for at, record in audit.items() if number < at <= start)]
            number = min(start, end)
        for entry in entries[number - start :][: min(PAGE - len(page), end - number)]:
            number += 1
            if entry is not None:
                page.append(HostEvent(*entry) if len(entry) == _HOST_FIELDS else JobEvent(*entry))
            elif number in audit:  # It may have been pruned.
                page.append(audit[number])
        if number < through or number == end or len(page) >= PAGE:
            break
    return page, number


def audit_records_after(database: sqlite3.Connection, number: int) -> tuple[list[Event], int]:
    """Works like `after`, but leaves out all other events."""
    end = latest(database)
    audit = audit_log.page(database, number, end)
    return [*audit.values()], max(audit) if len(audit) == audit_log.PAGE else end


def skip(database: sqlite3.Connection, count: int) -> None:
    """Leaves numbers out, so that a reader who has seen later events is told of a gap."""
    insert_rows(database, "INSERT INTO events", [(latest(database) + count, _encode([]))])


def _entry(move: TaskTransition) -> tuple[object, ...]:
    spec, (start, stop) = move.spec, move.span
    name = format_id(move.job, spec.task_id(start))
    if stop - start > 1:
        name = str(move.job) if stop - start == spec.size else f"{name}-{spec.task_id(stop - 1)}"
    reason = move.cause.code if move.cause and move.after in _UNSUCCESSFUL else None
    before = None if move.before is None else move.before.label
    return move.at, name, spec.name, spec.user, move.after.label, before, reason
