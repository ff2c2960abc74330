"""Sends and receives staging messages on a TLS connection, each as a length and MessagePack.

These messages have no checksum of their own, because TLS detects any change to them.
"""

import ssl
from typing import Any

from msgspec import msgpack

from rota.model import size_limits
from rota.node.staging.protocol import Message

_LENGTH = 4


class Frames:
    """Its methods raise OSError if the connection fails or ends."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        self._connection = connection
        self._encoder = msgpack.Encoder()
        # These are reused, since fresh memory costs a fault for each page.
        self._outgoing, self._incoming = bytearray(), bytearray()

    def send(self, message: Message) -> None:
        self._encoder.encode_into(message, self._outgoing, _LENGTH)
        self._outgoing[:_LENGTH] = (len(self._outgoing) - _LENGTH).to_bytes(_LENGTH, "big")
        self._connection.sendall(self._outgoing)

    def receive(self, kind: Any) -> Any:
        length = int.from_bytes(self._read(_LENGTH), "big")
        if length > size_limits.PAYLOAD.maximum:
            raise ConnectionAbortedError("a staging message is too large")
        return msgpack.decode(self._read(length), type=kind)

    def _read(self, length: int) -> memoryview:
        """The next call overwrites the result."""
        if len(self._incoming) < length:
            self._incoming = bytearray(length)
        content, filled = memoryview(self._incoming)[:length], 0
        while filled < length:
            if not (count := self._connection.recv_into(content[filled:])):
                raise ConnectionResetError("the stream has ended")
            filled += count
        return content
