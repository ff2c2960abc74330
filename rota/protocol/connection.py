"""Requests to this host's gateway, tried again while it restarts."""

from __future__ import annotations

import json
import os
import sys
import time
from _socket import AF_UNIX, socket  # `socket` itself would add a tenth to a command's time

from rota.model.errors import Unreachable
from rota.protocol import framing
from rota.protocol.cluster_folder import Home, this_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PATIENCE = 60.0  # long enough for the supervisor to start Ray again
_REPLY_TIMEOUT = 180.0
_SHORT_TIMEOUT = 15.0
_PAUSE = 0.05
_HEADING: dict[str, object] = {"version": framing.VERSION}
if sys.getfilesystemencoding() != "utf-8":
    _HEADING["encoding"] = sys.getfilesystemencoding()


class Connection:
    """One socket. Its methods raise OSError when it fails."""

    def __init__(self, home: Home) -> None:
        self._socket = socket(AF_UNIX)
        try:
            self._socket.connect(socket_path(home))
        except OSError:
            self._socket.close()
            raise

    def close(self) -> None:
        self._socket.close()

    __del__ = close

    def interrupt(self) -> None:
        """Make a `receive` in another thread fail."""
        self._socket.shutdown(2)

    def send(self, message: dict[str, Any], payload: bytes = b"") -> None:
        body = framing.encode(message)
        framing.check_sizes(len(body), len(payload))
        self._socket.sendall(framing.frame(body, payload))

    def receive(self) -> tuple[dict[str, Any], bytes]:
        message_size, payload_size = framing.HEADER.unpack(self._read(framing.HEADER.size))
        return json.loads(self._read(message_size)), bytes(self._read(payload_size))

    def request(
        self, message: dict[str, Any], payload: bytes = b"", timeout: float | None = None
    ) -> tuple[Any, bytes]:
        self._socket.settimeout(timeout)
        try:  # noqa: SIM105  (`contextlib` is slow to import)
            self.send({**_HEADING, **message}, payload)
        except ConnectionError:
            pass  # the gateway may have said why before it hung up
        reply, content = self.receive()
        if "error" in reply:
            raise framing.error_of(reply["error"], reply["message"])
        return reply["result"], content

    def _read(self, size: int) -> bytearray:
        buffer = bytearray(size)
        unfilled = memoryview(buffer)
        while unfilled:
            if not (count := self._socket.recv_into(unfilled)):
                raise ConnectionResetError("the gateway closed the connection")
            unfilled = unfilled[count:]
        return buffer


class Gateway:
    """A pool of connections, safe to share among threads and across a fork."""

    def __init__(
        self,
        home: Home,
        patience: float = _PATIENCE,
        timeout: float = _REPLY_TIMEOUT,
        wake: Callable[[Home], None] | None = None,
    ) -> None:
        """`wake` starts a cluster that has stopped for idleness."""
        self._wake = wake
        self.home = home
        self._patience = patience
        self._timeout = timeout
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    def ask(self, op: str, **fields: object) -> Any:
        return self.exchange({"op": op, **fields})[0]

    def impatient(self) -> Gateway:
        """One that tries once, and does not wait long."""
        return Gateway(self.home, patience=0.0, timeout=_SHORT_TIMEOUT)

    def tell(self, op: str, payload: bytes = b"", **fields: object) -> Any:
        """Send a request that changes something. Its token makes a second try harmless."""
        return self.exchange({"op": op, "token": os.urandom(12).hex(), **fields}, payload)[0]

    def exchange(self, message: dict[str, Any], payload: bytes = b"") -> tuple[Any, bytes]:
        deadline = None
        while True:
            try:
                connection = self._connection()
                reply = connection.request(message, payload, self._timeout)
            except PermissionError:
                raise Unreachable(f"the cluster in {self.home.path} is another user's") from None
            except TimeoutError:
                raise self._silent(self._timeout) from None
            except OSError:
                self._idle.clear()
                deadline = deadline or time.monotonic() + self._patience
                if self._wake is not None and os.path.exists(self.home.dozing):
                    self._wake(self.home)
                elif not self._may_come_back():
                    raise not_running(self.home) from None
                elif time.monotonic() >= deadline:
                    raise self._silent(self._patience) from None
                time.sleep(_PAUSE)
            else:
                self._idle.append(connection)
                return reply

    def _may_come_back(self) -> bool:
        """A node of another's Ray has no supervisor to ask."""
        home = self.home
        if home.plan["mode"] == "node" and home.local_gateways():
            return True
        return home.is_running or "ROTA_JOB_ID" in os.environ

    def _connection(self) -> Connection:
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return Connection(self.home)

    def _silent(self, seconds: float) -> Unreachable:
        return Unreachable(
            f"the cluster in {self.home.path} has not answered for {seconds:g}s; "
            f"its logs are in {self.home.logs}"
        )


def not_running(home: Home) -> Unreachable:
    if home.plan["mode"] == "node":
        return Unreachable("rota has left this Ray node, since it was idle or the cluster stopped")
    if os.path.exists(home.dozing):
        return Unreachable(
            f"the cluster in {home.path} was idle and has stopped; any job starts it"
        )
    return Unreachable(f"the cluster in {home.path} is not running; start it with `rota start`")


def socket_path(home: Home) -> str:
    """A job uses the gateway of its own host, whose name need not be the machine's."""
    host = os.environ.get("ROTA_HOST")
    if host and os.path.isdir(home.spool(host)):
        return home.gateway_socket(host)
    if os.path.exists(os.path.join(home.runtime_link(this_host()), "gateway.sock")):
        return home.gateway_socket(this_host())
    return next(iter(home.local_gateways()), None) or home.gateway_socket(this_host())
