"""What the kernel enforces under cgroups of version 2. `scripts/test-vm` has a host with them."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from rota.model.jobs.limits import Limits, memory_ceiling
from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import QueueScripts, Suspend
from rota.model.messages.host_reports import StillOnHost
from rota.node.confine.core_binding import read_numa_nodes
from tests.support.keeper import python
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

pytestmark = pytest.mark.slow
MIB = 1 << 20
SMALL = Resources(memory=64 * MIB)
SLOW_EPILOG = QueueScripts(None, "sleep 0.5; touch epilog", 600.0)


@pytest.fixture
def keeper(plain_keeper):
    if plain_keeper.arrange(cgroups=True).memory_enforcement != "cgroup v2":
        pytest.skip("this user cannot have cgroups of version 2 here")
    return plain_keeper


def cgroup_of(pid):
    return Path("/sys/fs/cgroup" + lines(f"/proc/{pid}/cgroup")[0].removeprefix("0::"))


def test_a_task_has_a_group_to_itself_inside_the_delegated_unit(keeper):
    keeper.start(gated("a"))
    group = cgroup_of(pid_in("a.started"))
    unit = group.parent.parent
    ask = ["systemctl", "--user" if os.getuid() else "--system", "show", "-pDelegate", unit.name]
    assert subprocess.check_output(ask) == b"Delegate=yes\n"
    assert cgroup_of(keeper.inventory.keeper_pid) == unit / "rota-daemons"
    assert lines(unit / "cgroup.type") == ["domain"]
    shepherd = psutil.Process(pid_in("a.started")).ppid()
    until(lambda: cgroup_of(shepherd) == unit / "rota-daemons")


def test_a_task_over_its_memory_does_not_swap_and_is_killed_whole_with_its_peak(keeper):
    """The keeper is away, so the kernel alone acts. No one process is over the limit."""
    assert psutil.swap_memory().free > 512 * MIB
    grow = 'held=$(head -c 20M /dev/zero | tr "\\0" x); sleep 600'
    line = f"sleep 600 & {gated('a')}; for each in 1 2 3 4 5 6; do ({grow}) & done; wait"
    attempt = keeper.start(line, resources=SMALL, scripts=SLOW_EPILOG)
    pid_in("a.started")
    keeper.kill()
    open_gate("a")
    until(lambda: not keeper.spool.is_busy)
    (report,) = keeper.ends(attempt)
    assert (report.cause.code, report.exit_code) == ("memory_limit", 137)
    assert ("it used 96M" in report.cause.message, Path("epilog").exists()) == (True, True)
    assert report.usage.max_rss == memory_ceiling(SMALL.memory)
    assert keeper.run("true", resources=SMALL).cause is None


def test_a_shortage_above_the_task_is_not_blamed_on_its_own_limit(keeper):
    code = "import os, time\nprint(os.getpid(), file=open('pid', 'w'), flush=True)\n"
    code += "while not os.path.exists('a.open'): time.sleep(0.05)\nb'x' * (200 << 20)"
    attempt = keeper.start(python(code), resources=Resources(memory=1024 * MIB))
    (cgroup_of(pid_in("pid")).parent / "memory.max").write_text("64M")
    open_gate("a")
    cause = keeper.report(attempt).cause
    assert (cause.code, "ran out of memory" in cause.message) == ("signal", True)


def test_a_fork_bomb_harms_only_itself(keeper):
    keeper.arrange(processes_per_cpu=30)
    bomb = """
        import os, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            try:
                os.fork()
            except BlockingIOError:
                print(os.getpid(), file=open("refused", "a"), flush=True)
                time.sleep(0.5)
    """
    attempt = keeper.start(python(bomb))
    group = cgroup_of(pid_in("refused"))
    assert lines(group / "pids.current") == ["30"]
    assert keeper.run("for each in $(seq 20); do sleep 0.1 & done; wait").exit_code == 0
    assert keeper.stop(attempt).exit_code == 137
    assert not group.exists()

    cause = keeper.run(python("import os, time\nwhile os.fork(): pass\ntime.sleep(600)")).cause
    assert (cause.code, "may have at most 30" in cause.message) == ("process_limit", True)
    assert keeper.run("exit 1").cause is None


def test_all_tasks_together_leave_room_for_other_processes(keeper):
    keeper.start(gated("a"), resources=Resources(cpus=1000))
    group = cgroup_of(pid_in("a.started"))
    one, all_tasks = (int(lines(each / "pids.max")[0]) for each in (group, group.parent))
    assert one < all_tasks < int(lines("/proc/sys/kernel/threads-max")[0])


def test_a_suspended_task_is_frozen_and_no_signal_wakes_it(keeper):
    attempt = keeper.start(gated("a"), resources=SMALL)
    group = cgroup_of(pid := pid_in("a.started"))
    keeper.send(Suspend(attempt, True))
    keeper.report(attempt, StillOnHost)
    os.kill(pid, signal.SIGCONT)
    open_gate("a")
    until(lambda: "frozen 1" in lines(group / "cgroup.events"))
    assert lines(group / "memory.swap.max") == ["max"]
    keeper.send(Suspend(attempt, False))
    assert keeper.report(attempt).exit_code == 0


def test_a_task_that_is_killed_while_frozen_gets_its_epilog(keeper):
    attempt = keeper.start("echo $$ >pid; exec sleep 600", scripts=SLOW_EPILOG)
    pid = pid_in("pid")
    keeper.send(Suspend(attempt, True))
    keeper.report(attempt, StillOnHost)
    os.kill(pid, signal.SIGKILL)
    assert (keeper.report(attempt).exit_code, Path("epilog").exists()) == (137, True)


def test_a_frozen_task_is_killed_when_its_shepherd_dies(keeper):
    attempt = keeper.start(gated("a"))
    pid = pid_in("a.started")
    keeper.send(Suspend(attempt, True))
    keeper.report(attempt, StillOnHost)
    psutil.Process(pid).parent().kill()
    assert keeper.report(attempt).cause.code == "shepherd_lost"
    assert not is_alive(pid)


def test_a_bound_task_cannot_leave_its_cores_which_are_in_one_numa_node(keeper):
    keeper.start(gated("a"), limits=Limits(bind=True))
    if not (cgroup_of(pid_in("a.started")) / "cpuset.cpus").exists():
        pytest.skip("systemd has not delegated the cpuset controller to this user")
    escape = "import os; os.sched_setaffinity(0, range(999)); print(*os.sched_getaffinity(0))"
    keeper.run(python(escape), resources=Resources(cpus=2), limits=Limits(bind=True))
    cores, node_of = set(map(int, lines("rota-2.out")[0].split())), read_numa_nodes()
    assert (len(cores), len({node_of[core] for core in cores})) == (2, 1)
    assert not cores & os.sched_getaffinity(pid_in("a.started"))
    keeper.run(python("import os; print(len(os.sched_getaffinity(0)))"))
    assert lines("rota-3.out") == [str(len(os.sched_getaffinity(0)))]


def test_the_hosts_group_is_made_again_after_systemd_has_removed_it(keeper):
    attempt = keeper.start(gated("a"))
    group = cgroup_of(pid := pid_in("a.started"))
    until(lambda: lines(group / "memory.oom.group") == ["1"])  # Its shepherd has left it.
    keeper.stop(attempt)
    group.parent.rmdir()
    keeper.connect()
    keeper.start(gated("b"))
    assert (is_alive(pid), cgroup_of(pid_in("b.started")).parent) == (False, group.parent)


def test_a_task_gets_its_own_limits_after_a_short_one_with_others(keeper):
    show = 'read line </proc/self/cgroup; read most <"/sys/fs/cgroup${line#0::}/memory.max"'
    for memory in (64, 64, 0, 128, 64):
        keeper.run(f"{show}; echo $most >>limits", resources=Resources(memory=memory * MIB))
    assert lines("limits") == [*[str(96 * MIB)] * 2, "max", str(160 * MIB), str(96 * MIB)]
