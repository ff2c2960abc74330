"""The gateway actor: its node's door to the cluster, on a Unix socket."""

import asyncio
import gc
import json
import logging
import os
import resource
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from rota.actors import registry
from rota.actors.calls import Peers
from rota.api import log_cleanup
from rota.api.channel_relay import Relay
from rota.api.connection import Line, framed
from rota.api.dispatch import Desk
from rota.api.identity import identify, task_of
from rota.api.idle_shutdown import Activity, Idleness
from rota.api.queries.store_reader import Library
from rota.api.rate_limits import Rations
from rota.api.staging.forwarding import Carriage
from rota.api.staging.worker_pool import Porters
from rota.api.visibility import Discretion
from rota.capacity.nodes import this_node
from rota.engine.background_tasks import in_background
from rota.model.cluster.usage import Family
from rota.model.errors import Refused, RotaError
from rota.model.users import Caller
from rota.node import processes
from rota.node.keeper import query_server
from rota.node.spool import Spool
from rota.node.staging.protocol import Terms
from rota.node.tasks.output_reader import Reader
from rota.node.user_identity import UnknownUser, identity_of
from rota.protocol import framing
from rota.protocol.cluster_folder import this_host
from rota.protocol.deployment import Charter
from rota.protocol.output_excerpt import Excerpt
from rota.protocol.requests import (
    CallRequest,
    CarryRequest,
    DeliverRequest,
    ListenRequest,
    OutputRequest,
    read_request,
)
from rota.store.http_state import view_key
from rota.store.queries import totals

if TYPE_CHECKING:
    from rota.api.http.server import WebServer

_RELAY_PATIENCE = 120.0

