"""Opens the store for reading. A reader never blocks the scheduler, which is the only writer."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from rota.store import schema
from rota.store.errors import translate_errors


@contextmanager
def read_transaction(path: str) -> Iterator[sqlite3.Connection]:
    """Yields a connection that sees one commit throughout."""
    with translate_errors(path, "read"), closing(schema.connect(path, writable=False)) as database:
        database.execute("BEGIN")
        yield database


class ReusedConnection:
    """Keeps one connection open between reads, since opening one takes longer than most queries.

    Any thread may read. While the connection is in use, another read opens one of its own.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[tuple[sqlite3.Connection, tuple[int, int]]] = []

    @contextmanager
    def read_transaction(self) -> Iterator[sqlite3.Connection]:
        """Yields a connection that sees one commit throughout."""
        with translate_errors(self._path, "read"), ExitStack() as unless_kept:
            database, file = self._take()
            unless_kept.callback(database.close)
            database.execute("BEGIN")
            yield database
            database.rollback()
            if not self._idle:
                self._idle.append((database, file))
                unless_kept.pop_all()

    def _take(self) -> tuple[sqlite3.Connection, tuple[int, int]]:
        """SQLite would go on reading a store that has been removed or replaced."""
        file = (0, 0)
        with suppress(OSError):
            status = os.stat(self._path)
            file = status.st_dev, status.st_ino
        with suppress(IndexError):
            database, opened = self._idle.pop()
            if opened == file:
                return database, file
            database.close()
        return schema.connect(self._path, writable=False), file
