"""Keepers and shepherds that are killed or frozen, and what must not be left of them."""

import asyncio
import os
import random
import shutil
import signal
import socket
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from rota.model.errors import Unreachable
from rota.model.messages.host_orders import Stop
from rota.model.messages.host_reports import HOST_FAULT
from rota.node.confine import cgroups
from rota.node.keeper import daemon, query_server
from tests.support import soak
from tests.support.programs import needs
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def shepherds(keeper):
    statuses = (keeper.spool.status(path.name) for path in keeper.spool.shepherds.iterdir())
    return [status["shepherd"] for status in statuses if status]


def reach(keeper):
    """As a host actor does. Gives the pid of the keeper that answers."""

    async def greet():
        _, writer, hello = await daemon.connect_to_keeper(keeper.spool)
        writer.close()
        return hello.inventory.keeper_pid

    return asyncio.run(greet())


def test_a_frozen_shepherd_stalls_nobody_and_is_thawed_to_stop_its_task(plain_keeper):
    attempt = plain_keeper.start(gated("job"))
    pid = pid_in("job.started")
    os.kill(plain_keeper.shepherd_of(attempt)["shepherd"], signal.SIGSTOP)
    assert plain_keeper.run("exit 3").exit_code == 3
    assert (plain_keeper.stop(attempt).cause.code, is_alive(pid)) == ("stopped", False)


@pytest.mark.slow
def test_a_task_that_is_given_to_a_frozen_shepherd_runs(plain_keeper):
    freeze(plain_keeper.shepherd_of(plain_keeper.run("true").attempt)["shepherd"])
    assert plain_keeper.run("exit 3").exit_code == 3


@pytest.mark.slow
def test_the_time_limit_of_a_frozen_shepherd_holds(plain_keeper):
    attempt = plain_keeper.start(gated("job"), time_limit=3)
    pid_in("job.started")
    os.kill(plain_keeper.shepherd_of(attempt)["shepherd"], signal.SIGSTOP)
    assert plain_keeper.report(attempt).cause.code == "time_limit"


@pytest.mark.slow
def test_a_new_keeper_learns_of_a_task_that_a_frozen_shepherd_has_yet_to_read(plain_keeper):
    shepherd = plain_keeper.shepherd_of(plain_keeper.run("true").attempt)["shepherd"]
    os.kill(shepherd, signal.SIGSTOP)
    attempt = plain_keeper.start("echo once >>ran")
    plain_keeper.acknowledge()
    plain_keeper.kill()
    assert (plain_keeper.ends(attempt)[0].exit_code, lines("ran")) == (0, ["once"])
    until(lambda: not is_alive(shepherd))


@pytest.mark.slow
def test_a_frozen_keeper_is_thawed(plain_keeper):
    plain_keeper.start(gated("job"))
    pid_in("job.started")
    freeze(plain_keeper.inventory.keeper_pid)
    assert reach(plain_keeper) == plain_keeper.inventory.keeper_pid


def test_a_keeper_that_is_leaving_greets_no_host(plain_keeper):
    pid = plain_keeper.inventory.keeper_pid
    freeze(pid)
    plain_keeper.hang_up()
    with socket.socket(socket.AF_UNIX) as call:
        call.connect(str(plain_keeper.spool.keeper_socket))
        os.kill(pid, signal.SIGCONT)
        with suppress(ConnectionError):
            assert not call.recv(1) or plain_keeper.connect().keeper_pid == pid


@pytest.mark.slow
def test_a_keeper_that_stays_silent_is_replaced_and_its_tasks_run_on(plain_keeper):
    attempt, silent = plain_keeper.start(gated("job", "exit 5")), plain_keeper.inventory.keeper_pid
    pid_in("job.started")
    os.mkfifo(trap := plain_keeper.spool.meters.with_suffix(".new"))  # it hangs when it next saves
    with pytest.raises(Unreachable):
        until(lambda: plain_keeper.ask(query_server.Inspect([])))
    trap.unlink()
    assert reach(plain_keeper) != silent
    open_gate("job")
    assert plain_keeper.ends(attempt)[0].exit_code == 5


@contextmanager
def traced(pid, tampering):
    """Has strace tamper with some system calls of a running process."""
    words = ["strace", "-o", os.devnull, "-e", f"inject={tampering}", "-p", str(pid)]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as tracer:
        try:
            if b"attached" not in tracer.stderr.readline():
                pytest.skip("this user cannot trace processes here")
            yield tracer
        finally:
            tracer.kill()


