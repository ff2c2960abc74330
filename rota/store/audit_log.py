"""Stores and reads the audit records, which other events never push out.

A record's number is its place among all events. `rota.store.event_log` gives out those numbers.
"""

import sqlite3

from msgspec import msgpack

from rota.model.units import Moment
from rota.model.views.events import AuditEvent
from rota.store.checksums import insert_rows

PAGE = 500

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(AuditEvent).decode


def write(database: sqlite3.Connection, records: list[AuditEvent], first_number: int) -> None:
    rows = ((number, each.at, _encode(each)) for number, each in enumerate(records, first_number))
    insert_rows(database, "INSERT INTO audit", rows)


def page(database: sqlite3.Connection, after: int, through: int) -> dict[int, AuditEvent]:
    """Returns the first records whose numbers are above `after` and at most `through`."""
    query = "SELECT number, body FROM audit WHERE number > ? AND number <= ? ORDER BY 1 LIMIT ?"
    rows = database.execute(query, (after, through, PAGE))
    return {number: _decode(body) for number, body in rows}


def delete_some_before(database: sqlite3.Connection, horizon: Moment, most: int) -> int:
    """Deletes at most `most` of the records from before `horizon`, and returns how many."""
    query = "DELETE FROM audit WHERE number IN (SELECT number FROM audit WHERE at < ? LIMIT ?)"
    return database.execute(query, (horizon, most)).rowcount
