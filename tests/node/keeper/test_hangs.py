"""Outputs, folders and programs on a file system that has stopped answering."""

import asyncio
import os
from pathlib import Path

import pytest

from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import QueueScripts, Stop
from rota.node.keeper import query_server
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.keeper.shepherd_pool import ShepherdPool
from rota.node.spool import Spool
from rota.node.tasks.output_reader import OutputReader
from rota.node.usage.monitor import TaskMonitor
from rota.protocol.cluster_folder import ClusterFolder
from tests.support import fuse
from tests.support.fuse import hanging_disk
from tests.support.waiting import gated, lines, open_gate, pid_in, until

HANGS = {
    "entering the folder": (fuse.LOOKUP, "touch ran", {"cwd": "../hung/folder"}),
    "opening the output": (fuse.OPEN, "touch ran", {"stdout": b"../hung/log"}),
    "closing the output": (fuse.FLUSH, "sleep 600", {"stdout": b"../hung/log"}),
    "writing the output": (fuse.WRITE, "echo words", {"stdout": b"../hung/log"}),
    "loading the program": (fuse.READ, ["../hung/program"], {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("where", HANGS)
def test_a_task_that_hangs_on_a_file_system_stalls_nobody_and_can_be_ended(
    tmp_path, plain_keeper, where
):
    keeper, (operation, command, fields) = plain_keeper, HANGS[where]
    keeper.arrange(sample_interval=0.2)
    fields = fields | {"cwd": os.path.abspath(fields.get("cwd", "."))}
    with hanging_disk(tmp_path / "hung", operation) as hung:
        limited = keeper.start(command, time_limit=1, resources=Resources(1, 1 << 30), **fields)
        cancelled, bystander = keeper.start(command, **fields), keeper.start(gated("other"))
        until(hung.exists)
        keeper.shepherd_of(cancelled)

        pid = pid_in("other.started")
        assert keeper.run("exit 3").exit_code == 3
        until(lambda: bystander in [live.attempt for live in keeper.next_sample().tasks])
        assert keeper.inspect(cancelled).live.attempt == cancelled
        assert pid in [each.pid for each in keeper.inspect(bystander).processes]

        keeper.send(Stop(cancelled))
        assert keeper.report(cancelled).cause.code == "stopped"
        assert keeper.report(limited).cause.code == "time_limit"
        open_gate("other")
        assert keeper.report(bystander).exit_code == 0
        assert [keeper.run("exit 4").exit_code for _ in range(3)] == [4] * 3
    assert not Path("ran").exists()
    assert not [
        each for each in (limited, cancelled) if (keeper.spool.runtime / str(each)).exists()
    ]


@pytest.mark.slow
def test_a_new_keeper_takes_over_a_shepherd_that_hangs(tmp_path, plain_keeper):
    with hanging_disk(tmp_path / "hung", fuse.OPEN) as hung:
        attempt = plain_keeper.start("true", stdout=b"../hung/log", time_limit=1)
        until(hung.exists)
        plain_keeper.kill()
        (report,) = plain_keeper.ends(attempt)
    assert report.cause.message == (
        "its folder, output or program did not answer before it reached its time limit of 1s"
    )


@pytest.mark.slow
def test_an_epilog_that_hangs_on_the_output_leaves_the_commands_outcome(tmp_path, plain_keeper):
    with hanging_disk(tmp_path / "hung", fuse.OPEN):
        line, scripts = "ln -sf ../hung/log log; exit 3", QueueScripts(None, "true", 1)
        report = plain_keeper.run(line, stdout=b"log", scripts=scripts)
    assert (report.exit_code, report.cause) == (3, None)


@pytest.mark.slow
def test_a_finished_command_is_not_migrated_for_an_epilog_that_hangs(tmp_path, plain_keeper):
    with hanging_disk(tmp_path / "hung", fuse.OPEN) as hung:
        line, scripts = "ln -sf ../hung/log log", QueueScripts(None, "true", 600)
        attempt = plain_keeper.start(line, stdout=b"log", scripts=scripts)
        until(hung.exists)
        plain_keeper.send(Stop(attempt, migrate=True))
        report = plain_keeper.report(attempt)
    assert (report.exit_code, report.cause) == (0, None)


def test_a_keeper_whose_sample_hangs_still_answers_its_host(tmp_path):
    spool = Spool(ClusterFolder(str(tmp_path / "home")), "node")
    spool.prepare()

    async def ask():
        children = ChildProcesses()
        pool = ShepherdPool(spool, children, None)
        watch = TaskMonitor(spool, pool, children)
        attend = query_server.QueryServer(pool, watch).serve_connection
        async with await asyncio.start_unix_server(attend, spool.query_socket), watch._sampling:
            return await query_server.ask(spool, query_server.Inspect([]))

    try:
        assert asyncio.run(ask()) == []
    finally:
        spool.clean_up()


def test_a_task_that_fills_a_pipe_which_nobody_empties_keeps_its_time_limit(plain_keeper):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)):
        attempt = plain_keeper.start("exec cat /dev/zero", stdout=b"pipe", time_limit=0.3)
        assert plain_keeper.run("echo well").exit_code == 0
        assert plain_keeper.report(attempt).cause.code == "time_limit"
    assert lines("rota-2.out") == ["well"]


@pytest.mark.slow
def test_outputs_that_hang_keep_no_other_from_being_read(tmp_path):
    Path("log").write_text("words")

    async def read_all():
        reader = OutputReader(timeout=2)
        hung = [reader.read(None, f"../hung/{number}", 0, 0) for number in range(40)]
        return await asyncio.gather(*hung, reader.read(None, "log", 0, 0))

    with hanging_disk(tmp_path / "hung", fuse.LOOKUP):
        *hung, sound = asyncio.run(read_all())
    assert (set(hung), sound) == ({"its file system does not answer"}, (b"words", 5))