@needs("strace")
@pytest.mark.parametrize("with_keeper", [False, True])
@pytest.mark.parametrize(
    ("call", "runs", "code"),
    [
        pytest.param("pwrite64:when=1", 0, HOST_FAULT, id="before it writes the task down"),
        pytest.param("umask", 0, "shepherd_lost", id="before it makes the scratch folder"),
        pytest.param("openat", 0, "shepherd_lost", id="before it spawns"),
        pytest.param("pwrite64:when=2", 1, "shepherd_lost", id="before it writes down the pid"),
    ],
)
def test_a_shepherd_that_dies_at_an_awkward_moment_leaves_nothing(
    plain_keeper, with_keeper, call, runs, code
):
    keeper = plain_keeper
    shepherd = keeper.shepherd_of(keeper.run("true").attempt)["shepherd"]
    # With the keeper, it is held at the call until that has died.
    tampering = f"{call}:delay_enter=600s" if with_keeper else f"{call}:signal=KILL"
    with traced(shepherd, tampering) as tracer:
        attempt = keeper.start(f"touch $TMPDIR/file; setsid sh -c '{gated('job')}'")
        if with_keeper:
            keeper.acknowledge()
            keeper.kill()
            until(lambda: has_come_to(call, shepherd, keeper, attempt))
            os.kill(shepherd, signal.SIGKILL)
            tracer.kill()
        until(lambda: not is_alive(shepherd))

    if with_keeper and code == HOST_FAULT:
        inventory = keeper.connect()
        assert attempt not in inventory.running + [each.attempt for each in inventory.ended]
    else:
        report = keeper.ends(attempt)[0] if with_keeper else keeper.report(attempt)
        assert report.cause.code == code
    assert len(lines("job.started")) <= runs
    assert not tasks_of(keeper)
    assert not scratch_folders(keeper)


def has_come_to(call, shepherd, keeper, attempt):
    if call == "pwrite64:when=1":
        return True
    keeper.shepherd_of(attempt)
    return call != "pwrite64:when=2" or lines("job.started")


def tasks_of(keeper):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("ROTA_HOME") == keeper.spool.home.path:
                found.append(process)
    return found


def scratch_folders(keeper):
    return [
        path for path in keeper.spool.runtime.iterdir() if path.name[0].isdigit() and path.is_dir()
    ]


@pytest.mark.slow
def test_under_random_kills_no_task_runs_twice_or_unrecorded_and_nothing_leaks(keeper):
    dice, ends, unstarted = random.Random(1), {}, []
    line = "echo $ROTA_JOB_ID >>ran; touch $TMPDIR/file; setsid sleep 600 & sleep 0.0$(($$ % 9))"
    for _ in range(12):
        attempts = [keeper.start(line, queue_width=3) for _ in range(20)]
        done = attempts[dice.randrange(10)]
        ends[done] = keeper.report(done)
        for pid in shepherds(keeper):
            with suppress(ProcessLookupError):
                os.kill(pid, dice.choice([0, 0, signal.SIGKILL, signal.SIGSTOP]))
        keeper.kill()

        inventory = keeper.connect()
        found = inventory.ended + [keeper.report(attempt) for attempt in inventory.running]
        ends = {report.attempt: report for report in found} | ends
        unstarted += [attempt for attempt in attempts if attempt not in ends]
        keeper.acknowledge(*attempts)

    runs = Counter(map(int, lines("ran")))
    unstarted += [key for key, end in ends.items() if end.cause and end.cause.code == HOST_FAULT]
    assert set(runs.values()) == {1}
    assert unstarted
    assert not runs.keys() & unstarted
    assert runs.keys() >= {key for key, end in ends.items() if end.exit_code == 0}

    left = shepherds(keeper)
    keeper.hang_up()
    until(lambda: not keeper.spool.has_keeper and not any(map(is_alive, left)))
    assert not tasks_of(keeper)
    assert not scratch_folders(keeper)
    assert not os.listdir(keeper.spool.shepherds)
    for folder in cgroups.own_folders().values():
        assert not Path(folder, f"rota-{keeper.spool.id}").exists()


@pytest.mark.slow
def test_a_runtime_folder_that_is_cleaned_away_is_made_again(plain_keeper):
    attempt = plain_keeper.start(gated("job"))
    pid_in("job.started")
    before, pid = plain_keeper.spool.runtime, plain_keeper.inventory.keeper_pid
    shutil.rmtree(before)
    assert reach(plain_keeper) == pid
    assert plain_keeper.connect().running == [attempt]
    until(lambda: plain_keeper.run("test -d $TMPDIR").exit_code == 0)
    plain_keeper.send(Stop(attempt))
    assert plain_keeper.report(attempt).cause.code == "stopped"


def test_the_socket_for_queries_is_made_again_if_it_alone_is_cleaned_away(plain_keeper):
    plain_keeper.spool.query_socket.unlink()
    until(plain_keeper.spool.query_socket.exists)
    attempt = plain_keeper.start("sleep 600")
    assert plain_keeper.inspect(attempt).live.attempt == attempt


@pytest.mark.soak
@pytest.mark.slow
def test_memory_and_descriptors_do_not_grow_with_the_number_of_tasks(plain_keeper):
    def run(count):
        for _ in range(count // 100):
            attempts = [
                plain_keeper.start(["true"], stdout=b"/dev/null", queue_width=2) for _ in range(100)
            ]
            assert {plain_keeper.report(attempt).exit_code for attempt in attempts} == {0}
            plain_keeper.acknowledge(*attempts)
        return [(each.memory_info().rss, each.num_fds()) for each in daemons()]

    def daemons():
        pids = plain_keeper.inventory.keeper_pid, *sorted(shepherds(plain_keeper))
        return map(psutil.Process, pids)

    before, after = run(soak.size(1500, full=4000)), run(soak.size(2000, full=8000))
    for (size, descriptors), (later, more) in zip(before, after, strict=True):
        assert later - size < 8000 * 80
        assert more <= descriptors + 1  # a pass may be reading a file
