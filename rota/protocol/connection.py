"""Sends a client's requests to this host's gateway, and retries them while the gateway restarts."""

from __future__ import annotations

import _socket  # `socket` itself would add a tenth to a command's time
import json
import os
import sys
import time

from rota.model.errors import Unreachable
from rota.protocol import framing
from rota.protocol.cluster_folder import ClusterFolder, this_host, this_user

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_RETRY_FOR = 60.0  # long enough for the supervisor to start Ray again
_REPLY_TIMEOUT = 180.0
_SHORT_TIMEOUT = 15.0
_PAUSE = 0.05
_ENCODING = sys.getfilesystemencoding()
LOCALE_FIELDS = {} if _ENCODING == "utf-8" else {"encoding": _ENCODING}  # for every request


class Connection:
    """One connection to the gateway's socket. Its methods raise OSError if the socket fails."""

    def __init__(self, home: ClusterFolder) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        try:
            self._socket.connect(socket_path(home))
        except OSError:
            self._socket.close()
            raise

    def close(self) -> None:
        self._socket.close()

    __del__ = close

    def fileno(self) -> int:
        return self._socket.fileno()

    def interrupt(self) -> None:
        """Makes a `receive` in another thread fail."""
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
            self.send({"version": framing.VERSION, **LOCALE_FIELDS, **message}, payload)
        except ConnectionError:
            pass  # The gateway may have sent an error before it closed the connection.
        reply, content = self.receive()
        if "error" in reply:
            raise framing.decode_error(reply["error"], reply["message"])
        return reply["result"], content

    def _read(self, size: int) -> bytearray:
        buffer = bytearray(size)
        unfilled = memoryview(buffer)
        while unfilled:
            if not (count := self._socket.recv_into(unfilled)):
                raise ConnectionResetError("the gateway closed the connection")
            unfilled = unfilled[count:]
        return buffer


class GatewayClient:
    """The client of a gateway. Its connection pool is safe to use in threads and after a fork."""

    is_remote = False  # `RemoteGatewayClient` shares no files or accounts with its cluster.
    _identity: dict[str, Any] | None = None

    def __init__(
        self,
        home: ClusterFolder,
        retry_for: float = _RETRY_FOR,
        timeout: float = _REPLY_TIMEOUT,
        restart: Callable[[ClusterFolder], None] | None = None,
    ) -> None:
        """`timeout` is for each reply. `restart` starts a cluster that has stopped when idle."""
        self._home = home
        self._retry_for, self._timeout, self._restart = retry_for, timeout, restart
        self._idle_connections: list[Connection] = []
        self._pid = os.getpid()

    @property
    def home(self) -> ClusterFolder:
        return self._home

    @property
    def location(self) -> str:
        """The cluster's folder, or the address of a remote one."""
        return self.home.path

    @property
    def user(self) -> str:
        """The name by which the cluster knows the caller."""
        return this_user()

    @property
    def ids(self) -> tuple[int, int]:
        """The caller's uid and gid on the cluster."""
        return os.getuid(), os.getgid()

    @property
    def identity(self) -> dict[str, Any]:
        """The answer to `whoami`, which is asked only once."""
        self._identity = self._identity or dict(self.query("whoami"))
        return self._identity

    def query(self, op: str, **fields: object) -> Any:
        """Sends a request that is harmless to repeat, such as a listing, and returns its result."""
        return self.exchange({"op": op, **fields})[0]

    def change(self, op: str, payload: bytes = b"", **fields: object) -> Any:
        """Sends a request with a token, so that a retry does not make its change a second time."""
        return self.exchange({"op": op, "token": os.urandom(12).hex(), **fields}, payload)[0]

    def with_timeouts(self, retry_for: float, timeout: float) -> GatewayClient:
        """Returns a client of the same cluster, which does not start one that has stopped."""
        return GatewayClient(self.home, retry_for, timeout)

    def without_retries(self) -> GatewayClient:
        return self.with_timeouts(0.0, _SHORT_TIMEOUT)

    def exchange(self, message: dict[str, Any], payload: bytes = b"") -> tuple[Any, bytes]:
        """Sends a whole message, and returns the result and the payload of the reply."""
        deadline = None
        while True:
            try:
                connection = self._connection()
                reply = connection.request(message, payload, self._timeout)
            except PermissionError:
                raise Unreachable(f"the cluster in {self.home.path} is another user's") from None
            except TimeoutError:
                raise self._timeout_error(self._timeout) from None
            except OSError:
                self._idle_connections.clear()
                deadline = deadline or time.monotonic() + self._retry_for
                if self._restart is not None and os.path.exists(self.home.idle_marker):
                    self._restart(self.home)
                elif not self._may_come_back():
                    raise _not_running_error(self.home) from None
                elif time.monotonic() >= deadline:
                    raise self._timeout_error(self._retry_for) from None
                time.sleep(_PAUSE)
            else:
                self._idle_connections.append(connection)
                return reply

    def _may_come_back(self) -> bool:
        """A node of a Ray cluster that rota did not start has no supervisor to check for."""
        if self.home.plan["mode"] == "node" and self.home.local_gateways():
            return True
        return self.home.is_running or "ROTA_JOB_ID" in os.environ

    def _connection(self) -> Connection:
        if self._pid != os.getpid():
            self._idle_connections, self._pid = [], os.getpid()
        try:
            return self._idle_connections.pop()
        except IndexError:
            return Connection(self.home)

    def _timeout_error(self, seconds: float) -> Unreachable:
        return Unreachable(
            f"the cluster in {self.home.path} has not answered for {seconds:g}s; "
            f"its logs are in {self.home.logs}"
        )


def _not_running_error(home: ClusterFolder) -> Unreachable:
    cluster = f"the cluster in {home.path}"
    if home.plan["mode"] == "node":
        return Unreachable("rota has left this Ray node, since it was idle or the cluster stopped")
    if os.path.exists(home.idle_marker):
        return Unreachable(f"{cluster} was idle and has stopped; any job starts it")
    return Unreachable(f"{cluster} is not running; start it with `rota start`")


def socket_path(home: ClusterFolder) -> str:
    """Finds the gateway's socket. A job uses that of ROTA_HOST, which need not be the host name."""
    host = os.environ.get("ROTA_HOST")
    if host and os.path.isdir(home.spool(host)):
        return home.gateway_socket(host)
    if os.path.exists(os.path.join(home.runtime_link(this_host()), "gateway.sock")):
        return home.gateway_socket(this_host())
    return next(iter(home.local_gateways()), None) or home.gateway_socket(this_host())
