"""How a preempted task is warned and ended, under a real keeper."""

import signal
import sys

from rota.model.jobs.limits import Limits
from rota.model.messages.host_orders import Stop, Suspend
from tests.support.waiting import is_alive, lines, pid_in, until

LOOP = "echo $$ >pid; while :; do sleep 0.05; done"
LONG = 600  # a grace time that no test waits for


def preempt(keeper, command, grace, **fields):
    attempt = keeper.start(command, **fields)
    pid = pid_in("pid")
    keeper.send(Stop(attempt, why="it was preempted", grace=grace))
    return attempt, pid


def test_a_task_gets_its_own_warning_signal_and_runs_again_even_after_status_0(keeper):
    limits = Limits(signal=(int(signal.SIGUSR2), 10))
    command = f"trap 'echo usr1 >>got' USR1; trap 'echo usr2 >>got; exit 0' USR2; {LOOP}"
    attempt, _ = preempt(keeper, command, LONG, limits=limits, time_limit=3600)
    report = keeper.report(attempt)
    assert (report.exit_code, report.cause.code, lines("got")) == (0, "stopped", ["usr2"])


def test_a_task_that_handles_sigusr1_is_warned_once_and_killed_after_the_grace_time(keeper):
    command = f"trap 'echo usr1 >>got' USR1; trap '' TERM; {LOOP}"
    attempt, pid = preempt(keeper, command, 2, kill_grace=LONG)
    until(lambda: lines("got"))
    keeper.send(Stop(attempt, grace=LONG))  # The scheduler repeats the order after a restart.
    report = keeper.report(attempt)
    assert (report.exit_code, report.cause.message) == (137, "it was preempted")
    assert lines("got") == ["usr1"]
    assert not is_alive(pid)


def test_any_other_task_gets_sigterm_and_the_whole_grace_time_even_if_its_wrapper_dies(keeper):
    child = f"trap 'sleep 1; echo saved >got; exit' TERM; {LOOP}"
    attempt, _ = preempt(keeper, ["/bin/sh", "-c", 'sh -c "$0"; true', child], LONG)
    assert keeper.report(attempt).cause.code == "stopped"
    assert lines("got") == ["saved"]


def test_a_cancellation_cuts_the_grace_time_short(keeper):
    attempt, _ = preempt(keeper, f"trap 'echo term >>got' TERM; {LOOP}", LONG)
    until(lambda: lines("got"))
    assert keeper.stop(attempt).exit_code == 137


def test_a_helper_that_catches_every_signal_does_not_keep_sigterm_from_the_task(keeper):
    """Programs in Go are like that. One runs beside every job that uses Weights & Biases."""
    helper = (
        "import os, signal, time\n"
        "for number in set(range(1, 32)) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM}:\n"
        "    signal.signal(number, lambda *_: None)\n"
        "print(os.getpid(), file=open('pid', 'w'), flush=True)\n"
        "time.sleep(600)"
    )
    script = """trap 'echo saved >got; exit' TERM; "$0" -c "$1" & wait"""
    attempt, _ = preempt(keeper, ["/bin/sh", "-c", script, sys.executable, helper], LONG)
    keeper.report(attempt)
    assert lines("got") == ["saved"]


def test_a_suspension_does_not_stop_the_grace_time(keeper):
    """A scheduler that has restarted suspends again a task that the warning has resumed."""
    attempt, _ = preempt(keeper, f"trap 'echo usr1 >>got' USR1; {LOOP}", 1)
    keeper.send(Suspend(attempt, True))
    assert keeper.report(attempt).cause.code == "stopped"
