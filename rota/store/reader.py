"""Opens the store for reading. A reader never blocks the scheduler, which is the only writer."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rota.store import schema
from rota.store.errors import translated


@contextmanager
def reading(path: str) -> Iterator[sqlite3.Connection]:
    """Yields a connection that sees one commit throughout."""
    with translated(path, "read"), closing(schema.connect(path, writable=False)) as database:
        database.execute("BEGIN")
        yield database
