"""Encodes the messages that travel on the gateway's socket.

A frame is two 32-bit lengths, a JSON object, and a payload of raw bytes. A request is
`{"version", "op", ...}`, and its reply `{"result"}` or `{"error", "message"}`. Text that is not
UTF-8 travels as the lone surrogates of `os.fsdecode`. A client whose locale has another encoding
names it in the `encoding` field of each request.
"""

import json
import struct

from rota.model import size_limits
from rota.model.errors import Busy, Invalid, NotFound, Refused, RotaError, Unreachable

VERSION = 1
HEADER = struct.Struct("!II")
MOST_JOBS = 100  # in one request, since the scheduler does nothing else while it queues them


class NoListener(RotaError):
    """Nobody is listening on a channel."""


class SilentListener(Unreachable):
    """A channel's listener is still connected, but has not answered yet. It may be suspended."""


_ERRORS = {
    kind.__name__: kind
    for kind in (Invalid, NotFound, Busy, Refused, Unreachable, NoListener, SilentListener)
}


def check_sizes(message: int, payload: int) -> None:
    size_limits.REQUEST.check(message, "the request")
    size_limits.PAYLOAD.check(payload, "the request's data")


def frame(message: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(payload)) + message + payload


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def encode_error(error: RotaError) -> dict[str, str]:
    """Encodes an error under the name of its nearest base class that clients know."""
    known = (kind for kind in type(error).__mro__ if kind in _ERRORS.values())
    return {"error": next(known, type(error)).__name__, "message": str(error)}


def decode_error(kind: str, message: str) -> RotaError:
    return _ERRORS.get(kind, RotaError)(message)
