"""Tests how the relay treats a listener that is connected but silent, as a suspended one is."""

import asyncio

import pytest

from rota.api.channel_relay import ChannelRelay
from rota.protocol import framing


def test_a_repeated_call_is_sent_once_and_gets_the_late_answer():
    async def call():
        relay, sent, replies = ChannelRelay(timeout=0.01), [], asyncio.Queue()
        listening = asyncio.create_task(
            relay.listen("ada", "c", lambda *frame: sent.append(frame), replies.get)
        )
        for _ in range(3):
            with pytest.raises(framing.SilentListener):
                await relay.call("ada", "c", b"question")
        ((message, payload),) = sent
        assert payload == b"question"
        replies.put_nowait((message, b"answer"))
        assert await relay.call("ada", "c", b"question") == b"answer"
        listening.cancel()

    asyncio.run(call())


def test_a_client_can_tell_a_silent_listener_from_a_silent_gateway():
    sent = framing.encode_error(framing.SilentListener("not yet"))
    assert type(framing.decode_error(sent["error"], sent["message"])) is framing.SilentListener
