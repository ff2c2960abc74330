"""`rota step`, `rota signal` and a new time limit, on one host. tests/launch has several."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.support.cluster import ROTA
from tests.support.terminal import Terminal
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

STEP = f"{shlex.join(ROTA)} step"


def output(cluster, line, *options):
    return cluster.rota("run", *(options or ("--ranks", "2")), "--shell", line).stdout.splitlines()


def test_a_step_starts_the_jobs_ranks_and_is_listed_with_the_job(cluster):
    report = "echo $ROTA_STEP_RANK of $ROTA_STEP_SIZE with $OMP_NUM_THREADS"
    line = f"{STEP} --label sh -c '{report}' | sort"
    found = output(cluster, line, "--ranks", "2", "--rank-cpus", "2")
    assert found == ["0: 0 of 2 with 2", "1: 1 of 2 with 2"]
    shown = cluster.rota("show", cluster.api.records(all=True)[-1].id).stdout
    assert "ranks        2, each with 2 CPUs" in shown
    assert shown.splitlines()[-1].split()[:5] == ["0", "sh", "succeeded", "0", "2"]


def test_one_failure_ends_the_other_ranks_and_what_they_left_behind(cluster):
    rank = """if [ $ROTA_STEP_RANK = 0 ]; then setsid sleep 600 & echo $! > left; exec sleep 600; fi
        until [ -s left ]; do sleep 0.05; done; exit 3"""
    line = f"{STEP} sh -c {shlex.quote(rank)}; echo $?; kill -0 $(cat left) 2>&- || echo gone"
    assert output(cluster, line)[1:] == ["3", "gone"]


def test_a_rank_that_reads_no_input_does_not_hold_up_one_that_reads_it_all(cluster):
    rank = """if [ $ROTA_STEP_RANK = 0 ]; then wc -c; touch read; fi
        until [ -e read ]; do sleep 0.05; done"""
    line = f"head -c 3000000 /dev/zero | {STEP} sh -c {shlex.quote(rank)}"
    assert output(cluster, line) == ["3000000"]


def test_the_lines_of_ranks_do_not_mix_and_a_closed_pipe_ends_them(cluster):
    Path("rank.py").write_text(
        "import os\nfor _ in range(200):\n"
        "    for piece in [os.environb[b'ROTA_STEP_RANK']] * 9 + [b'\\n']: os.write(1, piece)"
    )
    line = f"{STEP} {sys.executable} rank.py | sort | uniq -c; {STEP} yes 2>&- | head -n 1"
    assert [each.split() for each in output(cluster, line)] == [
        ["200", "0" * 9],
        ["200", "1" * 9],
        ["y"],
    ]


def test_fast_output_is_not_cut_in_the_middle_of_a_line(cluster):
    line = f"{STEP} --label seq 300000 | grep -c '^[01]: [0-9]*$'"
    assert output(cluster, line) == ["600000"]


def test_a_step_inside_a_step_ends_with_it_and_closed_streams_do_no_harm(cluster):
    inner = f"{STEP} sh -c {shlex.quote(gated('inner'))} &"
    outer = f"{inner} until [ -s inner.started ]; do sleep 0.05; done"
    line = f"{STEP} --overlap sh -c {shlex.quote(outer)}; {STEP} echo no <&- >&-; {STEP} echo next"
    assert output(cluster, line, "--cpus", "1") == ["next"]


def test_each_rank_can_have_its_own_gpu(cluster):
    line = f"{STEP} --rank-gpus 1 printenv CUDA_VISIBLE_DEVICES | sort"
    assert output(cluster, line, "--ranks", "2", "--gpus", "2") == ["0", "1"]


def test_a_step_whose_command_is_killed_gives_its_cpus_back(cluster):
    line = f"""{STEP} sh -c {shlex.quote(gated("rank"))} &
        until [ -s rank.started ]; do sleep 0.05; done; kill -KILL $!; {STEP} echo next"""
    assert output(cluster, line, "--cpus", "1") == ["next"]
    assert not is_alive(pid_in("rank.started"))


def test_a_rank_does_not_outlive_the_agent_that_started_it(cluster):
    rank = "echo $PPID > agent; echo $$ > rank; exec sleep 600"
    line = f"{STEP} sh -c {shlex.quote(rank)}; echo $? > status; {gated('job')}"
    cluster.submit("--shell", line)
    pid = pid_in("rank")
    os.kill(pid_in("agent"), signal.SIGKILL)
    until(lambda: lines("status") and not is_alive(pid))
    assert lines("status") == ["255"]


@pytest.mark.parametrize(
    ("to", "expected"),
    [("handlers", ["rank", "script"]), ("steps", ["rank"]), ("command", ["script"])],
)
def test_a_signal_reaches_the_chosen_processes_once(cluster, to, expected):
    def listener(name):
        return f'trap "echo {name} >> got" USR1; {gated(name)}'

    line = f"{STEP} sh -c {shlex.quote(listener('rank'))} & {listener('script')}; wait"
    job = cluster.submit("--shell", line)
    pid_in("rank.started"), pid_in("script.started")
    cluster.rota("signal", "USR1", "--to", to, job.id)
    until(lambda: len(lines("got")) >= len(expected))
    open_gate("rank"), open_gate("script")
    assert (job.wait().state, sorted(lines("got"))) == ("succeeded", expected)


def test_a_cancelled_job_sends_each_rank_one_sigterm(cluster):
    Path("rank.py").write_text(
        "import signal, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: print('TERM', file=open('got', 'a')))\n"
        "open('up', 'w')\ntime.sleep(600)"
    )
    job = cluster.submit("--shell", f"{STEP} {sys.executable} rank.py")
    until(lambda: os.path.exists("up"))
    job.cancel()
    assert [step["state"] for step in job.wait().steps] == ["cancelled"]
    assert lines("got") == ["TERM"]


def test_a_terminal_opens_inside_a_running_job(cluster):
    job = cluster.submit("--shell", gated("job"))
    pid_in("job.started")
    terminal = Terminal([*ROTA, "step", "--job", job.id, "--pty", "sh"], cluster.env)
    terminal.expect("ready> ")
    terminal.type("echo in $ROTA_JOB_ID with $(stty size)\n")
    terminal.expect(f"in {job.id} with 31 97")
    terminal.type("exit 5\n")
    assert terminal.process.wait() == 5
    assert terminal.modes == terminal.modes_before
    terminal.close()
    assert job.state == "running"


def test_a_step_needs_a_running_job(cluster):
    assert "--job" in cluster.rota("step", "true", status=2).stderr
    held = cluster.submit("--hold", "true")
    assert "is held" in cluster.rota("step", "--job", held.id, "true", status=1).stderr


def test_a_new_time_limit_moves_the_warning_and_the_end_of_a_running_job(cluster):
    line = f"trap 'touch warned' USR1; {gated('job')}"
    job = cluster.submit("--time", "1h", "--signal", "USR1@30m", "--shell", line)
    pid_in("job.started")
    job.alter(time="30m1s", running_too=True)
    until(lambda: os.path.exists("warned"))
    other = cluster.submit("--time", "1h", "sleep", "600")
    until(lambda: other.state == "running")
    cluster.rota("alter", other.id, "--time", "1s", "--running-too")
    assert "its time limit of 1s" in other.wait().message
    assert job.state == "running"
