"""Stores the mail and webhook posts that their receivers have not accepted yet."""

import sqlite3

from msgspec import msgpack

from rota.model.messages.outgoing import OutgoingMessage
from rota.model.messages.store_changes import Changes
from rota.store.checksums import insert_rows

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(OutgoingMessage).decode


def write(database: sqlite3.Connection, changes: Changes) -> None:
    (last,) = database.execute("SELECT coalesce(max(number), 0) FROM unsent_messages").fetchone()
    numbered = enumerate(changes.messages, last + 1)
    rows = ((number, each.receiver, _encode(each)) for number, each in numbered)
    insert_rows(database, "INSERT INTO unsent_messages", rows)
    database.executemany("DELETE FROM unsent_messages WHERE number = ?", zip(changes.sent_messages))


def receivers(database: sqlite3.Connection) -> list[str]:
    """Steps from each receiver to the next in the index, however many messages each has."""
    query = """
        WITH RECURSIVE found (name) AS (
            SELECT min(receiver) FROM unsent_messages
            UNION ALL
            SELECT (SELECT min(receiver) FROM unsent_messages WHERE receiver > name)
            FROM found WHERE name IS NOT NULL
        )
        SELECT name FROM found WHERE name IS NOT NULL
    """
    return [name for (name,) in database.execute(query)]


def count(database: sqlite3.Connection, receiver: str) -> int:
    query = "SELECT count(*) FROM unsent_messages WHERE receiver = ?"
    return int(database.execute(query, (receiver,)).fetchone()[0])


def after(
    database: sqlite3.Connection, receiver: str, number: int
) -> tuple[int, OutgoingMessage] | None:
    """Returns the receiver's next message, with its number."""
    found = database.execute(
        "SELECT number, body FROM unsent_messages WHERE receiver = ? AND number > ? "
        "ORDER BY number LIMIT 1",
        (receiver, number),
    ).fetchone()
    return (found[0], _decode(found[1])) if found else None
