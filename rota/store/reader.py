"""Read-only access to the store. A reader never holds up the scheduler, which is the writer."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rota.store import schema
from rota.store.errors import translated


@contextmanager
def reading(path: str) -> Iterator[sqlite3.Connection]:
    """A connection that sees one commit throughout."""
    with translated(path, "read"), closing(schema.connect(path, writable=False)) as database:
        database.execute("BEGIN")
        yield database
