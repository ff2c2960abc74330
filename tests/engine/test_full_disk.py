import asyncio
import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from rota.engine import commit_loop as engine_module
from rota.engine.commit_loop import Engine
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.usage import Usage
from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.model.messages.events import Action, Control, HostReported, HostUp
from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import Ended, Inventory
from rota.store import schema
from rota.store.errors import WriteFailed
from rota.store.maintenance import integrity_check
from rota.store.maintenance.reserved_space import ReservedSpace
from rota.store.writer import Store
from tests.support.cluster import LiveCluster
from tests.support.disks import failing_writes, small_disk
from tests.support.scenario import ADA
from tests.support.waiting import gated, lines, open_gate, pid_in, until


class Head:
    """An engine with one host of one CPU."""

    def __init__(self, store):
        self.started = []
        self.engine = Engine(store, self._receive)
        self.engine.notify(HostUp(HostInfo("node", 1, 0), Inventory("", [], [])))

    def _receive(self, host, orders):
        self.started += [order for order in orders if isinstance(order, Start)]

    def command(self, command):
        return self.engine.command(os.urandom(8).hex(), command)

    def end_the_last(self):
        now = self.engine.now()
        end = Ended(self.started[-1].attempt, now - 60, now, 0, Usage())
        return self.engine.notify(HostReported("node", [end]))


@pytest.fixture(autouse=True)
def _trying_again_soon(monkeypatch):
    monkeypatch.setattr(engine_module, "_TRY_AGAIN_AFTER", 0.01)


def test_nothing_leaves_while_writes_fail_and_all_is_recorded_once_they_succeed(scenario):
    async def story():
        head = Head(scenario.store)
        await head.command(scenario.job(array="1-3"))
        await head.command(scenario.job(hold=True))
        with failing_writes():
            recorded = head.end_the_last()
            with pytest.raises(WriteFailed, match="takes effect only once"):
                await head.command(Control(ADA, Action.CANCEL, [Target(2)]))
            with pytest.raises(Refused, match=r"cannot write the store .* was not accepted"):
                await head.command(scenario.job())
            assert not await head.engine.wait([Target(1, (1, 1))], 0.01)
            assert (recorded.done(), len(head.started)) == (False, 1)
        await recorded
        assert (head.engine.problems, len(head.started)) == ([], 2)
        assert (await head.command(scenario.job())).job == 3

    asyncio.run(story())
    assert scenario.states("1.1", "1.2", "1.3", 2) == [
        "succeeded",
        "running",
        "pending",
        "cancelled",
    ]
    assert scenario.query("SELECT count(*) FROM records") == [(1,)]
    integrity_check.check(scenario.path)


def test_a_submit_whose_write_fails_is_refused_and_leaves_no_trace(scenario, monkeypatch):
    monkeypatch.setattr(os, "_exit", lambda _: pytest.fail("the scheduler gave up"))

    async def story():
        head = Head(scenario.store)
        await head.command(scenario.job(hold=True))
        jobs = scenario.job(array="1-3"), replace(scenario.job(after=[2]), blobs={b"a": b"b"})
        with failing_writes():
            refusals = await asyncio.gather(*map(head.command, jobs), return_exceptions=True)
        assert [type(each) for each in refusals] == [Refused] * 2
        assert await head.engine.commit_soon()
        assert head.started == []
        taken = await head.command(scenario.job())
        assert [order.job for order in head.started] == [taken.job]

    asyncio.run(story())
    counts = [
        scenario.query(f"SELECT count(*) FROM {table}") for table in ("jobs", "runs", "blobs")
    ]
    assert counts == [[(2,)], [(2,)], [(0,)]]
    integrity_check.check(scenario.path)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "32M") as disk:
        yield disk


@pytest.mark.slow
def test_a_full_disk_still_takes_ends_and_cancellations(scenario, disk):
    async def story():
        head = Head(store)
        for _ in range(3):
            await head.command(scenario.job())
        with pytest.raises(Refused, match="has no room for 20M"):
            await head.command(replace(scenario.job(), blobs={b"large": bytes(20 << 20)}))
        disk.fill()
        await head.end_the_last()
        with pytest.raises(Refused, match="is full"):
            await head.command(scenario.job())
        started = len(head.started)
        await head.end_the_last()
        assert len(head.started) == started
        await head.command(Control(ADA, Action.CANCEL, [Target(3)]))
        disk.free()
        assert (await head.command(scenario.job())).job == 4
        assert head.started[-1].job == 4

    schema.create(path := str(disk.path / "rota.db"))
    with closing(Store(path, ReservedSpace(path))) as store:
        asyncio.run(story())


@pytest.mark.slow
def test_a_cluster_on_a_full_disk_refuses_new_work_keeps_the_old_and_recovers(disk):
    def is_refused():
        disk.fill()  # as a job would that takes all that is freed
        done = cluster.rota("submit", "--hold", "true", status=None)
        assert bool(done.stdout) != bool(done.returncode)
        taken.extend(done.stdout.split())
        return done.returncode and "is full" in done.stderr

    cluster, taken = LiveCluster(disk.path / "cluster"), []
    try:
        cluster.rota("start", "--cpus", 1)
        running = cluster.api.submit(gated("a", "echo done; exit 7"))
        queued = cluster.api.submit("echo ran >>second")
        pid_in("a.started")
        scheduler = cluster.pids("scheduler")
        until(is_refused)

        assert "is full" in cluster.rota("status", status=1).stdout
        assert "free disk space" in cluster.rota("doctor", status=1).stdout
        assert [job.id for job in cluster.api.jobs()] == [running.id, queued.id, *taken]
        assert cluster.pids("scheduler") == scheduler
        cluster.kill("scheduler")
        until(is_refused)
        scheduler = cluster.pids("scheduler")
        open_gate("a")
        assert (running.wait(60).exit_code, running.logs()) == (7, "done\n")
        assert queued.state == "pending"

        disk.free()
        assert queued.wait(60).state == "succeeded"
        assert cluster.api.submit("true").wait().id == str(len(taken) + 3)
        assert cluster.pids("scheduler") == scheduler
        assert (len(lines("a.started")), lines("second")) == (1, ["ran"])
    finally:
        disk.free()
        cluster.close()


@pytest.mark.slow
def test_a_cluster_whose_writes_fail_can_be_stopped(cluster):
    job = cluster.api.submit(gated("a", "exit 7"))
    pid_in("a.started")
    with failing_writes(*cluster.pids("scheduler")):
        open_gate("a")
        until(lambda: cluster.api.status()["refusal"])
        assert "cannot write the store" in cluster.rota("submit", "true", status=1).stderr
        assert job.state == "running"
        cluster.rota("stop")
    cluster.start()
    assert job.wait(60).exit_code == 7
    assert [each for each in cluster.api.jobs(all=True) if int(each.id) >= int(job.id)] == [job]
    assert len(lines("a.started")) == 1
