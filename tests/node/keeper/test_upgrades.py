"""Two releases on one spool, each a real copy of the source."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rota
from rota.model.jobs.kinds import CheckpointEnvironment, Checkpointing, Container, Kinds
from rota.model.messages.host_reports import HOST_FAULT
from tests.support.keeper import KeeperRig, summoner
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

pytestmark = pytest.mark.slow

HOST_ACTOR = """
import asyncio, sys
from rota.model.errors import Refused
from rota.node.keeper import daemon
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder

print(flush=True)
input()
try:
    spool = Spool(ClusterFolder(sys.argv[1]), "node")
    print(asyncio.run(daemon.connect_to_keeper(spool))[2].inventory.keeper_pid)
except Refused as refusal:
    print(refusal)
"""


class Release:
    def __init__(self, folder):
        self.folder = folder
        caches = shutil.ignore_patterns("__pycache__")  # Another user's may not be readable.
        shutil.copytree(Path(rota.__file__).parent, folder / "rota", ignore=caches)
        self.summon = summoner(PYTHONPATH=str(folder))

    def raise_versions(self, *modules):
        for path in (self.folder / "rota/node" / f"{module}.py" for module in modules):
            text, count = re.subn(r"(?m)^(VERSION|FORMAT) = ", r"\g<0>1 + ", path.read_text())
            assert count == 1
            path.write_text(text)
        return self

    def reach(self, keeper, meanwhile=lambda: None):
        """As its host actor would. Gives the keeper's pid, or the words of a refusal."""
        with subprocess.Popen(
            [sys.executable, "-P", "-c", HOST_ACTOR, keeper.spool.home.path],
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as actor:
            actor.stdout.readline()
            meanwhile()
            answer = actor.communicate("\n", timeout=60)[0].strip()
        return int(answer) if answer.isdigit() else answer


@pytest.fixture
def old(tmp_path):
    return Release(tmp_path / "old")


@pytest.fixture
def keeper(tmp_path, old):
    rig = KeeperRig(tmp_path / "cluster", old.summon, cgroups=False)
    yield rig
    runtime = rig.spool.runtime
    rig.close()
    shutil.rmtree(runtime, ignore_errors=True)  # this release leaves a newer one's alone


def runs_code_of(release, pid):
    return str(release.folder) in psutil.Process(pid).cmdline()


@pytest.mark.parametrize("versions", [(), ("keeper/framing", "shepherd/protocol", "spool")])
def test_a_newer_release_takes_over_the_tasks_of_an_older_one(tmp_path, old, keeper, versions):
    cleaned = Kinds(
        checkpoint=Checkpointing("c", CheckpointEnvironment(clean_command="touch tidy"))
    )
    plain, stopped = keeper.start(gated("a", "exit 5")), keeper.start(gated("b"))
    with_steps = keeper.start(gated("c"), kinds=cleaned)
    pids = [pid_in(f"{name}.started") for name in "abc"]
    ended = keeper.run("exit 7")
    idle, before = keeper.shepherd_of(ended.attempt)["shepherd"], keeper.inventory
    busy = keeper.shepherd_of(plain)["shepherd"]
    assert runs_code_of(old, busy)
    assert old.reach(keeper) == before.keeper_pid

    new = Release(tmp_path / "new").raise_versions(*versions)
    keeper.summon = new.summon
    successor = new.reach(keeper)
    inventory = keeper.connect()
    assert (inventory.keeper_pid, is_alive(before.keeper_pid)) == (successor, False)
    assert (sorted(inventory.running), inventory.ended) == ([plain, stopped, with_steps], [ended])
    assert (inventory.incarnation, all(map(is_alive, pids))) == (before.incarnation, True)

    open_gate("a"), open_gate("c")
    assert (keeper.report(plain).exit_code, keeper.report(with_steps).exit_code) == (5, 0)
    assert (keeper.stop(stopped).cause.code, Path("tidy").exists()) == ("stopped", True)
    until(lambda: not is_alive(idle) and not is_alive(busy))
    keeper.start("echo $PPID >parent; sleep 600")
    assert runs_code_of(new, pid_in("parent"))


@pytest.mark.parametrize("version", ["spool", "shepherd/protocol"])
def test_an_older_release_refuses_a_newer_spool_and_harms_nothing(tmp_path, old, keeper, version):
    new = Release(tmp_path / "new").raise_versions(version)
    keeper.kill()
    keeper.summon = new.summon
    successor = keeper.connect().keeper_pid
    attempt = keeper.start(gated("job", "exit 5"))
    pid_in("job.started")

    assert old.reach(keeper) == (
        f"a newer rota has used {keeper.spool.path}, and this one cannot read what it left; "
        "upgrade rota on node"
    )
    assert is_alive(successor)
    keeper.kill()
    assert "a newer rota has used" in old.reach(keeper)
    keeper.spool.clean_up()
    open_gate("job")
    assert keeper.ends(attempt)[0].exit_code == 5


def test_a_keeper_goes_on_while_its_files_are_replaced(old, keeper):
    attempt, pid = keeper.start(gated("job")), keeper.inventory.keeper_pid
    pid_in("job.started")
    assert old.reach(keeper, meanwhile=lambda: old.raise_versions("keeper/framing")) == pid

    keeper.connect()
    report = keeper.run("echo $IMAGE", kinds=Kinds(container=Container(b"i", "env IMAGE={image}")))
    assert lines(f"rota-{report.attempt}.out") == ["i"]
    assert old.reach(keeper) != pid
    open_gate("job")
    assert keeper.ends(attempt)[0].exit_code == 0


def test_parts_that_no_longer_fit_refuse_with_advice(old, keeper):
    keeper.start(gated("job"))  # which takes the only shepherd of the keeper's own release
    pid_in("job.started")

    def upgrade():
        old.raise_versions("shepherd/protocol", "keeper/framing")
        cause = keeper.run("touch ran").cause
        assert (cause.code, Path("ran").exists()) == (HOST_FAULT, False)
        assert cause.message.endswith("another release while it ran; stop and start it there")
        keeper.kill()

    assert old.reach(keeper, meanwhile=upgrade).endswith("stop and start it there")
    assert is_alive(pid_in("job.started"))
