"""Defines how requests travel over HTTP, and what a token carries. Both ends import this module.

A request is a POST to `/api/v1/OP`, whose body is its fields as a JSON object. The reply has the
same JSON as on the gateway's socket. In both directions, a payload of raw bytes follows the JSON in
the body, and a header gives its size.
"""

from hashlib import sha256
from ipaddress import ip_address
from typing import NamedTuple

from rota.protocol import framing

PREFIX = f"/api/v{framing.VERSION}"
PAYLOAD_SIZE = "Rota-Payload-Size"
PROTOCOL = "Rota-Protocol"  # Every reply has this header and the next.
VERSION = "Rota-Version"

_SITE_MARK = "site"


class TokenParts(NamedTuple):
    """The parts of a token, which has dots between them. The server reads only the secret."""

    secret: str
    fingerprint: str = ""  # of the server's certificate
    is_site_certificate: bool = False  # The site may renew it, so an authority can vouch for it.

    @classmethod
    def parse(cls, token: str) -> "TokenParts":
        secret, _, rest = token.partition(".")
        fingerprint, _, mark = rest.partition(".")
        return cls(secret, fingerprint, mark == _SITE_MARK)

    def __str__(self) -> str:
        mark = _SITE_MARK if self.is_site_certificate else ""
        return ".".join(filter(None, [self.secret, self.fingerprint, mark]))


def fingerprint_of(certificate: bytes) -> str:
    """Takes a certificate in DER format. `openssl x509 -fingerprint -sha256` gives the same."""
    return sha256(certificate).hexdigest()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
