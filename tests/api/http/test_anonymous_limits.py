import asyncio

import pytest

from rota.api.http.anonymous_limits import AnonymousConnections


def test_only_a_flood_of_refusals_is_delayed_and_never_for_long(monkeypatch):
    delays = []

    async def refuse_many():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: 1000.0)
        connections = AnonymousConnections()
        for _ in range(2000):
            await connections.delay_refusal()

    async def sleep(delay):
        delays.append(max(delay, 0))

    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(refuse_many())
    assert max(delays[:499]) == 0
    assert (delays[509], max(delays)) == pytest.approx((0.1, 0.5))
