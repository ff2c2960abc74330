"""A second copy of the store, for one that lives in a folder which the system may clear.

The copy may be on a file server. Only the scheduler opens it, under an exclusive lock, and so
SQLite needs no shared memory for it. Each commit reaches the copy before the store itself.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rota.protocol.cluster_folder import private, put_in_place
from rota.store.errors import translated

_BESIDE = ("-wal", "-shm", "-journal")


def link_of(store: str) -> str:
    """A store has a copy if this link exists. It leads to the copy."""
    return f"{store}.mirror"


class Mirror:
    def __init__(self, store: str) -> None:
        self._path = os.readlink(link_of(store))
        self._database: sqlite3.Connection | None = None

    def close(self) -> None:
        """The next transaction begins with a fresh copy."""
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    def catch_up(self, store: sqlite3.Connection) -> None:
        """Call this outside a transaction."""
        with translated(self._path):
            if self._database is None:
                database = _connect(self._path)
                try:
                    store.backup(database)  # which is one transaction
                except sqlite3.Error:
                    database.close()
                    raise
                self._database = database

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        assert self._database is not None
        with translated(self._path), self._database:
            self._database.execute("BEGIN")
            yield self._database


def recover(store: str) -> bool:
    """Put the copy in place of a store that is missing or older. Says whether it did."""
    if not os.path.exists(link_of(store)):
        return False
    path, draft = os.readlink(link_of(store)), f"{store}.new"
    with translated(path, "read"), closing(_connect(path)) as copy:
        if (commits := _commits(copy)) is None or commits <= _commits_in(store):
            return False
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with closing(sqlite3.connect(draft)) as database:
            copy.backup(database)
    for ending in _BESIDE:
        with suppress(FileNotFoundError):
            os.unlink(f"{store}{ending}")
    put_in_place(draft, store)
    return True


def files_of(store: str) -> list[str]:
    if not os.path.islink(link_of(store)):
        return []
    return [os.readlink(link_of(store)) + ending for ending in ("", *_BESIDE)]


def _connect(path: str) -> sqlite3.Connection:
    with suppress(OSError):  # SQLite then names the fault
        os.close(private(path, os.O_RDONLY | os.O_CREAT))
    database = sqlite3.connect(path, isolation_level=None)
    try:
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
            database.execute(f"PRAGMA {setting}")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _commits(database: sqlite3.Connection) -> int | None:
    """None if the file has no store yet."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'meta'").fetchall():
        return None
    found = database.execute("SELECT value FROM meta WHERE key = 'commits'").fetchone()
    return found[0] if found else 0


def _commits_in(store: str) -> float:
    """A damaged store is left alone, for `rota start` to name."""
    if not os.path.exists(store):
        return -1
    try:
        with closing(sqlite3.connect(store)) as database:
            return _commits(database) or 0
    except sqlite3.DatabaseError:
        return float("inf")
