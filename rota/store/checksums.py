"""Writes and verifies a checksum on each row, since a flipped bit often leaves a valid value."""

import sqlite3
from collections.abc import Iterable, Iterator
from zlib import crc32

from msgspec import msgpack

FIRST_FORMAT = 4  # the first format of the store that has checksums

# Each table has a condition for the rows that the scheduler acts on, and a description of a row.
TABLES = {
    "meta": ("true", "the setting or counter {0}"),
    "jobs": ("NOT ended", "job {0}"),
    "runs": ("job IN (SELECT id FROM jobs WHERE NOT ended)", "the state of a task of job {0}"),
    "attempts": ("true", "a running task of job {1}"),
    "reservations": ("true", "reservation {0}"),
    "hosts": ("true", "host {0}"),
    "records": ("false", "an accounting record of job {2}"),
    "resets": ("false", "the reset of the usage of {0}"),
    "answers": ("false", "the answer to a request"),
    "curves": ("false", "a curve of job {0}"),
    "steps": ("false", "a step of job {0}"),
    "pruned": ("false", "the usage of pruned jobs"),
    "events": ("false", "event {0}"),
    "audit": ("false", "audit record {0}"),
    "unsent_messages": ("false", "an unsent message"),
}

_encode = msgpack.Encoder().encode
_NUMBERS = (int, float)


def checksum(*values: object) -> int:
    """Treats every number as a float, since SQLite may return 1.0 for 1."""
    return crc32(_encode([each + 0.0 if isinstance(each, _NUMBERS) else each for each in values]))


def insert_rows(
    database: sqlite3.Connection, statement: str, rows: Iterable[tuple[object, ...]]
) -> None:
    """Writes whole rows. `statement` is only the start, such as `INSERT INTO jobs`."""
    if with_checksums := [(*row, checksum(*row)) for row in rows]:
        marks = ", ".join("?" * len(with_checksums[0]))
        database.executemany(f"{statement} VALUES ({marks})", with_checksums)


def changed_rows(database: sqlite3.Connection, *, with_history: bool) -> Iterator[str]:
    """Yields a description of each row that no longer matches its checksum."""
    for table, (is_live, description) in TABLES.items():
        condition = "true" if with_history else is_live
        for *values, stored in database.execute(f"SELECT * FROM {table} WHERE {condition}"):
            if checksum(*values) != stored:
                yield description.format(*values)


def recompute(database: sqlite3.Connection, tables: Iterable[str] = TABLES) -> None:
    """Accepts all rows as they are now. The connection must be writable."""
    for table in tables:
        *columns, _ = (name for _, name, *_ in database.execute(f"PRAGMA table_info({table})"))
        database.execute(f"UPDATE {table} SET checksum = checksum({', '.join(columns)})")
