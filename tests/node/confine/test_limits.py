import os
import signal
import subprocess
from glob import glob
from pathlib import Path

import psutil
import pytest

from rota.model.jobs.limits import Limits
from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import Suspend, Warn
from rota.model.messages.host_reports import StillOnHost
from rota.node import processes
from tests.support.keeper import python
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

MIB = 1 << 20
SMALL = Resources(memory=256 * MIB)
MAP = "import mmap\narea = mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)\n"
TOUCH = MAP + "for page in range(0, 4 << 30, 4096): area[page] = 1"
SPIN = "while :; do :; done"


def test_memory_that_is_mapped_but_not_touched_is_free(keeper):
    code = MAP + "import os, time\nopen('mapped', 'w')\n"
    code += "while not os.path.exists('a.open'): time.sleep(0.02)"
    attempt = keeper.start(python(code), resources=SMALL)
    until(Path("mapped").exists)
    assert keeper.inspect(attempt).live.current.vmem > 4 << 30
    open_gate("a")
    report = keeper.report(attempt)
    assert (report.exit_code, report.cause) == (0, None)


def test_the_page_cache_is_not_a_tasks_memory_even_where_it_is_mapped(keeper):
    if "tmpfs" in subprocess.check_output(["stat", "-f", "-c%T", "."], text=True):
        pytest.skip("the test's folder is not on a disk")
    code = """
        import mmap, os, time
        os.system("head -c 100M /dev/zero >data")
        area = mmap.mmap(os.open("data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        sum(area[page] for page in range(0, len(area), 4096))
        open("read", "w")
        while not os.path.exists("a.open"): time.sleep(0.05)
    """
    attempt = keeper.start(python(code), resources=Resources(memory=48 * MIB))
    until(Path("read").exists)
    assert keeper.inspect(attempt).live.current.rss < 16 * MIB
    open_gate("a")
    report = keeper.report(attempt)
    assert (report.exit_code, report.cause, report.usage.max_rss < 32 * MIB) == (0, None, True)


def test_touching_it_is_killed_with_the_cause(keeper):
    report = keeper.run(python(TOUCH), resources=SMALL)
    assert (report.cause.code, report.exit_code > 128) == ("memory_limit", True)
    assert report.cause.message.endswith(
        "over its memory limit of 256M; ask for more with --memory"
    )
    assert keeper.run(python("b'x' * (400 << 20)")).exit_code == 0  # the limit has gone with it


def test_a_task_that_grows_on_through_its_grace_time_is_killed(keeper):
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + TOUCH
    report = keeper.run(python(code + "\nsignal.pause()"), resources=SMALL, kill_grace=600)
    assert (report.cause.code, report.exit_code) == ("memory_limit", 137)


def test_memory_counts_over_the_family_and_a_small_excess_can_be_caught(keeper):
    code = """
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: os._exit(os.write(1, b"saved\\n")))
        os.fork()
        held = b"x" * (135 << 20)
        while True:  # signal.pause() would sleep through a signal that came on the line before
            time.sleep(0.02)
    """
    report = keeper.run(python(code), resources=SMALL, kill_grace=60)
    assert (report.cause.code, lines("rota-1.out")[:-1]) == ("memory_limit", ["saved"] * 2)


def test_cpu_time_counts_over_the_family(keeper):
    report = keeper.run(f"({SPIN}) & {SPIN}", limits=Limits(cpu_time=0.6))
    assert report.cause.code == "cpu_time_limit"
    assert "CPU time limit of 0.6s; ask for more with --cpu-time" in report.cause.message
    assert 0.6 <= report.usage.cpu_seconds < 3


SOFT_LIMITS = [
    ("soft_time", 0.5, "USR1"),
    ("soft_cpu_time", 0.3, "XCPU"),
    ("soft_memory", 30 * MIB, "XCPU"),
]
GROW_AND_SPIN = "held = b'x' * (60 << 20)\nwhile True: pass"


@pytest.mark.parametrize(("option", "value", "name"), SOFT_LIMITS)
def test_a_soft_limit_can_be_caught_and_is_the_cause_if_it_is_not(keeper, option, value, name):
    limits = Limits(**{option: value})
    catch = f"import os, signal; signal.signal(signal.SIG{name}, lambda *_: os._exit(0))\n"
    caught = keeper.run(python(catch + GROW_AND_SPIN), limits=limits)
    assert (caught.exit_code, caught.cause) == (0, None)
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    assert (
        keeper.run(python(no_core + GROW_AND_SPIN), limits=limits).cause.code == f"{option}_limit"
    )


def test_a_warning_reaches_the_program_and_spares_its_wrapper(plain_keeper):
    line = "sh -c 'trap \"echo warned; exit\" USR2; while :; do sleep 0.02; done'; echo after"
    limits = Limits(signal=(int(signal.SIGUSR2), 599.5))
    report = plain_keeper.run(line, time_limit=600, limits=limits)
    assert (report.exit_code, lines("rota-1.out")) == (0, ["warned", "after"])
    uncaught = plain_keeper.run(["sleep", "600"], time_limit=600, limits=limits).cause
    assert (
        "it did not catch SIGUSR2, sent 9m59.5s before it reached its time limit"
        in uncaught.message
    )


