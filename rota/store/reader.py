"""Opens the store for reading. A reader never blocks the scheduler, which is the only writer."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rota.store import schema
from rota.store.errors import translate_errors


@contextmanager
def read_transaction(path: str) -> Iterator[sqlite3.Connection]:
    """Yields a connection that sees one commit throughout."""
    with translate_errors(path, "read"), closing(schema.connect(path, writable=False)) as database:
        database.execute("BEGIN")
        yield database
