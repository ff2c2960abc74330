"""Relays calls from a job on any host to a client that listens on a channel of this gateway.

The relay keeps nothing and never looks into a payload, so both ends must be able to repeat a call.
"""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count

from rota.protocol.framing import NoListener

_RESTART_GRACE = 15.0  # After a gateway's restart, its listeners take a moment to come back.

Send = Callable[[object, bytes], None]
Receive = Callable[[], Awaitable[tuple[dict[str, object], bytes]]]


class _Channel:
    def __init__(self, send: Send) -> None:
        self.send = send
        self.calls: dict[object, asyncio.Future[bytes | None]] = {}


class ChannelRelay:
    def __init__(self) -> None:
        self._channels: dict[tuple[str, str], _Channel] = {}  # by user and name
        self._numbers = count()
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self._closed: set[tuple[str, str]] = set()

    async def listen(self, user: str, name: str, send: Send, receive: Receive) -> None:
        """Passes calls to a client, and its replies back, until its connection fails."""
        channel = self._channels[user, name] = _Channel(send)
        try:
            while True:
                message, payload = await receive()
                if (call := channel.calls.pop(str(message.get("call")), None)) and not call.done():
                    call.set_result(payload)
        finally:
            if self._channels.get((user, name)) is channel:
                del self._channels[user, name]
            if self._has_just_started:
                self._closed.add((user, name))
            for call in channel.calls.values():
                if not call.done():
                    call.set_result(None)

    async def call(self, user: str, name: str, payload: bytes) -> bytes:
        while (user, name) not in self._channels:
            if not self._has_just_started or (user, name) in self._closed:
                raise NoListener(f"nobody listens on channel {name}")
            await asyncio.sleep(0.1)

        channel, number = self._channels[user, name], str(next(self._numbers))
        reply: asyncio.Future[bytes | None] = self._loop.create_future()
        channel.calls[number] = reply
        channel.send({"call": number}, payload)
        if (content := await reply) is None:
            raise NoListener(f"the listener on channel {name} has gone")
        return content

    @property
    def _has_just_started(self) -> bool:
        return self._loop.time() - self._started < _RESTART_GRACE
