"""Copies a database as of one commit, into a single file that holds nothing that was deleted."""

import sqlite3
from contextlib import closing


def write(database: sqlite3.Connection, path: str) -> None:
    """`VACUUM INTO` would do the same, but it needs SQLite 3.27."""
    with closing(sqlite3.connect(path, isolation_level=None)) as copy:
        database.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")  # A copy that fails is thrown away.
        copy.execute("VACUUM")
