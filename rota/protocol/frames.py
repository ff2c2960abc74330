"""The messages on the gateway's socket.

A frame is two 32-bit lengths, a JSON object, and a payload of raw bytes. A request is
`{"version", "op", ...}`, and its reply `{"result"}` or `{"error", "message"}`. Text that is not
UTF-8 travels as the lone surrogates of `os.fsdecode`.
"""

import json
import struct

from rota.model.errors import Invalid, NotFound, Refused, RotaError, Unreachable
from rota.model.units import format_size

VERSION = 1
HEADER = struct.Struct("!II")
LARGEST_MESSAGE = 16 << 20
LARGEST_PAYLOAD = 1 << 30


class NoListener(RotaError):
    """Nobody is listening on a channel."""


_ERRORS = {kind.__name__: kind for kind in (Invalid, NotFound, Refused, Unreachable, NoListener)}


def check_sizes(message: int, payload: int) -> None:
    for size, limit in ((message, LARGEST_MESSAGE), (payload, LARGEST_PAYLOAD)):
        if size > limit:
            raise Invalid(
                f"a request of {format_size(size)} is over the limit of {format_size(limit)}"
            )


def frame(message: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(len(message), len(payload)) + message + payload


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def failure(error: RotaError) -> dict[str, str]:
    return {"error": type(error).__name__, "message": str(error)}


def error_of(kind: str, message: str) -> RotaError:
    return _ERRORS.get(kind, RotaError)(message)
