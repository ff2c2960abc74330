"""Protects the page's forms from cross-site request forgery (CSRF).

The login cookie proves nothing about who made a form, since a browser sends it along with forms
from every other port of the same host. This check and the page key each stop such a form.
"""

from urllib.parse import urlsplit

from aiohttp import web


def require_same_origin(request: web.Request) -> None:
    """Refuses a request that, as the browser reports, was made by a page of another origin.

    A browser sends `Sec-Fetch-Site` only over HTTPS or to loopback, and otherwise only `Origin`.
    That is compared with `Host` and not with the server's own address, which differs behind an
    ssh tunnel. A request with neither header still needs the page key.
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
