import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import ROTA
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


def test_every_descendant_is_gone_before_the_slot_is_handed_on(cluster):
    line = "setsid sh -c 'trap \"\" TERM; echo $$ >daemon; exec sleep 600' & sleep 600"
    job = cluster.submit("--cpus", 4, "--shell", line)
    following = cluster.submit("--shell", f"test ! -e /proc/{pid_in('daemon')}")
    cluster.rota("cancel", job.id)
    assert (following.wait().state, job.state) == ("succeeded", "cancelled")


def test_parts_of_a_cpu_run_at_once_and_are_shown_and_charged_exactly(cluster):
    cluster.submit("--cpus", 3, "sleep", "600")
    threads = "echo $ROTA_CPUS $OMP_NUM_THREADS"
    halves = [cluster.submit("--cpus", 0.5, "--shell", gated(name, threads)) for name in "ab"]
    assert all(is_alive(pid_in(f"{name}.started")) for name in "ab")
    waiting = cluster.api.submit("true", cpus=0.001)
    assert "needs 0.001 CPUs; none free" in cluster.rota("why", waiting.id).stdout
    assert re.search(r"request +0\.5 CPUs", cluster.rota("show", halves[0].id).stdout)

    cluster.rota("alter", waiting.id, "--cpus", 0.25)
    open_gate("a")
    assert (waiting.wait().cpus, halves[0].wait().cpus) == (0.25, 0.5)
    assert lines(f"rota-{halves[0].id}.out") == ["1 1"]
    assert [record["cpus"] for record in cluster.api.history(job=waiting.id)] == [0.25]
    assert cluster.json("hosts")[0]["cpus_used"] == 3.5


def test_a_job_ends_at_its_time_limit_with_that_as_the_cause(cluster):
    record = cluster.submit("--time", "2s", "sleep", "60").wait()
    assert (record.state, record.reason) == ("failed", "time_limit")
    assert 2 <= record.ended_at - record.started_at < 30


def test_a_queues_default_limit_says_that_it_was_a_default(cluster, configure):
    configure("queues:\n  all.q: {default_memory: 64M}\n  short: {default_time: 0.2s}\n")
    hog = [sys.executable, "-c", "import time; held = b'x' * (200 << 20); time.sleep(600)"]
    record = cluster.submit(*hog).wait()
    assert (record.reason, record.memory) == ("memory_limit", 64 << 20)
    assert record.message.endswith(
        "limit of 64M, the default of its queue; ask for more with --memory"
    )
    assert "default" not in cluster.submit("--memory", "64M", *hog).wait().message
    assert (
        "0.2s, the default of" in cluster.submit("--queue", "short", "sleep", "60").wait().message
    )


def test_limits_that_could_have_no_effect_are_refused(cluster):
    for words, message in [
        ("--signal USR1@60s", "needs a --time"),
        ("--soft-time 2h --time 1h", "--soft-time must be less"),
        ("--signal KILL@1s --time 1h", "not a signal that a job can catch"),
        ("--gpus 1.5", "GPUs come whole"),
    ]:
        assert message in cluster.rota("submit", *words.split(), "true", status=None).stderr
    assert cluster.api.jobs() == []


def test_limit_options_reach_the_host(cluster):
    warned = "trap 'exit 5' USR1; sleep 600 & wait"
    cluster.rota("run", "--time", "10m", "--signal", "USR1@599s", "--shell", warned, status=5)
    spin = cluster.rota("run", "--cpu-time", "0.2s", "--shell", "while :; do :; done", status=143)
    assert "CPU time limit of 0.2s" in spin.stderr
    assert cluster.rota("run", "--bind", "--env", "OMP_NUM_THREADS=", "nproc").stdout == "1\n"
    assert cluster.rota("run", "--gpus", "0.25", "printenv", "ROTA_GPUS").stdout == "0.25\n"


def test_show_draws_the_process_tree_and_suspend_stops_it(cluster):
    job = cluster.submit("--shell", "sh -c 'echo $$ >inner; sleep 601; true'; true")
    inner = pid_in("inner")
    until(lambda: re.search(r" {3}`- sleep 601\n", cluster.rota("show", job.id).stdout))

    def states():
        (family,) = job.record().families
        assert inner in [process["pid"] for process in family["processes"]]
        return {process["state"] for process in family["processes"]}

    cluster.rota("suspend", job.id)
    assert (job.state, states()) == ("suspended", {"T"})
    cluster.rota("resume", job.id)
    assert (job.state, "T" in states()) == ("running", False)
    job.cancel()
    assert job.wait().usage["suspended_seconds"] > 0
    assert not is_alive(inner)


