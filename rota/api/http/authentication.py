"""Identifies the user of an HTTP request, by a token or by the cookie of a browser's login."""

from typing import NamedTuple

from aiohttp import web

from rota.model.units import format_moment
from rota.protocol.http_api import TokenParts
from rota.store.http_state import HttpState
from rota.store.web_tokens import StoredToken

_HINT = "on the cluster, `rota token` prints yours, and `rota web` a link that logs in"
_LOGIN_LASTS = 30 * 86400


class Login(NamedTuple):
    token: StoredToken
    secret: str  # what the caller has sent, which is the token's secret or one of its keys

    @property
    def may_act(self) -> bool:
        return self.secret != self.token.read_only_key


class Authentication:
    def __init__(self, store: HttpState) -> None:
        self._store = store

    def identify(self, request: web.Request) -> Login:
        """Ray's client expects the status 401 if there is no token, and 403 if it is refused."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token:
            secret = TokenParts.parse(token).secret
            return Login(_require_valid(self._store.tokens.find(secret), "token"), secret)
        if not request.path.startswith("/api/") and (key := request.cookies.get(self._cookie)):
            return Login(_require_valid(self._store.tokens.find_by_key(key), "token"), key)
        raise web.HTTPUnauthorized(
            text=f"this needs a token; {_HINT}", headers={"WWW-Authenticate": "Bearer"}
        )

    def log_in(self, request: web.Request, key: str) -> web.Response:
        """Moves the key from the URL into a cookie."""
        _require_valid(self._store.tokens.find_by_key(key), "link")
        response = web.Response(status=303, headers={"Location": "/"})
        response.set_cookie(
            self._cookie,
            key,
            max_age=_LOGIN_LASTS,
            httponly=True,
            samesite="Lax",
            secure=request.secure,
        )
        return response

    @property
    def _cookie(self) -> str:
        """A browser shares cookies among the ports of a host, and each may be another cluster."""
        return f"rota-{self._store.port}"


def _require_valid(token: StoredToken | None, noun: str) -> StoredToken:
    if token is None:
        raise web.HTTPForbidden(text=f"the {noun} is unknown or revoked; {_HINT}")
    if token.expires_at is not None and token.has_expired:
        when = format_moment(token.expires_at)
        raise web.HTTPForbidden(text=f"the {noun} expired at {when}; {_HINT}")
    return token
