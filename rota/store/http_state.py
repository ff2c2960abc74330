"""What the web server remembers: its port, users' tokens, and the jobs of Ray's Jobs API.

It is a file of its own, since the head's gateway writes it and the scheduler writes the store.
"""

import json
import os
import secrets
import sqlite3
from contextlib import closing, suppress
from hashlib import sha256
from typing import NamedTuple

from rota.model.units import Moment
from rota.store import row_decoding, schema
from rota.store.errors import StoreError, translated

_MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE tokens (user TEXT PRIMARY KEY, token TEXT NOT NULL, digest BLOB NOT NULL UNIQUE);
    CREATE TABLE submissions (
        id TEXT, user TEXT, job INTEGER UNIQUE, body BLOB NOT NULL, PRIMARY KEY (id, user)
    );
    """,
    """
    -- Until `job` is known: the token that it was sent to the scheduler with, and when.
    DELETE FROM submissions WHERE job IS NULL;
    ALTER TABLE submissions ADD COLUMN token TEXT;
    ALTER TABLE submissions ADD COLUMN sent_at REAL;
    """,
)
_SUBMISSIONS = "SELECT id, user, job, body FROM submissions"


class Submission(NamedTuple):
    id: str
    user: str
    job: int
    body: bytes  # the request, as JSON


class Sending(NamedTuple):
    """A submission that may or may not have become a job."""

    id: str
    user: str
    body: bytes
    token: str
    sent_at: Moment


class WebStore:
    def __init__(self, path: str) -> None:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        self._database = sqlite3.connect(path, isolation_level=None)
        schema.migrate(self._database, path, _MIGRATIONS)
        self._path = path

    @property
    def port(self) -> int:
        row = self._database.execute("SELECT value FROM meta WHERE key = 'port'").fetchone()
        return int(row[0]) if row else 0

    def remember_port(self, port: int) -> None:
        """It is only a convenience, so a full disk does not keep the server from starting."""
        if port != self.port:
            with suppress(StoreError):
                self._write("INSERT OR REPLACE INTO meta VALUES ('port', ?)", port)

    def token_of(self, user: str) -> str:
        new = f"rota-{secrets.token_urlsafe(32)}"
        self._write("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?)", user, new, _digest(new))
        return str(
            self._database.execute("SELECT token FROM tokens WHERE user = ?", (user,)).fetchone()[0]
        )

    def revoke(self, user: str) -> bool:
        return self._write("DELETE FROM tokens WHERE user = ?", user)

    def holder_of(self, token: str) -> str | None:
        """By digest, so that the time taken tells nothing of any token."""
        query = "SELECT user FROM tokens WHERE digest = ?"
        row = self._database.execute(query, (_digest(token),)).fetchone()
        return row[0] if row else None

    def viewer_of(self, key: str) -> str | None:
        for user, token in self._database.execute("SELECT user, token FROM tokens"):
            if secrets.compare_digest(view_key(token).encode(), key.encode(errors="replace")):
                return str(user)
        return None

    def reserve(self, sending: Sending) -> Sending | None:
        """Gives the first sending of that id, which may be this one; None if it has its job."""
        self._write(
            "INSERT INTO submissions (id, user, body, token, sent_at) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET sent_at = excluded.sent_at WHERE job IS NULL",
            *sending,
        )
        return next((each for each in self.in_doubt() if each[:2] == sending[:2]), None)

    def in_doubt(self) -> list[Sending]:
        query = "SELECT id, user, body, token, sent_at FROM submissions WHERE job IS NULL"
        return [Sending(*row) for row in self._database.execute(query)]

    def confirm(self, sending: Sending, job: int) -> None:
        query = "INSERT OR REPLACE INTO submissions (id, user, body, job) VALUES (?, ?, ?, ?)"
        self._write(query, sending.id, sending.user, sending.body, job)

    def withdraw(self, sending: Sending) -> None:
        self._write("DELETE FROM submissions WHERE job IS NULL AND token = ?", sending.token)

    def forget(self, id: str, user: str) -> None:
        self._write("DELETE FROM submissions WHERE id = ? AND user = ?", id, user)

    def find(self, id: str, user: str) -> Submission | None:
        """By its own id or its job's. Ids may repeat among users, and then one's own counts."""
        job = int(id) if id.isascii() and id.isdigit() and len(id) < 18 else None
        row = self._database.execute(
            f"{_SUBMISSIONS} WHERE (id = :id OR job = :job) AND job IS NOT NULL "
            "ORDER BY user != :user, id != :id, job DESC",
            {"id": id, "job": job, "user": user},
        ).fetchone()
        return row and Submission(*row)

    def of_user(self, user: str) -> list[Submission]:
        query = f"{_SUBMISSIONS} WHERE user = ? AND job IS NOT NULL ORDER BY job"
        return [Submission(*row) for row in self._database.execute(query, (user,))]

    def _write(self, statement: str, *values: object) -> bool:
        """Says whether it changed anything."""
        with translated(self._path):
            return self._database.execute(statement, values).rowcount > 0


def forget_submissions(path: str, jobs: list[int]) -> None:
    """Ray's Jobs API must not know of a job that the store lacks."""
    if not os.path.exists(path):
        return
    with translated(path), closing(sqlite3.connect(path, isolation_level=None)) as database:
        if database.execute("PRAGMA user_version").fetchone()[0]:  # or it is only being made
            query = f"DELETE FROM submissions WHERE job {row_decoding.AMONG}"
            database.execute(query, (json.dumps(jobs),))


def job_made_by(database: sqlite3.Connection, token: str) -> int | None:
    """A query of the scheduler's store, which keeps each answer for a day."""
    answer = row_decoding.read_answer(database, token)
    return None if answer is None else answer.job


def view_key(token: str) -> str:
    """It opens only the page, so it can stand in a link, and it is revoked with the token."""
    return _digest(f"view {token}").hex()[:40]


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
