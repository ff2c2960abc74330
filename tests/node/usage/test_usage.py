import os
import subprocess
import sys
from pathlib import Path

import pytest

from rota.model.errors import Refused
from rota.model.messages.host_orders import Suspend
from rota.model.messages.host_reports import StillOnHost
from rota.node.keeper.query_server import Charge
from tests.support.keeper import python
from tests.support.waiting import gated, lines, open_gate, pid_in, until

MIB = 1 << 20

# Each burner notes its own CPU clock as the last thing that it does.
PRELUDE = """
import os, signal, time
def burn(seconds):
    while time.process_time() < seconds:
        pass
def note():
    with open("clocks", "a") as clocks:
        print(time.process_time(), file=clocks)
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.05)
"""


def program(code):
    return python(PRELUDE + code)


def clocks():
    return sum(map(float, lines("clocks")))


@pytest.fixture
def start_up(plain_keeper):
    """The CPU time of a program that does nothing, which is considerable in a VM."""
    return plain_keeper.run(program("")).usage.cpu_seconds


def test_an_orphan_that_hides_is_charged_to_within_3_percent(plain_keeper, start_up):
    hide = f"""
if not os.fork():
    os.setsid()
    if not os.fork():
        code = {PRELUDE + "burn(1.5); note(); os._exit(0)"!r}
        os.execve({sys.executable!r}, ["innocent", "-I", "-S", "-c", code], {{}})
    os._exit(0)
wait_for("clocks")
wait_for("a.open")
note()
os._exit(0)
"""
    attempt = plain_keeper.start(program(hide))
    until(lambda: lines("clocks"))
    so_far = plain_keeper.inspect(attempt).live.usage.cpu_seconds
    assert so_far == pytest.approx(clocks() + start_up, abs=0.1 + start_up)
    open_gate("a")
    total = plain_keeper.report(attempt).usage.cpu_seconds
    assert total == pytest.approx(clocks(), rel=0.03, abs=start_up)


def test_a_thousand_short_children_are_charged_to_within_3_percent(plain_keeper):
    """The parent reads each child's clock once it has ended, so that its exit counts too."""
    spawn = """
total = 0
for _ in range(1000):
    if not (child := os.fork()):
        burn(0.002)
        os._exit(0)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    total += time.clock_gettime(~child << 3 | 2)
open("clocks", "a").write(f"{total}\\n")
note()
os._exit(0)
"""
    usage = plain_keeper.run(program(spawn)).usage  # it waits for none, so all become orphans
    assert clocks() > 2
    assert usage.cpu_seconds == pytest.approx(clocks(), rel=0.03)


def test_a_child_that_nobody_waits_for_is_charged_as_far_as_it_was_seen(plain_keeper, start_up):
    careless = """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if not os.fork():
    burn(0.5); note(); wait_for("a.open"); os._exit(0)
wait_for("b.open")
"""
    attempt = plain_keeper.start(program(careless))
    until(lambda: lines("clocks"))
    assert plain_keeper.inspect(attempt).live.current.process_count == 2
    open_gate("a")
    until(lambda: plain_keeper.inspect(attempt).live.current.process_count == 1)
    open_gate("b")
    total = plain_keeper.report(attempt).usage.cpu_seconds
    assert total == pytest.approx(0.5 + start_up, abs=0.15 + start_up / 2)


def test_shared_pages_count_once_and_the_peak_outlives_the_keeper(plain_keeper):
    share = """
shared = b"x" * (100 << 20)
for _ in range(3):
    if not os.fork():
        own = b"y" * (20 << 20)
        note(); wait_for("a.open"); os._exit(0)
wait_for("a.open")
"""
    attempt = plain_keeper.start(program(share))
    until(lambda: len(lines("clocks")) == 3)
    plain_keeper.arrange()
    current = plain_keeper.inspect(attempt).live.current
    assert 160 * MIB < current.rss < 190 * MIB
    assert current.vmem > 400 * MIB

    plain_keeper.kill()
    open_gate("a")
    until(lambda: not plain_keeper.spool.is_busy)
    (report,) = plain_keeper.connect().ended
    assert (160 * MIB < report.usage.max_rss < 190 * MIB, report.usage.max_processes) == (True, 4)


def test_a_peak_between_samples_is_kept(plain_keeper):
    assert plain_keeper.run(python("b'x' * (200 << 20)")).usage.max_rss > 200 * MIB


