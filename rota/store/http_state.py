"""Stores the web server's port and certificate, users' tokens, and Ray's Jobs API's submissions.

This is a separate file, since the head's gateway writes it and only the scheduler writes the store.
"""

import json
import os
import sqlite3
from contextlib import closing, suppress
from typing import NamedTuple

from rota.model.units import Moment
from rota.store import row_decoding, schema
from rota.store.errors import StoreError, translate_errors
from rota.store.web_tokens import WebTokens

_MIGRATIONS = {
    2: """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE tokens (user TEXT PRIMARY KEY, token TEXT NOT NULL, digest BLOB NOT NULL UNIQUE);
    -- Until `job` is known, a row has the token that it was sent to the scheduler with, and when.
    CREATE TABLE submissions (
        id TEXT, user TEXT, job INTEGER UNIQUE, body BLOB NOT NULL, token TEXT, sent_at REAL,
        PRIMARY KEY (id, user)
    );
    """,
    3: """
    ALTER TABLE tokens RENAME TO one_token_each;
    CREATE TABLE tokens (
        user TEXT, name TEXT, token TEXT NOT NULL, digest BLOB NOT NULL UNIQUE,
        created_at REAL NOT NULL, expires_at REAL, PRIMARY KEY (user, name)
    );
    INSERT INTO tokens
        SELECT user, 'default', token, digest, strftime('%s', 'now'), NULL FROM one_token_each;
    DROP TABLE one_token_each;
    """,
}
_SUBMISSIONS = "SELECT id, user, job, body FROM submissions"


class Submission(NamedTuple):
    id: str
    user: str
    job: int
    body: bytes  # the request, as JSON


class PendingSubmission(NamedTuple):
    """A submission that may or may not have become a job."""

    id: str
    user: str
    body: bytes
    token: str
    sent_at: Moment


class HttpState:
    def __init__(self, path: str) -> None:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        self._database = sqlite3.connect(path, isolation_level=None)
        schema.migrate(self._database, path, _MIGRATIONS)
        self._path = path
        self.tokens = WebTokens(self._database, self._write)

    @property
    def port(self) -> int:
        row = self._database.execute("SELECT value FROM meta WHERE key = 'port'").fetchone()
        return int(row[0]) if row else 0

    def remember_port(self, port: int) -> None:
        """Ignores errors, since a full disk must not keep the server from starting."""
        if port != self.port:
            with suppress(StoreError):
                self._write("INSERT OR REPLACE INTO meta VALUES ('port', ?)", port)

    @property
    def certificate(self) -> tuple[str, str] | None:
        """The private key and the certificate that rota has made. Tokens name it, so it is kept."""
        row = self._database.execute("SELECT value FROM meta WHERE key = 'certificate'").fetchone()
        return row and tuple(json.loads(row[0]))

    def keep_certificate(self, key: str, certificate: str) -> None:
        self._write("INSERT INTO meta VALUES ('certificate', ?)", json.dumps([key, certificate]))

    def reserve(self, sending: PendingSubmission) -> PendingSubmission | None:
        """Returns the first submission with this id, or None if that already has its job."""
        self._write(
            "INSERT INTO submissions (id, user, body, token, sent_at) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (id, user) DO UPDATE SET sent_at = excluded.sent_at WHERE job IS NULL",
            *sending,
        )
        return next((each for each in self.pending_submissions() if each[:2] == sending[:2]), None)

    def pending_submissions(self) -> list[PendingSubmission]:
        query = "SELECT id, user, body, token, sent_at FROM submissions WHERE job IS NULL"
        return [PendingSubmission(*row) for row in self._database.execute(query)]

    def confirm(self, sending: PendingSubmission, job: int) -> None:
        query = "INSERT OR REPLACE INTO submissions (id, user, body, job) VALUES (?, ?, ?, ?)"
        self._write(query, sending.id, sending.user, sending.body, job)

    def withdraw(self, sending: PendingSubmission) -> None:
        self._write("DELETE FROM submissions WHERE job IS NULL AND token = ?", sending.token)

    def forget(self, id: str, user: str) -> None:
        self._write("DELETE FROM submissions WHERE id = ? AND user = ?", id, user)

    def find(self, id: str, user: str) -> Submission | None:
        """Finds a submission by its id or its job's. If users share an id, `user`'s own wins."""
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
        """Returns whether it changed any row."""
        with translate_errors(self._path):
            return self._database.execute(statement, values).rowcount > 0


def forget_submissions(path: str, jobs: list[int]) -> None:
    """Deletes the submissions of jobs that are being pruned, which the API must no longer list."""
    if not os.path.exists(path):
        return
    with translate_errors(path), closing(sqlite3.connect(path, isolation_level=None)) as database:
        if database.execute("PRAGMA user_version").fetchone()[0]:  # With 0, it has no tables yet.
            query = f"DELETE FROM submissions WHERE job {row_decoding.IN_JSON_LIST}"
            database.execute(query, (json.dumps(jobs),))


def job_for_token(database: sqlite3.Connection, token: str) -> int | None:
    """Queries the scheduler's store, which keeps the answer to each token for a day."""
    answer = row_decoding.read_answer(database, token)
    return None if answer is None else answer.job
