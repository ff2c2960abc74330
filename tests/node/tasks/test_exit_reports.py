"""The tasks that a host ends by itself, and what it then writes in their logs."""

import os
import signal
from pathlib import Path

import pytest

from rota.model.jobs.limits import Limits
from rota.model.jobs.request import Resources
from rota.model.messages import host_orders
from tests.support.keeper import python
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

MIB = 1 << 20


def holding(size, name):
    return python(f"""
        import os, time
        held = b"x" * {size}
        open("{name}.holds", "w").close()
        while not os.path.exists("{name}.open"):
            time.sleep(0.02)
    """)


@pytest.mark.parametrize(
    ("command", "fields", "flag"),
    [
        ("printf unfinished; sleep 600", {"time_limit": 0.3}, "--time"),
        ("while :; do :; done", {"limits": Limits(cpu_time=0.2)}, "--cpu-time"),
        ("sleep 600", {"limits": Limits(soft_time=0.1)}, "--soft-time"),
        (holding(400 * MIB, "job"), {"resources": Resources(1, 64 * MIB)}, "--memory"),
    ],
)
def test_the_last_line_of_the_log_says_which_limit_ended_the_task(keeper, command, fields, flag):
    report = keeper.run(command, **fields)
    assert report.cause.message.endswith(f"ask for more with {flag}")
    assert lines("rota-1.out")[-1] == f"rota: {report.cause.message}"


def test_so_it_does_for_a_task_whose_shepherd_died(plain_keeper):
    attempt = plain_keeper.start(gated("job"))
    pid_in("job.started")
    os.kill(plain_keeper.shepherd_of(attempt)["shepherd"], signal.SIGKILL)
    report = plain_keeper.report(attempt)
    assert lines("rota-1.out") == [f"rota: {report.cause.message}"]


def test_a_task_that_ends_by_itself_has_only_its_own_output(plain_keeper):
    plain_keeper.run("echo own; exit 3")
    assert lines("rota-1.out") == ["own"]


@pytest.mark.parametrize("first", ["greedy", "modest"])
def test_the_task_that_takes_memory_which_another_has_reserved_is_the_one_that_dies(keeper, first):
    keeper.send(host_orders.ApplySettings(keeper._settings, memory=1024 * MIB))
    sizes = {"greedy": (500 * MIB, 0), "modest": (100 * MIB, 800 * MIB), "small": (MIB, 0)}
    attempts = {}
    for name in dict.fromkeys([first, "small", "greedy", "modest"]):
        used, reserved = sizes[name]
        attempts[name] = keeper.start(holding(used, name), resources=Resources(1, reserved))
        if name == first:
            until(Path(f"{name}.holds").exists)

    cause = keeper.report(attempts.pop("greedy")).cause
    assert cause.code == "memory_limit"
    assert "only 224M of its host's memory was not reserved" in cause.message
    for name, attempt in attempts.items():
        open_gate(name)
        assert keeper.report(attempt).exit_code == 0


@pytest.mark.parametrize("keeper_lives", [True, False])
def test_a_retryable_task_is_ended_once_its_host_is_out_of_touch(plain_keeper, keeper_lives):
    from rota.node.shepherd import host_lease

    plain_keeper.send(host_orders.RenewLeases(host_lease.now() + 3600))
    leased, other = plain_keeper.start(gated("leased"), lease=1.0), plain_keeper.start(gated("b"))
    pids = pid_in("leased.started"), pid_in("b.started")
    plain_keeper.send(host_orders.RenewLeases(host_lease.now()))
    plain_keeper.arrange()
    if not keeper_lives:
        plain_keeper.kill()
    until(lambda: not is_alive(pids[0]))
    assert is_alive(pids[1])

    open_gate("b")
    ends = plain_keeper.ends(leased, other)
    assert [end.cause and end.cause.code for end in ends] == ["lease_expired", None]
    assert "no word from the scheduler" in lines("rota-1.out")[-1]


def test_no_lease_runs_out_while_the_cluster_is_stopped(plain_keeper):
    plain_keeper.send(host_orders.LiftLeases([]), host_orders.RenewLeases(0.0))
    assert plain_keeper.run("true", lease=1.0).exit_code == 0
    plain_keeper.connect()
    plain_keeper.send(host_orders.RenewLeases(0.0))
    report = plain_keeper.run("touch ran", lease=1.0)
    assert (report.cause.code, Path("ran").exists()) == ("lease_expired", False)
