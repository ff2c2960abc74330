"""Runs the HTTP server where the settings say, and admits each request for its user."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial

from aiohttp import web

from rota.api.context import Context, Services
from rota.api.housekeeping.idle_shutdown import Activity
from rota.api.http import api_routes, certificate
from rota.api.http.anonymous_limits import AnonymousConnections
from rota.api.http.authentication import Authentication, Login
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
from rota.model.units import Seconds
from rota.protocol import http_api, replies, requests
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.errors import StoreError
from rota.store.http_state import HttpState

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WITHOUT_SHARES = b"# The shares name users and projects, so they need a token: `rota token`.\n"
_HANDSHAKE_TIMEOUT = 10.0
_ALL_ADDRESSES = ("0.0.0.0", "::")
# These do not keep an idle cluster from stopping.
_MONITORING_PATHS = ("/metrics", f"{http_api.PREFIX}/{requests.Status.op}")

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = logging.getLogger(__name__)


class WebServer:
    def __init__(self, services: Services, activity: Activity) -> None:
        deployment = services.deployment
        self._services, self._deployment, self._activity = services, deployment, activity
        self._rate_limits, self._anonymous = services.rate_limits, AnonymousConnections()
        self._exporting = asyncio.Lock()
        self._home = ClusterFolder(deployment.home)
        self.store = HttpState(self._home.web_store)
        self._authentication = Authentication(self.store)
        self._certificate: certificate.ServerCertificate | None = None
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
            self.store.tokens.longest_life = settings.token_lifetime
            tls = settings.https, settings.certificate, settings.private_key
            endpoint = settings.host, settings.port, *tls
            if endpoint == self._endpoint and not self.problems:
                return
            if self._listener is not None:
                self._listener.close()
            if self._runner is not None:
                await self._runner.cleanup()
            self._endpoint, self.url, self.problems = endpoint, None, []
            try:
                self.url = await self._listen(settings)
            except (OSError, StoreError) as error:
                where = f"{settings.host}:{settings.port}" if settings.port else settings.host
                self.problems = [f"the web server cannot start on {where}: {error}"]
                log.error("%s", *self.problems)

    def token(self, user: str, name: str, lifetime: Seconds | None) -> replies.WebToken:
        token = self.store.tokens.get_or_create(user, name, lifetime)
        return replies.WebToken(
            user,
            name=name,
            token=self._certificate.added_to(token.secret) if self._certificate else token.secret,
            expires_at=token.expires_at,
            key=token.read_only_key,
            page_key=token.page_key,
            web_url=self.url,
        )

    async def _listen(self, settings: WebSettings) -> str:
        """Returns the URL. With no port set, the server keeps its last port if that is free."""
        application = web.Application(
            middlewares=[self._admit], client_max_size=size_limits.HTTP_REQUEST.maximum
        )
        application.add_routes([*api_routes.routes(), *self._ray_jobs.routes()])
        application.add_routes([*self._pages.routes(), web.get("/metrics", self._export)])
        runner = self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1.0)
        await runner.setup()
        self._certificate = certificate.load(settings, self.store, self._home)
        context = None if self._certificate is None else self._certificate.context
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
        if api_routes.is_api_path(request.path):
            return await api_routes.with_json_errors(self._authenticate(request, handler))
        is_for_programs = request.path == "/metrics" or request.path.startswith("/api/")
        with_errors = with_text_errors if is_for_programs else with_error_pages
        return await with_errors(self._authenticate(request, handler))

    async def _authenticate(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        if request.path in ASSETS:  # The page that asks for a login needs them too.
            return await handler(request)
        if request.path == "/metrics" and is_from_this_machine(request):
            with suppress(web.HTTPUnauthorized, web.HTTPForbidden):
                return await self._serve(request, handler, self._authentication.identify(request))
            with self._anonymous.exempt(request.protocol):
                async with self._exporting:
                    return await handler(request)
        try:
            if not request.path.startswith("/api/") and (key := request.query.get("key")):
                return self._authentication.log_in(request, key)
            login = self._authentication.identify(request)
        except web.HTTPError:
            await self._anonymous.delay_refusal()
            raise
        return await self._serve(request, handler, login)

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
        self, request: web.Request, handler: _Handler, login: Login
    ) -> web.StreamResponse:
        user = login.token.user
        self._rate_limits.count_http_request(user)
        with self._rate_limits.count_connection(user), self._anonymous.exempt(request.protocol):
            request[USER_KEY] = HttpUser(await self._context_of(login), login)
            with nullcontext() if request.path in _MONITORING_PATHS else self._activity:
                return await handler(request)

    async def _context_of(self, login: Login) -> Context:
        try:
            caller = await asyncio.to_thread(caller_named, login.token.user, self._deployment)
            visibility = Visibility(caller, self._services.actors)
            await visibility.require_served(self._deployment)
        except Refused as refusal:
            raise web.HTTPForbidden(text=str(refusal)) from None
        return Context(self._services, caller, visibility, token=login.token)
