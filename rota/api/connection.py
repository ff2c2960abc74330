"""Reads and writes the frames of one socket connection. A client can slow only its own user."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import msgspec

from rota.api.user_limits import RateLimits
from rota.model.errors import Invalid
from rota.model.units import Seconds
from rota.protocol import framing

FRAME_TIMEOUT: Seconds = 120.0  # for a large frame to arrive, once it has begun
_SMALL = 256 << 10

Given = TypeVar("Given")
Read = TypeVar("Read")

_large_reader = ThreadPoolExecutor(1, "large requests")


class ClientConnection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        user: str,
        rate_limits: RateLimits,
    ) -> None:
        self._reader, self._writer = reader, writer
        writer.transport.set_write_buffer_limits(0)
        self._user, self._rate_limits = user, rate_limits
        self._reserved = ExitStack()  # the latest frame's part of the user's limit on bytes
        self._message_size = 0

    def close(self) -> None:
        self._reserved.close()

    async def receive(self) -> tuple[dict[str, Any], bytes]:
        self._reserved.close()
        await asyncio.sleep(0)  # Otherwise a flood of buffered frames would block the event loop.

        sizes = framing.HEADER.unpack(await self._reader.readexactly(framing.HEADER.size))
        framing.check_sizes(*sizes)
        self._message_size = sizes[0]
        if sum(sizes) <= _SMALL:
            body, payload = [await self._reader.readexactly(size) for size in sizes]
        else:
            self._reserved.enter_context(self._rate_limits.reserve_bytes(self._user, sum(sizes)))
            try:
                async with asyncio.timeout(FRAME_TIMEOUT):
                    body, payload = [await self._reader.readexactly(size) for size in sizes]
            except TimeoutError:
                raise ConnectionAbortedError from None  # A client that wakes up sends it again.
        return await self.read(decode_message, body), payload

    async def read(self, reader: Callable[[Given], Read], given: Given) -> Read:
        """Parses the latest message."""
        limit = self._rate_limits.concurrency_limit(self._user)
        return await parse(reader, given, self._message_size, limit)

    def send(self, message: object, payload: bytes = b"") -> None:
        self._writer.write(encode_frame(message, payload))

    async def flush(self) -> None:
        """Waits for the client to take its answer, so that one that never reads gets no more."""
        await self._writer.drain()


async def parse(
    reader: Callable[[Given], Read], given: Given, size: int, limit: asyncio.Semaphore
) -> Read:
    """Parses a message, in a thread if it is large, so that others are not held up."""
    if size <= _SMALL:
        return reader(given)
    async with limit:
        return await asyncio.get_running_loop().run_in_executor(_large_reader, reader, given)


def encode_frame(message: object, payload: bytes = b"") -> bytes:
    return framing.frame(encode_message(message), payload)


def encode_message(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:  # The slower encoder can escape a path that is not UTF-8.
        return framing.encode(msgspec.to_builtins(message))


def decode_message(body: bytes) -> dict[str, Any]:
    try:
        message = json.loads(body)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise Invalid("a request must be a JSON object")
    return message
