"""Sends a client's requests to a cluster over HTTPS, and retries them while it is out of reach."""

import copy
import json
import os
import re
import socket
import ssl
import time
from functools import cached_property
from http.client import HTTPException
from typing import Any, Self

from rota import __version__
from rota.model.errors import Invalid, Refused, RotaError, Unreachable
from rota.protocol import framing, http_api, saved_login
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import LOCALE_FIELDS, GatewayClient
from rota.protocol.http_api import TokenParts
from rota.protocol.http_connection import Address, HttpConnection, Reply, WrongCertificate

_RETRY_FOR = 600.0  # long enough for a laptop to find another network
_RETRY_FIRST_FOR = 30.0  # A cluster that has never answered may only be restarting its gateway.
_REPLY_TIMEOUT = 180.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_TRY_AGAIN = (408, 429)
_FROM_A_PROXY = (502, 503, 504)


class _TryAgain(Exception):
    """The request has failed in a way that may pass. Every request is safe to repeat."""


class RemoteGatewayClient(GatewayClient):
    is_remote = True

    def __init__(self, address: str, token: str | None = None) -> None:
        """Without a token, it takes ROTA_TOKEN or that of the login, when it first needs one."""
        self._address, self._given_token = Address.parse(address), token
        self._retry_for, self._timeout = _RETRY_FOR, _REPLY_TIMEOUT
        self._connections: list[HttpConnection] = []  # the idle ones
        self._pid = os.getpid()
        self._has_answered = False

    @property
    def location(self) -> str:
        return str(self._address)

    @property
    def home(self) -> ClusterFolder:
        raise Refused(
            f"this works only on a machine of the cluster, and you are using {self._address}; to "
            "use this machine's cluster, run `rota logout` and unset ROTA_ADDRESS"
        )

    @property
    def user(self) -> str:
        return str(self.identity["user"])

    @property
    def ids(self) -> tuple[int, int]:
        return self.identity["uid"], self.identity["gid"]

    def with_timeouts(self, retry_for: float, timeout: float) -> Self:
        other = copy.copy(self)
        other._retry_for, other._timeout, other._connections = retry_for, timeout, []
        return other

    def exchange(self, message: dict[str, Any], payload: bytes = b"") -> tuple[Any, bytes]:
        fields = {**LOCALE_FIELDS, **message}
        op, body = fields.pop("op"), framing.encode(fields)
        framing.check_sizes(len(body), len(payload))
        patience = self._retry_for if self._has_answered else min(self._retry_for, _RETRY_FIRST_FOR)
        deadline, pause = None, _FIRST_PAUSE
        while True:
            try:
                return self._read(self._post(op, body, payload))
            except _TryAgain as failure:
                deadline = deadline or time.monotonic() + patience
                if time.monotonic() >= deadline:
                    waited = f" for {patience:g}s" if patience else ""
                    problem = f"the cluster at {self._address} has not answered{waited}"
                    raise Unreachable(f"{problem}: {failure}") from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _post(self, op: str, body: bytes, payload: bytes) -> Reply:
        connection = self._idle_connection()
        was_idle = connection is not None
        try:
            connection = connection or HttpConnection(self._address, self._token)
            reply = connection.post(op, body, payload, self._timeout)
        except WrongCertificate as error:
            if not self._has_answered:
                raise
            raise _TryAgain(error) from None  # A network's login page may be in the way.
        except (OSError, HTTPException) as error:
            if was_idle and not isinstance(error, TimeoutError):  # The server may have closed it.
                self._connections.clear()
                return self._post(op, body, payload)
            problem = getattr(error, "strerror", None) or str(error) or repr(error)
            if not self._has_answered and _is_wrong_address(error):
                raise Unreachable(f"cannot connect to {self._address}: {problem}") from None
            raise _TryAgain(problem) from None
        self._connections.append(connection)
        return reply

    def _idle_connection(self) -> HttpConnection | None:
        if self._pid != os.getpid():
            self._connections, self._pid = [], os.getpid()
        try:
            return self._connections.pop()
        except IndexError:
            return None

    def _read(self, reply: Reply) -> tuple[Any, bytes]:
        protocol, version = reply.headers[http_api.PROTOCOL], reply.headers[http_api.VERSION]
        if protocol is None:
            if reply.status in _TRY_AGAIN + _FROM_A_PROXY:
                raise _TryAgain(f"the status is {reply.status}")
            raise Refused(
                f"{self._address} does not serve rota's API, and answers with the status "
                f"{reply.status}; if it is a cluster, it has an older rota, so upgrade the cluster"
            )
        if protocol != str(framing.VERSION):
            is_older = _numbers(protocol) < [framing.VERSION]
            raise Refused(f"{_versions(version)}, which cannot work together; {_advice(is_older)}")

        self._has_answered = True
        end = len(reply.body) - int(reply.headers.get(http_api.PAYLOAD_SIZE, 0))
        answer = json.loads(reply.body[:end])
        if "error" not in answer:
            return answer["result"], reply.body[end:]
        if reply.status in _TRY_AGAIN:
            raise _TryAgain(answer["message"])
        error = framing.decode_error(answer["error"], answer["message"])
        if isinstance(error, Invalid) and _numbers(version) < _numbers(__version__):
            error.args = (f"{error}\n{_versions(version)}; if it lacks this, {_advice(True)}",)
        raise error

    @cached_property
    def _token(self) -> TokenParts:
        token = self._given_token or os.environ.get("ROTA_TOKEN")
        # A login's token goes only to the cluster that it is for.
        if not token and (login := saved_login.read()) and login[0] == self.location:
            token = login[1]
        if not token:
            raise RotaError(
                f"there is no token for {self._address}; run `rota token` on the cluster, and give "
                f"it to `rota login {self._address}` or put it in ROTA_TOKEN"
            )
        if not re.fullmatch(r"rota-[\w-]+(\.[0-9a-f]{64}(\.site)?)?", token.strip(), re.ASCII):
            raise Refused("the token is not whole, or not rota's; `rota token` prints yours")
        return TokenParts.parse(token.strip())


def require_same_release(of_cluster: str, purpose: str) -> None:
    """Releases that differ only in their third number pickle the same things."""
    theirs, ours = _numbers(of_cluster)[:2], _numbers(__version__)[:2]
    if theirs != ours:
        problem = f"{_versions(of_cluster)}, but {purpose} needs the same release"
        raise Refused(f"{problem}; {_advice(theirs < ours)}")


def _is_wrong_address(error: Exception) -> bool:
    """Whether waiting would not help, as with an unknown host or a port that has no TLS."""
    is_cut_off = isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
    return isinstance(error, socket.gaierror | ssl.SSLError) and not is_cut_off


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)]


def _versions(of_cluster: str) -> str:
    return f"the cluster has rota {of_cluster:.40}, and this client has {__version__}"


def _advice(is_cluster_older: bool) -> str:
    return "upgrade the cluster" if is_cluster_older else "upgrade rota on this machine"
