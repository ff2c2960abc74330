"""The host actor's class with a real keeper, and no Ray between them and the test."""

import asyncio
import os
import signal

import pytest

from rota import __version__
from rota.actors import host
from rota.capacity.ray_nodes import Node
from rota.model.messages.host_orders import Recall
from rota.node import capabilities
from rota.node.keeper import framing
from rota.node.spool import FORMAT, Spool
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment
from tests.support.waiting import until


@pytest.fixture
def spool(tmp_path):
    spool = Spool(ClusterFolder(tmp_path / "cluster"), "node")
    spool.prepare()
    yield spool
    until(lambda: not spool.has_keeper)
    (spool.path / "format").unlink()
    spool.clean_up()


@pytest.fixture
def converse(spool, monkeypatch):
    """Runs a coroutine function with the actor."""
    monkeypatch.setattr(capabilities, "known", lambda: ({}, True))
    monkeypatch.setattr(host.registry, "start_log", lambda *_: None)

    async def with_actor(talk):
        deployment = Deployment(__version__, "node", spool.home.path, False, "")
        actor = host.Host(deployment, "node", Node("id", "node", 1, 1 << 30, 0, ""), False)
        try:
            return await talk(actor)
        finally:
            if actor._writer is not None:
                actor._writer.close()

    return lambda talk: asyncio.run(with_actor(talk))


def test_a_repeated_batch_of_orders_ends_the_session(converse):
    async def talk(actor):
        session, batch_of_orders = await actor.open(), framing.frame([])
        return [await actor.deliver(session.id, number, batch_of_orders) for number in (1, 0, 0, 2)]

    assert converse(talk) == [True, True, False, False]


@pytest.mark.slow
def test_a_keeper_that_freezes_during_a_session_is_thawed(converse, monkeypatch):
    monkeypatch.setattr(host, "HEARTBEAT", 0.2)

    async def talk(actor):
        session = await actor.open()
        os.kill(session.inventory.keeper_pid, signal.SIGSTOP)
        frames, number = await actor.collect(session.id, 0, framing.frame([Recall(7)])), 0
        while frames == []:
            frames = await actor.collect(session.id, number := number + 1, framing.frame([]))
        return framing.decode_reports(frames[0])

    assert converse(talk)[0].attempt == 7


def test_a_host_with_a_newer_spool_says_why_it_takes_no_work(spool, converse):
    (spool.path / "format").write_text(f"{FORMAT + 1}\n")
    assert "a newer rota has used" in converse(lambda actor: actor.open())
    assert not spool.keeper_lock.exists()
