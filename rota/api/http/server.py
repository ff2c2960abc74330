"""Runs the HTTP server where the settings say, and identifies each caller by a token."""

import asyncio
import logging
import os
import ssl
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial

from aiohttp import web

from rota.api.context import Context, Services
from rota.api.housekeeping.idle_shutdown import Activity
from rota.api.http.anonymous_limits import AnonymousConnections
from rota.api.http.local_clients import is_from_this_machine, uid_of_client
from rota.api.http.pages import ASSETS, WebPages
from rota.api.http.ray_dashboard_events import RayDashboard
from rota.api.http.ray_jobs.idempotency import IdempotentSubmitter
from rota.api.http.ray_jobs.routes import RayJobs
from rota.api.http.responses import with_error_pages, with_text_errors
from rota.api.http.user_requests import USER_KEY, HttpUser
from rota.api.identity import caller_named
from rota.api.queries.metrics import Metrics
from rota.api.visibility import Visibility
from rota.capacity.fetch_ray_metrics import ray_metrics
from rota.model import size_limits
from rota.model.errors import Refused
from rota.model.settings.site import WebSettings
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.http_state import HttpState

_HINT = "`rota token` prints yours, and `rota web` a link that logs in"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WITHOUT_SHARES = b"# The shares name users and projects, so they need a token: `rota token`.\n"
_HANDSHAKE_TIMEOUT = 10.0
_LOGIN_LASTS = 30 * 86400
_ALL_ADDRESSES = ("0.0.0.0", "::")

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, services: Services, activity: Activity) -> None:
        deployment = services.deployment
        self._services, self._deployment, self._activity = services, deployment, activity
        self._rate_limits, self._anonymous = services.rate_limits, AnonymousConnections()
        self._exporting = asyncio.Lock()
        self.store = HttpState(ClusterFolder(deployment.home).web_store)
        self.submitter = IdempotentSubmitter(self.store, services.store)
        self._ray_jobs = RayJobs(services, self.store, self.submitter)
        self._pages = WebPages(deployment.head)
        self.metrics = Metrics(services.store, services.dashboard)
        self.ray_dashboard = RayDashboard(services.dashboard, deployment.head, lambda: self.url)
        self._runner: web.AppRunner | None = None
        self._listener: asyncio.Server | None = None
        self._endpoint: tuple[object, ...] | None = None
        self._configuring = asyncio.Lock()
        self.url: str | None = None
        self.problems: list[str] = []

    async def configure(self, settings: WebSettings) -> None:
        async with self._configuring:
            self._ray_jobs.settings = settings
            endpoint = settings.host, settings.port, settings.certificate, settings.private_key
            if endpoint == self._endpoint and not self.problems:
                return
            if self._listener is not None:
                self._listener.close()
            if self._runner is not None:
                await self._runner.cleanup()
            self._endpoint, self.url, self.problems = endpoint, None, []
            try:
                self.url = await self._listen(settings)
            except OSError as error:
                where = f"{settings.host}:{settings.port}" if settings.port else settings.host
                self.problems = [f"the web server cannot start on {where}: {error}"]
                log.error("%s", *self.problems)

    async def _listen(self, settings: WebSettings) -> str:
        """Returns the URL. With no port set, the server keeps its last port if that is free."""
        application = web.Application(
            middlewares=[self._admit], client_max_size=size_limits.HTTP_REQUEST.maximum
        )
        application.add_routes(
            [*self._ray_jobs.routes(), *self._pages.routes(), web.get("/metrics", self._export)]
        )
        runner = self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1.0)
        await runner.setup()
        context = None
        if settings.certificate is not None:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.certificate, settings.private_key, password="")
        connect = runner.server
        assert connect is not None
        listen = partial(
            asyncio.get_running_loop().create_server,
            lambda: self._anonymous.add(connect()),
            settings.host,
            ssl=context,
            ssl_handshake_timeout=_HANDSHAKE_TIMEOUT if context else None,
        )
        try:
            self._listener = await listen(settings.port or self.store.port)
        except OSError:
            if settings.port:
                raise
            self._listener = await listen(0)

        port = self._listener.sockets[0].getsockname()[1]
        self.store.remember_port(port)
        host = self._deployment.head if settings.host in _ALL_ADDRESSES else settings.host
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return f"{'https' if context else 'http'}://{address}"

    @web.middleware
    async def _admit(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        is_for_programs = request.path == "/metrics" or request.path.startswith("/api/")
        with_errors = with_text_errors if is_for_programs else with_error_pages
        return await with_errors(self._authenticate(request, handler))

    async def _authenticate(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        if request.path in ASSETS:  # The page that asks for a login needs them too.
            return await handler(request)
        if request.path == "/metrics" and is_from_this_machine(request):
            with suppress(web.HTTPUnauthorized, web.HTTPForbidden):
                return await self._serve(request, handler, *self._identify(request))
            async with self._exporting:
                return await handler(request)
        if not request.path.startswith("/api/") and (key := request.query.get("key")):
            return self._log_in(request, key)
        return await self._serve(request, handler, *self._identify(request))

    async def _export(self, request: web.Request) -> web.Response:
        """Serves rota's metrics, and those of the head's Ray node. It needs no token of Ray's.

        Only the cluster's users may see names. A personal cluster knows its one user's uid.
        """
        is_user = USER_KEY in request or (
            not self._deployment.is_shared
            and await asyncio.to_thread(uid_of_client, request) == os.getuid()
        )
        own, of_ray = await asyncio.gather(self.metrics.text(with_shares=is_user), ray_metrics())
        body = own + (b"" if is_user else _WITHOUT_SHARES) + of_ray
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    async def _serve(
        self, request: web.Request, handler: _Handler, user: str, token: str
    ) -> web.StreamResponse:
        with self._rate_limits.count_connection(user), self._anonymous.exempt(request.protocol):
            request[USER_KEY] = HttpUser(await self._context_of(user), token)
            with self._activity if request.path != "/metrics" else nullcontext():
                return await handler(request)

    async def _context_of(self, user: str) -> Context:
        try:
            caller = await asyncio.to_thread(caller_named, user, self._deployment)
            visibility = Visibility(caller, self._services.actors)
            await visibility.require_served(self._deployment)
        except Refused as refusal:
            raise web.HTTPForbidden(text=str(refusal)) from None
        return Context(self._services, caller, visibility)

    def _identify(self, request: web.Request) -> tuple[str, str]:
        """Returns the user and token. Ray's client expects 401 for no token and 403 if refused."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        key = None if request.path.startswith("/api/") else request.cookies.get(self._cookie)
        if scheme.lower() == "bearer" and token:
            user = self.store.user_of_token(token)
        elif key:
            user, token = self.store.user_of_view_key(key), key
        else:
            raise web.HTTPUnauthorized(
                text=f"this needs a token; {_HINT}", headers={"WWW-Authenticate": "Bearer"}
            )
        if user is None:
            raise web.HTTPForbidden(text=f"the token is unknown or revoked; {_HINT}")
        return user, token

    def _log_in(self, request: web.Request, key: str) -> web.Response:
        """Moves the key from the URL into a cookie."""
        if self.store.user_of_view_key(key) is None:
            raise web.HTTPForbidden(text=f"the link is wrong or revoked; {_HINT}")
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
        return f"rota-{self.store.port}"