@pytest.mark.slow
@pytest.mark.alone
def test_a_job_with_two_threads_and_one_cpu_is_flagged(cluster):
    Path("threads.py").write_text(
        "import atexit, hashlib, threading, time\n"
        "atexit.register(lambda: print(time.process_time()))\n"
        "for _ in range(2):\n"
        "    work = 'sha256', b'', b'', 4_000_000\n"
        "    threading.Thread(target=hashlib.pbkdf2_hmac, args=work).start()\n"
    )
    job = cluster.submit("threads.py")
    record = job.wait()
    assert record.cpu_seconds >= 0.95 * float(job.logs())
    if record.efficiency <= 1.05:
        pytest.skip("the machine is too busy to give a job a second core")

    (row,) = [row for row in cluster.json("efficiency") if row["id"] == record.id]
    assert (row["flags"], row["suggestion"]) == (["cpu_over"], "--cpus 2")
    assert row["efficiency"] == pytest.approx(
        record.cpu_seconds / (record.ended_at - record.started_at)
    )
    assert record.id not in [row["id"] for row in cluster.json("efficiency", "--above", "3")]


@pytest.mark.slow
def test_efficiency_covers_running_jobs_and_leaves_out_those_with_no_run_time(cluster, configure):
    configure("execution: {sample_interval: 0.2s}")
    idle = cluster.submit("--project", "idlers", "--cpus", 3, "--memory", "4G", "sleep", "600")
    cluster.submit("--project", "idlers", "--hold", "true")
    (row,) = until(lambda: [row for row in cluster.json("efficiency", idle.id) if row["flags"]])
    assert (row["state"], row["suggestion"]) == ("running", "--cpus 1 --memory 64M")
    assert cluster.json("jobs", idle.id)[0]["max_rss"] > 0
    assert cluster.json("efficiency", idle.id, "--below", 0)[0]["flags"] == []

    projects = {row["name"]: row for row in cluster.json("efficiency", "--by", "project")}
    assert (projects["idlers"]["jobs"], projects["idlers"]["flags"]) == (
        1,
        ["cpu_idle", "memory_unused"],
    )
    (whole,) = cluster.json("efficiency", "--by", "cluster")
    assert whole["jobs"] == sum(row["jobs"] for row in projects.values())
    assert "idle CPUs, unused memory" in cluster.rota("efficiency").stdout


@pytest.mark.slow
def test_run_tells_of_waste_only_after_a_long_job(cluster, configure):
    assert cluster.rota("run", "--cpus", 4, "sleep", "1.1").stderr == ""
    configure("jobs: {tell_waste_after: 0.2s}")
    told = cluster.rota("run", "--cpus", 4, "sleep", "1.1").stderr
    assert re.fullmatch(
        r"rota: job \d+ used \d+% of its 4 CPUs; --cpus 1 would have fitted\n", told
    )


def test_a_job_charges_itself_for_outside_usage(cluster):
    rota = " ".join(ROTA)
    reporting = cluster.submit("--shell", f"{rota} charge --utilization 0.5 --vcpus 200; sleep 0.5")
    assert reporting.wait().cpu_seconds >= 50

    adopting = cluster.submit("--array", "7", "--shell", gated("a"))
    pid_in("a.started")
    with subprocess.Popen(["sleep", "600"]) as outsider:
        try:
            assert (
                "one task"
                in cluster.rota("charge", adopting.id, "--pid", outsider.pid, status=1).stderr
            )
            cluster.rota("charge", f"{adopting.id}.7", "--pid", outsider.pid)
            assert re.search(r"adopted .* sleep 600", cluster.rota("show", adopting.id).stdout)
            open_gate("a")
            adopting.wait()
            assert is_alive(outsider.pid)
        finally:
            outsider.kill()
    assert len(lines("a.started")) == 1


def test_hosts_shows_enforcement_sensors_and_problems(cluster, configure):
    sensors = "[{command: echo seats=4}, {command: exit 1}]"
    configure(f"execution: {{cgroups: no, sample_interval: 0.2s, sensors: {sensors}}}")
    shown = until(
        lambda: "seats" in (text := cluster.rota("hosts").stdout) and "status 1" in text and text
    )
    assert "sampling" in shown
    assert cluster.json("hosts")[0]["load"]["sensors"] == {"seats": 4}
