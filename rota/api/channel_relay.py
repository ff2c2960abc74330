"""Relays calls from a job on any host to a client that listens on a channel of this gateway.

The relay never decodes a payload, and forgets its calls when the gateway restarts. So both ends
must be able to repeat a call.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from itertools import count

from rota.protocol.framing import NoListener, SilentListener

_ANSWER_TIMEOUT = 60.0  # This is shorter than the time for which a caller waits for the gateway.
_RESTART_GRACE = 15.0  # After a gateway's restart, its listeners take a moment to come back.

Send = Callable[[dict[str, str], bytes], None]
Receive = Callable[[], Awaitable[tuple[dict[str, object], bytes]]]


class _Channel:
    def __init__(self, send: Send) -> None:
        self.send = send
        self.calls: dict[object, asyncio.Future[bytes | None]] = {}
        # A repeat of a call that timed out waits for the first one's answer. If it were sent again,
        # the copies would pile up in the gateway for as long as the listener is suspended.
        self.timed_out: dict[bytes, asyncio.Future[bytes | None]] = {}  # by payload


class ChannelRelay:
    def __init__(self, timeout: float = _ANSWER_TIMEOUT) -> None:
        self._timeout = timeout
        self._channels: dict[tuple[str, str], _Channel] = {}  # by user and name
        # An answer that was meant for the gateway before a restart must match none of these calls.
        self._numbers = count(secrets.randbits(60))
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

        channel = self._channels[user, name]
        if (reply := channel.timed_out.pop(payload, None)) is None:
            number = str(next(self._numbers))
            reply = channel.calls[number] = self._loop.create_future()
            channel.send({"call": number}, payload)
        await asyncio.wait([reply], timeout=self._timeout)
        if not reply.done():
            channel.timed_out[payload] = reply
            raise SilentListener(f"the listener on channel {name} has not answered yet")
        if (content := reply.result()) is None:
            raise NoListener(f"the listener on channel {name} has gone")
        return content

    @property
    def _has_just_started(self) -> bool:
        return self._loop.time() - self._started < _RESTART_GRACE
