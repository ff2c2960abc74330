"""Keeps a channel open for a listener that has no socket, and polls for its calls over HTTP.

The channel outlives the listener's connections. A call is handed out until the listener says that
it has arrived, so a reply that is lost on its way loses no call.
"""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress

from rota.api.channel_relay import ChannelRelay
from rota.engine.background_tasks import in_background
from rota.model.units import Seconds
from rota.protocol.framing import NoListener

_LONGEST_POLL: Seconds = 20.0
_GONE_AFTER: Seconds = 120.0  # A listener that has not polled for this long has gone.
_REPLY_BYTES = 16 << 20  # A reply takes no further call once it is this large.


class PolledChannel:
    def __init__(self) -> None:
        self._calls: dict[str, bytes] = {}  # those that are not known to have arrived
        self._has_calls = asyncio.Event()
        self._answers: asyncio.Queue[tuple[dict[str, object], bytes]] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._polled_at = self._loop.time()

    async def next_calls(self, received: Iterable[str]) -> dict[str, bytes]:
        self._polled_at = self._loop.time()
        for call in received:
            self._calls.pop(call, None)
        if not self._calls:
            self._has_calls.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_POLL):
                    await self._has_calls.wait()
        calls, size = {}, 0
        for call, payload in self._calls.items():
            if size < _REPLY_BYTES:
                calls[call], size = payload, size + len(payload)
        return calls

    def answer(self, call: str, payload: bytes) -> None:
        self._answers.put_nowait(({"call": call}, payload))

    def send(self, message: dict[str, str], payload: bytes) -> None:
        self._calls[message["call"]] = payload
        self._has_calls.set()

    async def receive(self) -> tuple[dict[str, object], bytes]:
        while (deadline := self._polled_at + _GONE_AFTER) > self._loop.time():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    return await self._answers.get()
        raise ConnectionAbortedError


class PolledChannels:
    def __init__(self, relay: ChannelRelay) -> None:
        self._relay = relay
        self._open: dict[tuple[str, str], PolledChannel] = {}  # by user and name

    def open(self, user: str, name: str, place: AbstractContextManager[None]) -> None:
        """`place` counts the channel against the user's limit for as long as it is open."""
        if (user, name) not in self._open:
            place.__enter__()
            self._open[user, name] = PolledChannel()
            in_background(self._listen(user, name, place))

    def get(self, user: str, name: str) -> PolledChannel:
        if (user, name) not in self._open:
            raise NoListener(f"channel {name} is not open; send `listen` first")
        return self._open[user, name]

    async def _listen(self, user: str, name: str, place: AbstractContextManager[None]) -> None:
        channel = self._open[user, name]
        try:
            with suppress(ConnectionAbortedError):
                await self._relay.listen(user, name, channel.send, channel.receive)
        finally:
            del self._open[user, name]
            place.__exit__(None, None, None)
