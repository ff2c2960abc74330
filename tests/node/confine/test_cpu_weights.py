import os
import time
from pathlib import Path

import psutil
import pytest

from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import UpdateTickets
from rota.node import processes
from rota.node.confine.cpu_weights import CpuWeights, WeightedTask, WeightMethod
from tests.support.keeper import python
from tests.support.waiting import lines, pid_in, until

THREADS = """
import os, threading, time
threading.Thread(target=time.sleep, args=[600]).start()
print(os.getpid(), file=open("{}", "w"))
"""
INTERACTIVE = """
import os, pty, time
_, terminal = pty.openpty()
os.open(os.ttyname(terminal), os.O_RDWR)
name = "foreground" if os.fork() else os.setpgid(0, 0) or "background"
print(os.getpid(), file=open(name, "w"))
time.sleep(600)
"""


def nice_values(pid):
    return {
        os.getpriority(os.PRIO_PROCESS, thread) - os.nice(0) for thread in processes.threads(pid)
    }


def weight_of(keeper, pid):
    """The weight that the kernel gives a task, by whatever means this host has, up to 1."""
    means = keeper.arrange().cpu_steering
    if means == "cgroup":
        statuses = (keeper.spool.status(path.name) for path in keeper.spool.shepherds.iterdir())
        version, _, folder = next(each["cgroup"] for each in statuses if each.get("pid") == pid)
        name, most = ("cpu.shares", 102400) if version == 1 else ("cpu.weight", 10000)
        return int(Path(folder, name).read_text()) / most
    if means == "autogroup":
        return 1.25 ** -int(lines(f"/proc/{pid}/autogroup")[0].split()[-1])
    return 1.25 ** -max(nice_values(pid))


def test_weights_follow_tickets_only_when_asked_to(keeper):
    first = keeper.start(python(THREADS.format(3)), tickets=3, resources=Resources(cpus=1))
    second = keeper.start(python(THREADS.format(1)), tickets=1, resources=Resources(cpus=2))
    pids = [pid_in("3"), pid_in("1")]

    def weights_are(*expected):
        return [weight_of(keeper, pid) for pid in pids] == pytest.approx(expected, rel=0.05)

    by_default = (0.001, 0.002) if keeper.arrange().cpu_steering == "cgroup" else (1, 1)
    assert weights_are(*by_default)
    means = keeper.arrange(reprioritize=True).cpu_steering
    until(lambda: weights_are(1, 1 / 3))
    if means != WeightMethod.NICE_ONE_WAY:
        keeper.send(UpdateTickets({first: 1, second: 3}))
        until(lambda: weights_are(1 / 3, 1))
        keeper.arrange(reprioritize=False)
        until(lambda: weights_are(*by_default))


def test_a_task_does_not_inherit_the_weight_of_the_one_before_it(keeper):
    if keeper.arrange().cpu_steering != "cgroup":
        pytest.skip("needs cgroups with a CPU controller")
    keeper.report(keeper.start("true", resources=Resources(cpus=8)))
    keeper.start(python(THREADS.format("a")), resources=Resources(cpus=3))
    assert weight_of(keeper, pid_in("a")) == pytest.approx(0.003, rel=0.05)


def is_asleep(pid):
    threads = map(psutil.Process, processes.threads(pid))
    return all(thread.status() != psutil.STATUS_RUNNING for thread in threads)


def steer_by_nice(*tasks):
    # A task's weight is split among its busy threads, and one that is still starting is busy.
    until(lambda: all(is_asleep(pid) for _, pid in tasks))
    means = WeightMethod.NICE if os.geteuid() == 0 else WeightMethod.NICE_ONE_WAY
    families = [[processes.find(pid), *processes.descendants(pid)] for _, pid in tasks]
    steered = [
        WeightedTask(tickets, 1, 0, 0, pid, family, None)
        for (tickets, pid), family in zip(tasks, families, strict=True)
    ]
    CpuWeights(means).update(dict(enumerate(steered)), time.monotonic())


def test_nice_is_set_for_each_thread(plain_keeper):
    for name in "ab":
        plain_keeper.start(python(THREADS.format(name)))
    steer_by_nice((3, pid_in("a")), (1, pid_in("b")))
    assert (nice_values(pid_in("a")), nice_values(pid_in("b"))) == ({0}, {5})


def test_an_interactive_task_keeps_the_best_value_in_the_foreground(plain_keeper):
    plain_keeper.start(python(THREADS.format("a"))), plain_keeper.start(python(INTERACTIVE))
    background = pid_in("background")
    steer_by_nice((3, pid_in("a")), (1, pid_in("foreground")))
    assert (nice_values(pid_in("foreground")), nice_values(background)) == ({0}, {5})
