"""Identifies the user of an HTTP request, by a token or by the cookie of a browser's login.

A browser sends a cookie to every port of a host, where other people's servers may listen. So the
cookie holds only the token's read-only key. To act, a browser must also send the page key, which
`login.js` keeps where only the page's own origin can read it.
"""

import hmac
from typing import NamedTuple
from urllib.parse import urlencode

from aiohttp import web

from rota.model.units import format_moment
from rota.protocol.http_api import TokenParts
from rota.store.http_state import HttpState
from rota.store.web_tokens import StoredToken, digest

_HINT = "on the cluster, `rota token` prints yours, and `rota web` a link that logs in"
_LOGIN_LASTS = 30 * 86400


class Login(NamedTuple):
    token: StoredToken
    secret: str  # what the caller has sent, which is the token's secret or its read-only key

    @property
    def id(self) -> str:
        """Tells the page's script which login a page belongs to. It opens nothing."""
        return digest(f"login {self.token.read_only_key}").hex()[:16]

    def is_page_key(self, key: str) -> bool:
        return hmac.compare_digest(digest(key), digest(self.token.page_key))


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
            found = self._store.tokens.find_by_key(key)
            is_read_only = found is not None and key == found.read_only_key
            return Login(_require_valid(found if is_read_only else None, "token"), key)
        raise web.HTTPUnauthorized(
            text=f"this needs a token; {_HINT}", headers={"WWW-Authenticate": "Bearer"}
        )

    def log_in(self, request: web.Request, key: str) -> web.Response:
        """Sets the cookie, and hands a link's page key to the script in the address's fragment."""
        token = _require_valid(self._store.tokens.find_by_key(key), "link")
        login = Login(token, token.read_only_key)
        fragment = {"login": login.id}
        if login.is_page_key(key):
            fragment["page_key"] = key
        headers = {"Location": f"/#{urlencode(fragment)}", "Cache-Control": "no-store"}
        response = web.Response(status=303, headers=headers)
        response.set_cookie(
            self._cookie,
            token.read_only_key,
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
