"""Stores users' tokens for the web server, and finds the token that a caller has sent."""

import math
import secrets
import time
from collections import deque
from collections.abc import Callable
from hashlib import sha256
from sqlite3 import Connection
from typing import NamedTuple

from rota.model import size_limits
from rota.model.errors import Refused
from rota.model.units import Moment, Seconds

DEFAULT_NAME = "default"

_TOKENS = "SELECT user, name, token, created_at, expires_at FROM tokens"


class StoredToken(NamedTuple):
    user: str
    name: str
    secret: str
    created_at: Moment
    expires_at: Moment | None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def page_key(self) -> str:
        """Logs a browser in to the web page. It opens nothing else, and ends with the token."""
        return digest(f"act {self.secret}").hex()[:40]

    @property
    def read_only_key(self) -> str:
        """Is like `page_key`, but the page then changes nothing."""
        return digest(f"view {self.secret}").hex()[:40]


class WebTokens:
    def __init__(self, database: Connection, write: Callable[..., bool]) -> None:
        self._database, self._write = database, write
        self.longest_life: Seconds | None = None  # The site's limit applies to older tokens too.
        self._by_key: dict[bytes, bytes] = {}  # the digests of tokens, by those of their keys
        self._revocations: deque[tuple[str, str]] = deque(maxlen=1000)  # the latest requests
        for token in self._select("true"):
            self._add_keys(token)

    def get_or_create(self, user: str, name: str, lifetime: Seconds | None = None) -> StoredToken:
        """Replaces a token that has expired. The same arguments give the same token again."""
        for token in self.of_user(user):
            if token.has_expired:
                self.revoke(user, token.name)
        if found := self._select("user = ? AND name = ?", user, name):
            if lifetime is not None and not self._was_made_for(found[0], lifetime):
                raise Refused(
                    f'{user} has a token "{name}" already, which expires at another time; '
                    "revoke it first, or choose another name"
                )
            return found[0]

        size_limits.TOKENS.check(len(self.of_user(user)) + 1, f"the number of {user}'s tokens")
        secret, now = f"rota-{secrets.token_urlsafe(32)}", time.time()
        row = user, name, secret, digest(secret), now, lifetime and now + lifetime
        self._write("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", *row)
        (token,) = self._select("user = ? AND name = ?", user, name)
        self._add_keys(token)
        return token

    def of_user(self, user: str) -> list[StoredToken]:
        return self._select("user = ? ORDER BY created_at", user)

    def revoke(self, user: str, name: str | None = None) -> bool:
        """Without a name, it revokes all of the user's tokens. Returns whether there were any."""
        revoked = [token for token in self.of_user(user) if name in (None, token.name)]
        self._write("DELETE FROM tokens WHERE user = ? AND name = ifnull(?, name)", user, name)
        for token in revoked:
            del self._by_key[digest(token.page_key)], self._by_key[digest(token.read_only_key)]
        return bool(revoked)

    def revoke_once(self, user: str, name: str | None, request: str | None) -> bool:
        """A request that comes again gets the same answer, and spares any token made since."""
        if (user, request) in self._revocations:
            return True
        was_revoked = self.revoke(user, name)
        if was_revoked and request is not None:
            self._revocations.append((user, request))
        return was_revoked

    def find(self, secret: str) -> StoredToken | None:
        """Looks the token up by its digest, so that the time taken reveals nothing of any token."""
        return next(iter(self._select("digest = ?", digest(secret))), None)

    def find_by_key(self, key: str) -> StoredToken | None:
        return next(iter(self._select("digest = ?", self._by_key.get(digest(key)))), None)

    def _add_keys(self, token: StoredToken) -> None:
        for key in (token.page_key, token.read_only_key):
            self._by_key[digest(key)] = digest(token.secret)

    def _was_made_for(self, token: StoredToken, lifetime: Seconds) -> bool:
        wanted = min(lifetime, self.longest_life or math.inf)
        return abs((token.expires_at or math.inf) - token.created_at - wanted) < 0.01

    def _select(self, condition: str, *values: object) -> list[StoredToken]:
        rows = self._database.execute(f"{_TOKENS} WHERE {condition}", values)
        return [self._limited(StoredToken(*row)) for row in rows]

    def _limited(self, token: StoredToken) -> StoredToken:
        if self.longest_life is None:
            return token
        latest = token.created_at + self.longest_life
        return token._replace(expires_at=min(token.expires_at or latest, latest))


def digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()
