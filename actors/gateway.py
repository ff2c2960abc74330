"""The gateway actor. Each node has one, which serves requests from the commands on that node."""

import asyncio
import gc
import json
import os
import resource
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from rota.actors import registry
from rota.actors.calls import RayActors, returns_errors
from rota.api.actor_interfaces import GatewayFacts, GatewayInterface
from rota.api.context import Services
from rota.api.housekeeping import log_cleanup
from rota.api.housekeeping.idle_shutdown import Activity, IdleShutdown
from rota.api.queries.store_reader import StoreReader
from rota.api.socket_server import SocketServer
from rota.api.staging.worker_pool import StagingWorkers
from rota.capacity.ray_nodes import own_address, this_node
from rota.engine.background_tasks import in_background
from rota.model.cluster.usage import ProcessTree
from rota.model.errors import Refused
from rota.node import processes
from rota.node.keeper import query_server
from rota.node.spool import Spool
from rota.node.staging.protocol import AllowedPaths, StreamAccess
from rota.node.tasks.output_reader import OutputReader
from rota.node.user_identity import UnknownUser, identity_of
from rota.protocol import replies
from rota.protocol.cluster_folder import this_host
from rota.protocol.deployment import Deployment
from rota.protocol.read_log_chunk import Excerpt
from rota.store.queries import cluster_state

if TYPE_CHECKING:
    from rota.api.http.server import WebServer

Result = TypeVar("Result")


@returns_errors
class Gateway(GatewayInterface):
    def __init__(self, deployment: Deployment, host: str) -> None:
        home = deployment.home_of(host)
        self._spool = Spool(home, host)
        self._spool.prepare()
        if this_host() != deployment.head and not home.is_member:
            home.save_plan({"mode": "node"})
        if deployment.is_shared:
            self._spool.allow_other_users()
        if deployment.runs_as_submitters:
            home.make_shared()
        registry.start_log(home, f"gateway-{host}")

        actors = RayActors(deployment, host, self)
        store = StoreReader(home.store, host, deployment.head, actors)
        self._services = Services(deployment, host, actors, store, StagingWorkers(self._spool))
        self._output_reader = OutputReader()
        self._activity = Activity()
        self._idle_shutdown = IdleShutdown(home, store, self._activity)
        self._web: WebServer | None = None  # Only the head's gateway has one.
        self._is_ready = asyncio.Event()
        in_background(self._serve())
        in_background(log_cleanup.watch(self._spool, store))

    def __repr__(self) -> str:
        return f"rota gateway {self._spool.host}"

    async def facts(self) -> GatewayFacts:
        await self._is_ready.wait()
        facts = GatewayFacts()
        with suppress(FileNotFoundError), open(self._spool.home.ray_info_file) as file:
            if (recorded := json.load(file))["node"] == this_node():
                facts = msgspec.convert(recorded, GatewayFacts)
        facts.pid = os.getpid()
        if self._web is not None:
            facts.web_url, facts.problems = self._web.url, self._web.problems
        return facts

    async def reconfigure(self) -> list[str]:
        web = await self._web_server()
        self._idle_shutdown.reconfigured.set()
        await web.configure((await self._services.store.read(cluster_state.settings)).web)
        return web.problems

    async def token(self, user: str, name: str, lifetime: float | None) -> replies.WebToken:
        return (await self._web_server()).token(user, name, lifetime)

    async def tokens(self, user: str) -> list[replies.TokenRow]:
        tokens = (await self._web_server()).store.tokens.of_user(user)
        valid = (token for token in tokens if not token.has_expired)
        return [replies.TokenRow(each.name, each.created_at, each.expires_at) for each in valid]

    async def revoke_tokens(self, user: str, name: str | None, request: str | None) -> bool:
        return (await self._web_server()).store.tokens.revoke_once(user, name, request)

    async def read_store(
        self, query: Callable[..., Result], arguments: Any, keywords: Any
    ) -> Result:
        return await self._services.store.read(query, *arguments, **keywords)

    async def read_output(self, user: str, path: str, position: int, since: float) -> Excerpt | str:
        try:
            identity = await asyncio.to_thread(identity_of, user, self._spool.host)
        except UnknownUser as error:
            return str(error)
        return await self._output_reader.read(identity, path, position, since)

    async def ask_keeper(self, question: query_server.Query) -> list[ProcessTree]:
        if isinstance(question, query_server.Charge) and _is_of_our_ray(question.pid):
            raise Refused(f"process {question.pid} belongs to rota")
        return await query_server.ask(self._spool, question)

    async def call_channel(self, user: str, channel: str, payload: bytes) -> bytes:
        return await self._services.relay.call(user, channel, payload)

    async def stage_files(self, user: str, paths: AllowedPaths, message: bytes) -> bytes:
        return await self._services.staging_workers.ask(user, paths, message)

    async def open_staging_stream(
        self, user: str, paths: AllowedPaths, is_for_outputs: bool
    ) -> StreamAccess | None:
        workers = self._services.staging_workers
        return await workers.open_stream(user, paths, own_address(), is_for_outputs)

    async def leave(self) -> None:
        """Removes the socket, so that commands on this node do not wait for it to come back."""
        with suppress(OSError):
            os.unlink(self._spool.home.gateway_socket(self._spool.host))

    async def _web_server(self) -> "WebServer":
        await self._is_ready.wait()
        assert self._web is not None
        return self._web

    async def _serve(self) -> None:
        services = self._services
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
        if services.host == services.deployment.head:
            from rota.api.http.server import WebServer  # The other gateways do without aiohttp.

            self._web = WebServer(services, self._activity)
            await self._web.metrics.start()
            await self._web.configure((await services.store.read(cluster_state.settings)).web)
            in_background(self._web.submitter.watch())
            in_background(self._idle_shutdown.watch())
            if services.deployment.has_ray_agents:
                in_background(self._web.ray_dashboard.run())
        gc.freeze()  # Otherwise each large reply would pay for a walk through all of Ray's objects.
        gc.set_threshold(50_000)  # A long listing makes many objects, and no reference cycles.
        self._is_ready.set()
        await SocketServer(services, self._spool.home, self._activity, self._idle_shutdown).run()


def _is_of_our_ray(pid: int | None) -> bool:
    process = None if pid is None else processes.find(pid)
    return process is not None and process.session == os.getsid(0)
