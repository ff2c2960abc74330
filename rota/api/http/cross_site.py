"""Protects the page's forms from cross-site request forgery (CSRF).

The login cookie proves nothing about who made a form, since a browser sends it along with forms
from every other port of the same host. So a form must pass two checks, each enough by itself.
"""

import hmac
import json
import secrets
from urllib.parse import urlsplit

from aiohttp import web


def require_same_origin(request: web.Request) -> None:
    """Refuses a request that, as the browser reports, was made by a page of another origin.

    A browser sends `Sec-Fetch-Site` only over HTTPS or to loopback, and otherwise only `Origin`.
    That is compared with `Host` and not with the server's own address, which differs behind an
    ssh tunnel. A request with neither header has only the form token to pass.
    """
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        is_same = site == "same-origin"
    else:
        is_same = origin is None or _host_of(origin) == request.host.lower()
    if not is_same:
        raise web.HTTPForbidden(text="another site has sent this form, so nothing was done")


def _host_of(origin: str) -> str | None:
    try:
        return urlsplit(origin).netloc.lower() or None
    except ValueError:
        return None


def form_token(secret: str, action: str, target: str) -> str:
    """Returns a new token, which is valid only for this login, action and job or host."""
    nonce = secrets.token_hex(16)
    return f"{nonce}.{sign(secret, 'form', nonce, action, target)}"


def require_form_token(token: str, secret: str, action: str, target: str) -> None:
    nonce, _, signature = token.partition(".")
    expected = sign(secret, "form", nonce, action, target)
    if not hmac.compare_digest(signature.encode(errors="replace"), expected.encode()):
        raise web.HTTPForbidden(
            text="this form does not come from a page of your present login, so nothing was done; "
            "load the page again"
        )


def sign(secret: str, *words: str) -> str:
    """Returns an HMAC of the words, from which the secret of the login cannot be worked out."""
    return hmac.new(secret.encode(), json.dumps(words).encode(), "sha256").hexdigest()
