"""Serves requests on the gateway's Unix socket."""

import asyncio
import logging
import os
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from rota.api import dispatch
from rota.api.connection import ClientConnection, encode_frame
from rota.api.context import Context, Services
from rota.api.housekeeping.idle_shutdown import Activity, IdleShutdown
from rota.api.identity import identify, shepherd_of
from rota.api.visibility import Visibility
from rota.model.errors import Refused, RotaError
from rota.model.users import Caller
from rota.protocol import framing, requests
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.replies import WithPayload

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SocketServer:
    services: Services
    home: ClusterFolder
    activity: Activity
    idle_shutdown: IdleShutdown

    async def run(self) -> None:
        path = self.home.gateway_socket(self.services.host)
        server = await asyncio.start_unix_server(self._accept, path, backlog=1024, limit=1 << 18)
        if self.services.deployment.is_shared:
            os.chmod(path, 0o666)
        await server.serve_forever()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        limits, socket = self.services.rate_limits, writer.get_extra_info("socket")
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            try:
                caller = identify(socket, self.services.deployment)
                connection = ClientConnection(reader, writer, caller.user, limits)
                with limits.count_connection(caller.user, shepherd_of(socket)), closing(connection):
                    await self._serve_connection(connection, caller)
            except RotaError as error:  # The connection is at fault, and not one request.
                writer.write(encode_frame(framing.encode_error(error)))

    async def _serve_connection(self, connection: ClientConnection, caller: Caller) -> None:
        while True:
            message, payload = await connection.receive()
            is_use = message.get("op") != requests.Status.op
            if is_use and self.idle_shutdown.is_stopping:
                return  # The client tries again, and that starts the cluster.
            with self.activity if is_use else nullcontext():
                await self._serve_request(message, payload, caller, connection)
            del message, payload  # An idle connection must hold no memory.
            await connection.flush()

    async def _serve_request(
        self, message: dict[str, Any], payload: bytes, caller: Caller, connection: ClientConnection
    ) -> None:
        try:
            if (version := message.pop("version", None)) != framing.VERSION:
                raise Refused(
                    f"this client speaks version {version!r:.20} of the protocol and the cluster "
                    f"{framing.VERSION}; use the rota that the cluster runs, or restart the cluster"
                )
            request = await connection.read(requests.read_request, message)
            visibility = Visibility(caller, self.services.actors)
            context = Context(self.services, caller, visibility, payload, connection)
            reply = await dispatch.serve(request, context)
            if isinstance(reply, WithPayload):
                connection.send({"result": reply.result}, reply.payload)
            else:
                connection.send({"result": reply})
        except RotaError as error:
            connection.send(framing.encode_error(error))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise
        except Exception as error:
            log.exception("a %s request failed", message.get("op"))
            failure = RotaError(f"the gateway failed with {error!r}; see {self.home.logs}")
            connection.send(framing.encode_error(failure))