def test_writes_to_disk_are_counted(plain_keeper):
    if "tmpfs" in subprocess.check_output(["stat", "-f", "-c%T", "."], text=True):
        pytest.skip("the test's folder is not on a disk")
    attempt = plain_keeper.start(f"head -c 8M /dev/zero >data; {gated('a')}")
    pid_in("a.started")
    assert 8 * MIB <= plain_keeper.inspect(attempt).live.usage.written_bytes < 9 * MIB
    open_gate("a")
    assert 8 * MIB <= plain_keeper.report(attempt).usage.written_bytes < 9 * MIB


def test_processes_are_marked_foreground_or_background(plain_keeper):
    attempt = plain_keeper.start("(setsid sleep 601 &); sleep 602; true")

    def places():
        return {each.command: each.foreground for each in plain_keeper.inspect(attempt).processes}

    until(lambda: {"sleep 601", "sleep 602"} <= places().keys())
    found = places()  # the first look may have read a group before `setsid`, and a name after it
    assert (found["sleep 601"], found["sleep 602"]) == (False, True)


@pytest.fixture
def outsider():
    """Starts a process as another daemon would."""
    started = []
    yield lambda code: started.append(subprocess.Popen(program(code))) or started[-1].pid
    for process in started:
        process.kill()
        process.wait()


def charge(keeper, attempt, **fields):
    keeper.inspect(attempt)
    keeper.ask(Charge(attempt, **fields))


def test_an_adopted_process_counts_once_for_one_task(plain_keeper, outsider, start_up):
    first, second = plain_keeper.start(["sleep", "600"]), plain_keeper.start(["sleep", "600"])
    plain_keeper.inspect(first), plain_keeper.inspect(second)
    pid = outsider("burn(0.6); note(); time.sleep(600)")
    charge(plain_keeper, first, pid=pid), charge(plain_keeper, first, pid=pid)
    with pytest.raises(Refused, match="belongs to a job"):
        charge(plain_keeper, second, pid=pid)

    until(lambda: lines("clocks"))
    assert plain_keeper.stop(first).usage.cpu_seconds == pytest.approx(0.6, abs=0.1 + start_up)
    charge(plain_keeper, second, pid=pid)
    assert plain_keeper.inspect(second).processes[-1].adopted
    assert plain_keeper.stop(second).usage.cpu_seconds < 0.1 + start_up / 2


def test_a_task_adopts_only_what_is_its_owners_and_nobodys(plain_keeper, outsider):
    attempt, _ = plain_keeper.start(["sleep", "600"]), plain_keeper.start(gated("a"))
    strangers = 1 if os.getuid() else outsider("import os; os.setuid(65534); time.sleep(600)")
    until(
        lambda: Path(f"/proc/{strangers}/status").read_text().count(f"Uid:\t{os.getuid()}\t") == 0
    )
    for fields, message in [
        ({"pid": strangers}, "another user's"),
        ({"pid": pid_in("a.started")}, "belongs to a job"),
        ({"pid": plain_keeper.inventory.keeper_pid}, "or to rota"),
        ({"pid": int(Path("/proc/sys/kernel/pid_max").read_text())}, "no process"),
    ]:
        with pytest.raises(Refused, match=message):
            charge(plain_keeper, attempt, **fields)


def test_a_reported_utilisation_is_added_for_as_long_as_it_holds(plain_keeper, outsider):
    attempt = plain_keeper.start(["sleep", "600"])
    charge(plain_keeper, attempt, cpus=0.5 * 8)
    before = plain_keeper.inspect(attempt).live
    after = until(
        lambda: (
            (live := plain_keeper.inspect(attempt).live).run_seconds > before.run_seconds + 0.5
            and live
        )
    )
    gained = after.usage.cpu_seconds - before.usage.cpu_seconds
    assert gained == pytest.approx(4 * (after.run_seconds - before.run_seconds), rel=0.02)
    with pytest.raises(Refused, match="not both ways"):
        charge(plain_keeper, attempt, pid=outsider("time.sleep(600)"))
    assert plain_keeper.stop(attempt).usage.cpu_seconds >= after.usage.cpu_seconds - 0.02


def test_a_reported_utilisation_stands_still_during_suspension(plain_keeper):
    attempt = plain_keeper.start(["sleep", "600"])
    charge(plain_keeper, attempt, cpus=100)
    plain_keeper.send(Suspend(attempt, True))
    plain_keeper.report(attempt, StillOnHost)
    before = plain_keeper.inspect(attempt).live.usage.cpu_seconds
    until(lambda: plain_keeper.inspect(attempt).live.usage.suspended_seconds > 0.3)
    assert plain_keeper.inspect(attempt).live.usage.cpu_seconds == pytest.approx(before, abs=0.5)
