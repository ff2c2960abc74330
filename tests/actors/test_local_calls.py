"""Tests the calls between the head's actors, which go over Unix sockets and need no Ray."""

import asyncio
import gc
import stat
from types import SimpleNamespace

import pytest

from rota.actors import local_calls
from rota.actors.registry import NoAnswer
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment


class Actor:
    def __init__(self):
        self.may_answer = asyncio.Event()

    async def echo(self, value):
        return value

    async def slowly(self, value):
        await self.may_answer.wait()
        return value

    async def lose_connections(self):
        for each in gc.get_objects():
            if isinstance(each, local_calls._Callee) and each._actor is self:
                each._transport.abort()

    async def fail(self):
        raise LookupError("broken")


async def _through_ray(value):
    return "through Ray"


@pytest.fixture
def spool(tmp_path):
    spool = Spool(ClusterFolder(tmp_path / "cluster"), "head")
    spool.prepare()
    yield spool
    spool.clean_up()


def with_listening_actor(spool, test):
    async def run():
        deployment, actor = Deployment("1", "head", spool.home.path, False, "ada"), Actor()
        ray_handle = SimpleNamespace(echo=SimpleNamespace(remote=_through_ray))
        handle = local_calls.LocalHandle(ray_handle, deployment, "actor")
        assert await handle.echo.remote(1) == "through Ray"
        listening = asyncio.create_task(local_calls.listen(actor, deployment, "actor"))
        async with asyncio.timeout(60):
            while await handle.echo.remote(1) != 1:
                await asyncio.sleep(0.01)
            await test(actor, handle)
        listening.cancel()

    asyncio.run(run())


def test_a_slow_call_holds_up_no_other_and_large_values_arrive_whole(spool):
    async def test(actor, handle):
        slow = asyncio.create_task(handle.slowly.remote("slow"))
        large = bytes(range(256)) * 40_000
        assert await handle.echo.remote(large) == large
        assert not slow.done()
        actor.may_answer.set()
        assert await slow == "slow"

    with_listening_actor(spool, test)


def test_a_method_that_fails_gives_no_answer_and_the_next_call_works(spool):
    async def test(actor, handle):
        with pytest.raises(NoAnswer, match="broken"):
            await handle.fail.remote()
        assert await handle.echo.remote(2) == 2

    with_listening_actor(spool, test)


def test_calls_in_flight_get_no_answer_when_the_connection_ends(spool):
    async def test(actor, handle):
        calls = handle.slowly.remote(1), handle.lose_connections.remote()
        failures = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(each) for each in failures] == [NoAnswer, NoAnswer]
        assert await handle.echo.remote(2) == 2

    with_listening_actor(spool, test)


def test_only_the_clusters_owner_can_reach_the_sockets(spool):
    async def test(actor, handle):
        spool.allow_other_users()
        assert stat.S_IMODE((spool.runtime / "actors").stat().st_mode) == 0o700

    with_listening_actor(spool, test)