def test_suspension_reaches_every_process_and_stops_the_clock(keeper):
    line = "setsid sleep 600 & echo $! >daemon; exec sleep 600"
    attempt = keeper.start(line, time_limit=2)
    daemon = psutil.Process(pid_in("daemon"))
    keeper.send(Suspend(attempt, True))
    keeper.report(attempt, StillOnHost)
    assert {each.state for each in keeper.inspect(attempt).processes} == {"T"}

    keeper.kill()
    assert keeper.connect().suspended == [attempt]
    until(lambda: keeper.inspect(attempt).live.usage.suspended_seconds > 2)
    keeper.send(Suspend(attempt, False))
    keeper.report(attempt, StillOnHost)
    assert daemon.status() != psutil.STATUS_STOPPED

    report = keeper.report(attempt)
    assert report.cause.code == "time_limit"
    assert report.ended_at - report.started_at - report.usage.suspended_seconds >= 2


def test_a_suspended_task_can_be_stopped_and_gets_its_signal(plain_keeper):
    attempt = plain_keeper.start(f"trap 'exit 9' TERM; {gated('a')}", kill_grace=600)
    pid_in("a.started")
    plain_keeper.send(Suspend(attempt, True))
    plain_keeper.report(attempt, StillOnHost)
    assert plain_keeper.stop(attempt).exit_code == 9


def test_each_task_has_a_tmpdir_that_goes_with_it(plain_keeper, tmp_path):
    Path("precious").mkdir()
    Path("precious/file").touch()
    plain_keeper.arrange(scratch=str(tmp_path))
    line = (
        "echo $TMPDIR >>used; ln -s $PWD/precious $TMPDIR; cd $TMPDIR; mkdir -p a/b; chmod 0 a/b a"
    )
    assert [plain_keeper.run(line).exit_code for _ in range(2)] == [0, 0]
    used = [Path(line) for line in lines("used")]
    assert used[0] != used[1]
    assert [(path.parent, path.exists()) for path in used] == [(tmp_path, False)] * 2
    assert Path("precious/file").exists()


def test_bound_tasks_get_different_cores_and_later_ones_all(plain_keeper):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    bound = [plain_keeper.start(gated(name), limits=Limits(bind=True)) for name in "ab"]
    assert [os.sched_getaffinity(pid_in(f"{name}.started")) for name in "ab"] == [
        {cores[0]},
        {cores[1]},
    ]
    for attempt in bound:
        plain_keeper.stop(attempt)
    plain_keeper.start(gated("c"))
    assert os.sched_getaffinity(pid_in("c.started")) == set(cores)


def test_a_recycled_pid_is_never_signalled(plain_keeper):
    plain_keeper.start(gated("a"))
    earlier = processes.find(pid_in("a.started"))
    earlier.started -= 1  # as if the pid had been another process's when we looked
    earlier.signal(signal.SIGSTOP)
    open_gate("a")
    assert plain_keeper.report(1).exit_code == 0


def test_a_keeper_that_may_use_cgroups_runs_tasks_whether_or_not_it_gets_them(plain_keeper):
    plain_keeper.arrange(cgroups=True)
    assert plain_keeper.run("exit 3", resources=SMALL).exit_code == 3


def test_no_cgroup_is_left_behind(keeper):
    def ours():
        return glob(f"/sys/fs/cgroup/**/rota-{keeper.spool.id}", recursive=True)

    keeper.run("true")
    assert bool(ours()) == (keeper.arrange().memory_enforcement != "sampling")
    keeper.hang_up()
    until(lambda: not is_alive(keeper.inventory.keeper_pid))
    assert ours() == []


def test_children_that_come_and_go_do_not_count_shared_pages_again(plain_keeper):
    code = """
        import os
        held = b"x" * (150 << 20)
        while True:
            for child in [os.fork() or os._exit(0) for _ in range(4)]:
                os.waitpid(child, 0)
    """
    attempt = plain_keeper.start(python(code), resources=Resources(memory=300 * MIB))
    until(lambda: plain_keeper.inspect(attempt).live.usage.max_processes > 1)
    assert max(plain_keeper.inspect(attempt).live.current.rss for _ in range(100)) < 300 * MIB


def test_a_warning_spares_bash_with_an_exit_trap_and_reaches_a_shell_that_is_forking(plain_keeper):
    inner = "trap 'exit 0' USR1; while :; do /bin/true; done"
    wrapper = ["bash", "-c", f'trap "echo cleanup" EXIT; sh -c "{inner}"; echo after']
    assert plain_keeper.run(wrapper, limits=Limits(soft_time=1), time_limit=30).exit_code == 0
    assert lines("rota-1.out") == ["after", "cleanup"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_warning_spares_a_child_that_has_its_parents_handler_until_it_execs(plain_keeper, shell):
    loop = "echo $$ >a.started; until [ -e a.open ]; do /bin/true || echo $? >>struck; done"
    attempt = plain_keeper.start([shell, "-c", f"trap 'echo warned >>heard' USR1; {loop}"])
    pid_in("a.started")
    for count in range(1, 201):
        plain_keeper.send(Warn(attempt, signal.SIGUSR1))
        until(lambda count=count: len(lines("heard")) == count)
    open_gate("a")
    assert plain_keeper.report(attempt).exit_code == 0
    assert lines("struck") == []


def test_a_warning_reaches_a_forked_worker_that_keeps_its_parents_handler(plain_keeper):
    code = """
        import os, signal
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(7) if child == 0 else None)
        if child := os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        print(os.getpid(), file=open("a.started", "w"), flush=True)
        while True: pass
    """
    attempt = plain_keeper.start(python(code))
    pid_in("a.started")
    plain_keeper.send(Warn(attempt, signal.SIGUSR1))
    assert plain_keeper.report(attempt).exit_code == 7
