import asyncio
import os
import signal
import threading
import time
from concurrent.futures import as_completed
from dataclasses import dataclass
from pathlib import Path

import pytest

import rota
from tests.support.waiting import gated, lines, open_gate, until


def gated_call():
    """A function that travels by value, since workers cannot import the tests."""

    def call(name):
        with open(f"{name}.started", "a") as started:
            print(os.environ["ROTA_JOB_ID"], file=started)
        while not Path(f"{name}.open").exists():
            time.sleep(0.02)
        return name

    return call


def test_closures_run_in_a_few_workers_that_are_charged_like_any_job(cluster):
    offset = 5
    with cluster.api.executor(name="squares") as pool:
        results = list(pool.map(lambda x: (x * x + offset, os.getpid()), range(3000)))
    assert [value for value, _ in results] == [x * x + 5 for x in range(3000)]
    assert len({pid for _, pid in results}) < 20
    assert cluster.api.jobs() == []
    workers = cluster.api.jobs(name="squares", state="succeeded")
    assert [len(cluster.records(worker)) for worker in workers][:1] == [1]


def test_an_exception_comes_back_with_its_remote_traceback(cluster):
    def divide(by):
        return 1 / by

    with cluster.api.executor() as pool:
        error = pool.submit(divide, by=0).exception()
        assert isinstance(error, ZeroDivisionError)
        assert "in divide" in str(error.__cause__)
        assert isinstance(pool.submit(threading.Lock).exception(), TypeError)
        assert isinstance(pool.submit(print, threading.Lock()).exception(), TypeError)
        assert pool.submit(divide, 4).result() == 0.25


def test_it_works_with_as_completed_and_asyncio(cluster):
    async def through_the_loop(pool):
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 10)

    with cluster.api.executor() as pool:
        futures = [pool.submit(abs, -n) for n in range(50)]
        assert sorted(future.result() for future in as_completed(futures)) == list(range(50))
        assert asyncio.run(through_the_loop(pool)) == 1024
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_workers_grow_with_the_backlog_and_leave_when_idle(cluster):
    with cluster.api.executor() as pool:
        futures = [pool.submit(gated_call(), "a") for _ in range(6)]
        until(lambda: len(set(lines("a.started"))) == 4)
        assert futures[-1].cancel()
        open_gate("a")
        assert [future.result() for future in futures[:5]] == ["a"] * 5
        until(lambda: not cluster.api.jobs())
        assert pool.submit(abs, -1).result() == 1
    assert len(lines("a.started")) == 5


def test_a_worker_gives_its_slot_up_after_its_time_slice(cluster):
    def job_id(_):
        time.sleep(0.1)
        return os.environ["ROTA_JOB_ID"]

    with cluster.api.executor(max_workers=1, time="4s") as pool:
        assert len(set(pool.map(job_id, range(25)))) >= 2


def test_a_dead_worker_fails_only_its_own_call(cluster):
    with cluster.api.executor(max_workers=1) as pool:
        with pytest.raises(rota.WorkerLost, match="exited with status 9"):
            pool.submit(os._exit, 9).result()
        assert pool.submit(abs, -1).result() == 1


def test_a_request_that_fits_no_host_fails_the_calls(cluster):
    with cluster.api.executor(cpus=99) as pool, pytest.raises(rota.Refused, match="largest host"):
        pool.submit(abs, 1).result()


def test_calls_survive_a_restart_of_the_gateway(cluster):
    with cluster.api.executor() as pool:
        future = pool.submit(gated_call(), "a")
        until(lambda: lines("a.started"))
        cluster.kill("gateway")
        open_gate("a")
        assert future.result() == "a"
    assert len(lines("a.started")) == 1


def test_a_requeued_worker_does_not_repeat_its_call(cluster):
    with cluster.api.executor() as pool:
        future = pool.submit(gated_call(), "a")
        cluster.rota("requeue", until(lambda: lines("a.started"))[0])
        assert isinstance(future.exception(), rota.WorkerLost)
    assert len(lines("a.started")) == 1


def test_an_exception_that_cannot_be_changed_comes_back(cluster):
    @dataclass(frozen=True)
    class Frozen(Exception):
        pass

    def fail():
        raise Frozen

    with cluster.api.executor() as pool:
        assert isinstance(pool.submit(fail).exception(), Frozen)


def test_what_calls_print_reaches_the_programs_own_streams(cluster, capsys):
    def chatter(word):
        print(word, "é")
        os.system("echo from a child >&2")

    with cluster.api.executor(1) as pool:
        pool.submit(chatter, "hello").result()
        assert capsys.readouterr() == ("hello é\n", "from a child\n")
        waiting = pool.submit(os.system, "echo meanwhile; " + gated("call"))
        until(lambda: capsys.readouterr().out == "meanwhile\n")
        open_gate("call")
        assert waiting.result() == 0


@pytest.mark.parametrize("how", ["exit", "kill", "memory"])
def test_only_the_call_that_kills_its_worker_fails(cluster, how):
    def call(number):
        with open("runs", "a") as runs:
            print(number, file=runs)
        if number == 150 and how == "exit":
            os._exit(0)
        if number == 150 and how == "kill":
            os.killpg(0, signal.SIGKILL)
        if number == 150:
            held = b"x" * (600 << 20)
            time.sleep(len(held))
        return number

    with cluster.api.executor(1, memory="200M") as pool:
        futures = [pool.submit(call, number) for number in range(300)]
    assert [at for at, future in enumerate(futures) if future.exception()] == [150]
    assert isinstance(futures[150].exception(), rota.WorkerLost)
    assert ("memory limit" in str(futures[150].exception())) == (how == "memory")
    assert sorted(map(int, lines("runs"))) == list(range(300))


@pytest.mark.parametrize("child_exits", [True, False])
def test_a_process_that_a_call_forks_hands_in_no_outcomes(cluster, child_exits):
    def call(number):
        with open("runs", "a") as runs:
            print(number, file=runs)
        if number != 100:
            return number
        if pid := os.fork():
            return number + os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if child_exits:
            raise SystemExit(0)
        return -1

    with cluster.api.executor(1) as pool:
        assert list(pool.map(call, range(300))) == list(range(300))
    assert len(lines("runs")) == 300


@pytest.mark.parametrize("ending", [SystemExit(0), KeyboardInterrupt()])
def test_a_function_that_exits_does_not_end_its_caller(cluster, ending):
    def leave():
        raise ending

    with cluster.api.executor(1) as pool:
        for result in (pool.submit(leave).result, cluster.api.submit(leave).result):
            try:
                result()
            except BaseException as error:
                raised = error
            assert isinstance(raised, rota.JobFailed)
            assert type(ending).__name__ in str(raised)
