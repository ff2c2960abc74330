"""Carries calls between the actors on the head over Unix sockets, at a tenth of Ray's cost.

A socket is only a shortcut. While an actor does not listen, as during its start, calls to it go
through Ray. Calls are pickled, so the sockets are in a folder that only the cluster's owner can
enter, and that user can run anything through Ray anyway.
"""

import asyncio
import logging
import os
import pickle
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, cast

from rota.actors.registry import Handle, NoAnswer
from rota.node.shepherd.protocol import take_frames
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment

HOST = "host"  # The other sockets are named after their actors.

log = logging.getLogger(__name__)


def _socket_path(deployment: Deployment, role: str) -> Path:
    return Spool(ClusterFolder(deployment.home), deployment.head).runtime / "actors" / role


async def listen(actor: object, deployment: Deployment, role: str) -> None:
    """Serves an actor's methods on its socket. The actor must be on the head."""
    try:
        path = _socket_path(deployment, role)
        path.parent.mkdir(0o700, exist_ok=True)
        server = await asyncio.get_running_loop().create_unix_server(lambda: _Callee(actor), path)
    except OSError as error:
        log.warning("calls will come through Ray, since there is no socket for them: %s", error)
        return
    await server.serve_forever()


class _Method(NamedTuple):
    remote: Callable[..., Awaitable[Any]]


class LocalHandle:
    """Stands in for Ray's handle of an actor on the head, when the caller is on the head too."""

    def __init__(self, handle: Handle, deployment: Deployment, role: str) -> None:
        self._handle, self._deployment, self._role = handle, deployment, role
        self._caller: _Caller | None = None

    def __getattr__(self, method: str) -> _Method:
        return _Method(partial(self._call, method))

    def __del__(self) -> None:
        if self._caller is not None:
            self._caller.close()

    async def _call(self, method: str, *arguments: object) -> Any:
        if self._caller is None or self._caller.is_closed:
            self._caller = None
            with suppress(OSError):
                self._caller = _Caller(_socket_path(self._deployment, self._role))
        if self._caller is None:
            return await getattr(self._handle, method).remote(*arguments)
        return await self._caller.call(method, arguments)


class _Messages(asyncio.Protocol):
    """Sends and receives pickled messages, each after its length."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        for frame in take_frames(self._received):
            self.message_received(*pickle.loads(frame))

    def message_received(self, *message: Any) -> None:
        raise NotImplementedError

    def send(self, *message: object) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(len(body).to_bytes(4, "big") + body)


class _Caller(_Messages):
    def __init__(self, path: Path) -> None:
        super().__init__()
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            connection.connect(os.fspath(path))  # A Unix socket connects at once, or not at all.
        except OSError:
            connection.close()
            raise
        self._loop = asyncio.get_running_loop()
        opening = self._loop.create_unix_connection(lambda: self, sock=connection)
        self._opening = self._loop.create_task(opening)
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self.is_closed = False

    async def call(self, method: str, arguments: tuple[object, ...]) -> Any:
        number = next(self._numbers)
        result = self._waiting[number] = self._loop.create_future()
        try:
            await asyncio.shield(self._opening)
            self.send(number, method, arguments)
            return await result
        finally:
            del self._waiting[number]

    def message_received(self, *message: Any) -> None:
        number, value, failure = message
        if (result := self._waiting.get(number)) is not None and not result.done():
            if failure is None:
                result.set_result(value)
            else:
                result.set_exception(NoAnswer(failure))

    def connection_lost(self, error: Exception | None) -> None:
        self.is_closed = True
        for number in self._waiting:
            self.message_received(number, None, "its process has ended")

    def close(self) -> None:
        if self._transport is not None and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._transport.close)


class _Callee(_Messages):
    def __init__(self, actor: object) -> None:
        super().__init__()
        self._actor = actor

    def message_received(self, *message: Any) -> None:
        task = asyncio.create_task(self._answer(*message))
        _calls_in_progress.add(task)
        task.add_done_callback(_calls_in_progress.discard)

    async def _answer(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
        """As with a call through Ray, the work goes on if the caller leaves."""
        try:
            self.send(number, await getattr(self._actor, method)(*arguments), None)
        except Exception as error:
            log.exception("a call of %s failed", method)
            self.send(number, None, repr(error))


_calls_in_progress: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.
