"""Tests the calls that a gateway makes to itself, which need no Ray."""

import asyncio

import pytest

from rota.actors.calls import RayActors
from rota.model.errors import Unreachable
from rota.protocol.deployment import Deployment


class SlowGateway:
    def __init__(self):
        self.may_answer, self.has_answered = asyncio.Event(), asyncio.Event()

    async def call_channel(self, user, channel, payload):
        await self.may_answer.wait()
        self.has_answered.set()
        return payload


def test_a_call_to_the_own_gateway_times_out_and_its_work_goes_on():
    async def call():
        own = SlowGateway()
        actors = RayActors(Deployment("1", "a", "/nowhere", False, "ada"), "a", own)
        with pytest.raises(Unreachable, match="has not answered"):
            await actors.gateway("a", 0.01).call_channel("ada", "channel", b"first")
        own.may_answer.set()
        async with asyncio.timeout(30):
            await own.has_answered.wait()
        assert await actors.gateway("a").call_channel("ada", "channel", b"second") == b"second"
        assert await actors.has_gateway("a")

    asyncio.run(call())
