"""Makes one HTTP connection to a cluster, and checks its certificate before a token is sent."""

import http.client
import re
import socket
import ssl
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from rota.model.errors import Invalid, Refused
from rota.protocol import http_api
from rota.protocol.http_api import TokenParts

_CONNECT_TIMEOUT = 10.0
_CHUNK = 1 << 20  # A time-out is for each chunk, so a slow link can carry a large request.
# These make a connection that a router has forgotten fail within a minute. No system has them all.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6}


class WrongCertificate(Refused):
    """The server cannot show that it is the cluster, so it has not been sent the token."""


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str  # under which a proxy serves the cluster

    @classmethod
    def parse(cls, url: str) -> "Address":
        example = "expected one like https://head.example.org:8266, as `rota status` shows it"
        try:
            parts = urlsplit(url.strip())
            port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError as error:
            raise Invalid(f"the cluster's address is wrong ({error}); {example}") from None
        if parts.username or parts.query or parts.fragment:  # These may be secrets.
            raise Invalid(f"the cluster's address must have no user, ? or # in it; {example}")
        is_plain = re.fullmatch(r"[!-~]+", f"{parts.hostname or ' '}{parts.path}")
        if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
            raise Invalid(f'"{url:.200}" is not the address of a cluster; {example}')
        if parts.scheme == "http" and not http_api.is_loopback(parts.hostname):
            raise Invalid(
                f"{url} would carry your token unencrypted; use https://, or an ssh tunnel to "
                "http://127.0.0.1"
            )
        return cls(parts.scheme, parts.hostname, port, parts.path.rstrip("/"))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class HttpConnection:
    """Its methods raise `OSError` or `HTTPException` if the connection fails."""

    def __init__(self, address: Address, token: TokenParts) -> None:
        self._address, self._token = address, token
        self._socket = _open(address, token)
        self._http = http.client.HTTPConnection(address.host, address.port)
        self._http.sock = self._socket
        self._http.auto_open = False  # Otherwise it would connect again, and without TLS.

    def close(self) -> None:
        self._http.close()

    def __del__(self) -> None:
        with suppress(AttributeError):  # It has not connected.
            self.close()

    def post(self, op: str, message: bytes, payload: bytes, timeout: float) -> Reply:
        self._socket.settimeout(timeout)
        headers = {
            "Authorization": f"Bearer {self._token.secret}",
            "Content-Type": "application/octet-stream" if payload else "application/json",
            "Content-Length": str(len(message) + len(payload)),
            http_api.PAYLOAD_SIZE: str(len(payload)),
        }
        parts = memoryview(message), memoryview(payload)
        chunks = (part[at : at + _CHUNK] for part in parts for at in range(0, len(part), _CHUNK))
        self._http.request("POST", f"{self._address.path}{http_api.PREFIX}/{op}", chunks, headers)
        with self._http.getresponse() as response:
            return Reply(response.status, response.headers, response.read())


def _open(address: Address, token: TokenParts) -> socket.socket:
    if address.scheme == "http":
        if token.fingerprint:
            raise Invalid(f"the token is for HTTPS, and {address} is not; write https://")
        return _connect(address)

    if token.fingerprint:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = context.wrap_socket(_connect(address), server_hostname=address.host)
        if http_api.fingerprint_of(connection.getpeercert(True) or b"") == token.fingerprint:
            return connection
        connection.close()
    problem = "is not the one whose fingerprint came with the token"
    if not token.fingerprint or token.is_site_certificate:
        try:
            context = ssl.create_default_context()
            return context.wrap_socket(_connect(address), server_hostname=address.host)
        except ssl.SSLCertVerificationError as error:
            first = problem if token.fingerprint else "has no fingerprint in the token"
            problem = f"{first}, and no authority vouches for it ({error.verify_message})"
    raise WrongCertificate(
        f"the certificate of {address} {problem}, so the token was not sent; check the address, "
        "and run `rota token` on the cluster again"
    )


def _connect(address: Address) -> socket.socket:
    connection = socket.create_connection((address.host, address.port), _CONNECT_TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
