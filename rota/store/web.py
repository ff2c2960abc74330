"""What the web server remembers: its port, users' tokens, and the jobs of Ray's Jobs API.

It is a file of its own, since the head's gateway writes it and the scheduler writes the store.
"""

import os
import secrets
import sqlite3
from hashlib import sha256
from typing import NamedTuple

from rota.store import schema

_MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
    CREATE TABLE tokens (user TEXT PRIMARY KEY, token TEXT NOT NULL, digest BLOB NOT NULL UNIQUE);
    CREATE TABLE submissions (
        id TEXT, user TEXT, job INTEGER UNIQUE, body BLOB NOT NULL, PRIMARY KEY (id, user)
    );
    """,
)


class Submission(NamedTuple):
    id: str
    user: str
    job: int
    body: bytes  # the request, as it came


class WebStore:
    def __init__(self, path: str) -> None:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        self._database = sqlite3.connect(path, isolation_level=None)
        schema.migrate(self._database, path, _MIGRATIONS)
        self._database.execute("DELETE FROM submissions WHERE job IS NULL")  # nobody was answered

    @property
    def port(self) -> int:
        row = self._database.execute("SELECT value FROM meta WHERE key = 'port'").fetchone()
        return int(row[0]) if row else 0

    def remember_port(self, port: int) -> None:
        if port != self.port:
            self._database.execute("INSERT OR REPLACE INTO meta VALUES ('port', ?)", (port,))

    def token_of(self, user: str) -> str:
        new = f"rota-{secrets.token_urlsafe(32)}"
        self._database.execute(
            "INSERT OR IGNORE INTO tokens VALUES (?, ?, ?)", (user, new, _digest(new))
        )
        return str(
            self._database.execute("SELECT token FROM tokens WHERE user = ?", (user,)).fetchone()[0]
        )

    def revoke(self, user: str) -> bool:
        return self._database.execute("DELETE FROM tokens WHERE user = ?", (user,)).rowcount > 0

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

    def reserve(self, id: str, user: str, body: bytes) -> bool:
        query = "INSERT OR IGNORE INTO submissions VALUES (?, ?, NULL, ?)"
        return self._database.execute(query, (id, user, body)).rowcount > 0

    def confirm(self, id: str, user: str, job: int) -> None:
        query = "UPDATE OR REPLACE submissions SET job = ? WHERE id = ? AND user = ?"
        self._database.execute(query, (job, id, user))

    def forget(self, id: str, user: str) -> None:
        self._database.execute("DELETE FROM submissions WHERE id = ? AND user = ?", (id, user))

    def find(self, id: str, user: str) -> Submission | None:
        """By its own id or its job's. Ids may repeat among users, and then one's own counts."""
        job = int(id) if id.isascii() and id.isdigit() and len(id) < 18 else None
        row = self._database.execute(
            "SELECT * FROM submissions WHERE (id = :id OR job = :job) AND job IS NOT NULL "
            "ORDER BY user != :user, id != :id, job DESC",
            {"id": id, "job": job, "user": user},
        ).fetchone()
        return row and Submission(*row)

    def of_user(self, user: str) -> list[Submission]:
        query = "SELECT * FROM submissions WHERE user = ? AND job IS NOT NULL ORDER BY job"
        return [Submission(*row) for row in self._database.execute(query, (user,))]


def view_key(token: str) -> str:
    """It opens only the page, so it can stand in a link, and it is revoked with the token."""
    return _digest(f"view {token}").hex()[:40]


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
