"""Keeps a second copy of a store whose folder the system may clear, such as one in /var/tmp.

The copy may be on a file server. Only the scheduler opens it, under an exclusive lock, and so
SQLite needs no shared memory for it. Each commit reaches the copy before the store itself.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rota.protocol.cluster_folder import open_private, replace_durably
from rota.store.errors import translate_errors

_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")


def link_of(store: str) -> str:
    """Returns the path of the link to the mirror. A store has a mirror if this link exists."""
    return f"{store}.mirror"


class Mirror:
    def __init__(self, store: str) -> None:
        self._path = os.readlink(link_of(store))
        self._database: sqlite3.Connection | None = None

    def close(self) -> None:
        """Makes the next transaction begin with a fresh copy."""
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    def catch_up(self, store: sqlite3.Connection) -> None:
        """Copies the whole store unless the mirror is open. Call this outside a transaction."""
        with translate_errors(self._path):
            if self._database is None:
                database = _connect(self._path)
                try:
                    store.backup(database)  # This is one transaction.
                except sqlite3.Error:
                    database.close()
                    raise
                self._database = database

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        assert self._database is not None
        with translate_errors(self._path), self._database:
            self._database.execute("BEGIN")
            yield self._database


def recover(store: str) -> bool:
    """Replaces a missing or older store by its mirror, and returns whether it did."""
    if not os.path.exists(link_of(store)):
        return False
    path, temporary = os.readlink(link_of(store)), f"{store}.new"
    with translate_errors(path, "read"), closing(_connect(path)) as copy:
        if (commits := _commit_count(copy)) is None or commits <= _commit_count_of_file(store):
            return False
        os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with closing(sqlite3.connect(temporary)) as database:
            copy.backup(database)
    for suffix in _SQLITE_SUFFIXES:
        with suppress(FileNotFoundError):
            os.unlink(f"{store}{suffix}")
    replace_durably(temporary, store)
    return True


def files_of(store: str) -> list[str]:
    if not os.path.islink(link_of(store)):
        return []
    return [os.readlink(link_of(store)) + suffix for suffix in ("", *_SQLITE_SUFFIXES)]


def _connect(path: str) -> sqlite3.Connection:
    with suppress(OSError):  # SQLite then reports the error.
        os.close(open_private(path, os.O_RDONLY | os.O_CREAT))
    database = sqlite3.connect(path, isolation_level=None)
    try:
        for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = FULL"):
            database.execute(f"PRAGMA {setting}")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _commit_count(database: sqlite3.Connection) -> int | None:
    """Returns None if the file holds no store yet."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'meta'").fetchall():
        return None
    found = database.execute("SELECT value FROM meta WHERE key = 'commits'").fetchone()
    return found[0] if found else 0


def _commit_count_of_file(store: str) -> float:
    """A damaged store counts as the newest, so that it is left for `rota start` to report."""
    if not os.path.exists(store):
        return -1
    try:
        with closing(sqlite3.connect(store)) as database:
            return _commit_count(database) or 0
    except sqlite3.DatabaseError:
        return float("inf")