log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, charter: Charter, host: str) -> None:
        self._charter, home = charter, charter.home_of(host)
        self._spool = Spool(home, host)
        self._spool.prepare()
        if this_host() != charter.head and not home.is_member:
            home.record({"mode": "node"})
        if charter.is_shared:
            self._spool.open_to_others()
        if charter.runs_as_submitters:
            home.publish()
        registry.start_log(self._spool.home, f"gateway-{host}")
        self._peers = Peers()
        self._rations = Rations()
        self._library = Library(self._spool.home.store, host, charter.head, self._peers)
        self._porters = Porters(self._spool)
        self._desk = Desk(charter, host, self._peers, self._library, self._porters, self._rations)
        self._carriage = Carriage(charter, host, self._peers, self._library, self._porters)
        self._relay = Relay()
        self._reader = Reader()
        self._activity = Activity()
        self._idleness = Idleness(home, self._library, self._activity)
        self._web: WebServer | None = None
        self._is_ready = asyncio.Event()
        in_background(self._serve())
        in_background(log_cleanup.watch(self._spool, self._library))

    def __repr__(self) -> str:
        return f"rota gateway {self._spool.host}"

    async def facts(self) -> dict[str, Any]:
        """Its pid, and what the supervisor of its node has to tell, if there is one."""
        await self._is_ready.wait()
        own: dict[str, Any] = {"pid": os.getpid()}
        if self._web is not None:
            own |= {"web_url": self._web.url, "problems": self._web.problems}
        with suppress(FileNotFoundError), open(self._spool.home.ray_facts) as file:
            if (facts := json.load(file))["node"] == this_node():
                return {**facts, **own}
        return own

    async def reconfigure(self) -> list[str]:
        """This and `token` are for the head's gateway. Gives what stands against the settings."""
        await self._is_ready.wait()
        assert self._web is not None
        self._idleness.reconfigured.set()
        await self._web.arrange((await self._library.read(totals.settings)).web)
        return self._web.problems

    async def token(self, user: str, revoke: bool) -> dict[str, object]:
        await self._is_ready.wait()
        assert self._web is not None
        if revoke:
            return {"user": user, "revoked": self._web.store.revoke(user)}
        token = self._web.store.token_of(user)
        return {"user": user, "token": token, "key": view_key(token), "web_url": self._web.url}

    async def leave(self) -> None:
        """So that commands here do not wait for it to come back."""
        with suppress(OSError):
            os.unlink(self._spool.home.gateway_socket(self._spool.host))

    async def excerpt(self, user: str, path: str, position: int, since: float) -> Excerpt | str:
        try:
            identity = await asyncio.to_thread(identity_of, user, self._spool.host)
        except UnknownUser as error:
            return str(error)
        return await self._reader.read(identity, path, position, since)

    async def read(self, query: Callable[..., object], arguments: Any, keywords: Any) -> object:
        """Read the store for another gateway."""
        try:
            return await self._library.read(query, *arguments, **keywords)
        except RotaError as error:
            return error

    async def ask_keeper(self, question: query_server.Question) -> list[Family] | RotaError:
        try:
            if isinstance(question, query_server.Charge) and _is_of_our_ray(question.pid):
                raise Refused(f"process {question.pid} belongs to rota")
            return await query_server.ask(self._spool, question)
        except RotaError as error:
            return error

    async def relay(self, user: str, channel: str, payload: bytes) -> bytes | RotaError:
        """Call a listener here for another gateway."""
        try:
            return await self._relay.call(user, channel, payload)
        except RotaError as error:
            return error

    async def porter(self, user: str, terms: Terms, parcel: bytes) -> bytes | RotaError:
        try:
            return await self._porters.ask(user, terms, parcel)
        except RotaError as error:
            return error

    async def _serve(self) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
        if self._spool.host == self._charter.head:
            from rota.api.http.server import WebServer  # the other gateways do without aiohttp

            self._web = WebServer(
                self._charter, self._desk, self._library, self._peers, self._activity, self._rations
            )
            await self._web.metrics.start()
            await self._web.arrange((await self._library.read(totals.settings)).web)
            in_background(self._web.sendings.watch())
            in_background(self._idleness.watch())
            in_background(self._web.show_on_ray_dashboard())
        gc.freeze()  # or each large answer would pay for a walk through all of Ray's objects
        self._is_ready.set()

        path = self._spool.home.gateway_socket(self._spool.host)
        server = await asyncio.start_unix_server(self._attend, path, backlog=1024, limit=1 << 18)
        if self._charter.is_shared:
            os.chmod(path, 0o666)
        await server.serve_forever()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            try:
                connection = writer.get_extra_info("socket")
                caller = identify(connection, self._charter)
                line = Line(reader, writer, caller.user, self._rations)
                with self._rations.connection(caller.user, task_of(connection)), closing(line):
                    await self._converse(line, caller)
            except RotaError as error:  # the connection itself is at fault
                writer.write(framed(framing.failure(error)))

    async def _converse(self, line: Line, caller: Caller) -> None:
        while True:
            message, payload = await line.receive()
            is_use = message.get("op") != "status"
            if is_use and self._idleness.is_stopping:
                return  # the client tries again, and then starts the cluster
            with self._activity if is_use else nullcontext():
                await self._answer(message, payload, caller, line)
            del message, payload  # an idle connection holds nothing
            await line.flush()

    async def _answer(
        self, message: dict[str, Any], payload: bytes, caller: Caller, line: Line
    ) -> None:
        send = line.send
        try:
            if (version := message.pop("version", None)) != framing.VERSION:
                raise Refused(
                    f"this client speaks version {version!r:.20} of the protocol and the cluster "
                    f"{framing.VERSION}; use the rota that the cluster runs, or restart the cluster"
                )
            request = await line.read(read_request, message)
            charter, discretion = self._charter, Discretion(caller, self._peers)
            await discretion.require_served(charter)
            # Both ends of a channel must be one user, and a job is whoever it runs as.
            user = caller.user if charter.runs_as_submitters else charter.starter
            if isinstance(request, ListenRequest):
                send({"result": self._spool.host})
                with suppress(RotaError):
                    await self._relay.listen(user, request.channel, send, line.receive)
                raise ConnectionAbortedError  # after a bad frame; a listener expects only calls
            if isinstance(request, CallRequest):
                send({"result": None}, await self._call(request, payload, user))
            elif isinstance(request, CarryRequest):
                send({"result": None}, await self._carriage.carry(request, payload, caller))
            elif isinstance(request, DeliverRequest):
                send({"result": await self._carriage.deliver(request, discretion)})
            elif isinstance(request, OutputRequest):
                result, content = await self._desk.output(request, discretion)
                send({"result": result}, content)
            else:
                send({"result": await self._desk.answer(request, payload, caller, discretion)})
        except RotaError as error:
            send(framing.failure(error))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise
        except Exception as error:
            log.exception("a %s request failed", message.get("op"))
            logs = self._spool.home.logs
            send(framing.failure(RotaError(f"the gateway failed with {error!r}; see {logs}")))

    async def _call(self, request: CallRequest, payload: bytes, user: str) -> bytes:
        if request.host == self._spool.host:
            return await self._relay.call(user, request.channel, payload)
        gateway = registry.gateway_name(request.host)
        reply: bytes = await self._peers.call(
            gateway, "relay", user, request.channel, payload, patience=_RELAY_PATIENCE
        )
        return reply


def _is_of_our_ray(pid: int | None) -> bool:
    process = None if pid is None else processes.find(pid)
    return process is not None and process.session == os.getsid(0)
