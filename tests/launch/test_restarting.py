"""What a cluster keeps across `rota stop` and `rota start`, and starting on a busy machine."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from rota.launch.stall_detection import STALL_TIMEOUT, StartProgress
from rota.protocol.cluster_folder import ClusterFolder
from tests.cli.test_odd_bytes import ODD
from tests.support.cluster import LiveCluster, run_rota
from tests.support.waiting import lines, until

# Run by every Python that has its folder on its path. It stands in for a machine under load.
SLOW_AGENTS = """
import sys, time
if any(word.endswith("dashboard/agent.py") for word in sys.orig_argv[:4]):
    time.sleep(45)
"""


def sizes(cluster):
    (host,) = cluster.json("hosts")
    return host["cpus"], host["gpus"], host["memory"]


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A cluster that was started with options, stopped, and then started with none.

    Before the stop it ran job 1, whose mail could not be sent. The mailer has been mended since.
    """
    here = tmp_path_factory.mktemp("restarted")
    cluster = LiveCluster(here / ODD.replace("\udce9", ""))  # Ray takes only paths in UTF-8
    (here / "mailer").write_text(f'cd {here}; echo >>tries; [ -e works ] && echo "$2" >>mail')
    (here / "rota.yaml").write_text(f"jobs: {{mailer: sh {here}/mailer}}")
    options = ["--cpus", 37, "--gpus", 2, "--memory", "1G", "--config", here / "rota.yaml"]
    with closing(cluster):
        run_rota("start", *options, env=cluster.env | {"CUDA_VISIBLE_DEVICES": "6,7"})
        cluster.rota("gridengine", "link", here / "bin")
        qsub = ["bin/qsub", "-cwd", "-sync", "y", "-N", "letter", "-m", "e", "-b", "y", "true"]
        subprocess.run(qsub, cwd=here, env=os.environ | cluster.env, check=True)
        until(lambda: lines(here / "tries"))
        cluster.rota("stop")

        (here / "works").touch()
        cluster.rota("start")
        yield cluster


def on_the_restarted_cluster(test):
    for marker in (pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.xdist_group("options")):
        test = marker(test)
    return test


@on_the_restarted_cluster
def test_a_cluster_keeps_its_sizes(restarted):
    assert sizes(restarted) == (37, 2, 1 << 30)


@on_the_restarted_cluster
def test_only_the_gpus_that_were_visible_at_the_first_start_are_offered(restarted):
    seen = restarted.rota("run", "--gpus", 2, "--shell", "echo $CUDA_VISIBLE_DEVICES").stdout
    assert seen == "6,7\n"


@on_the_restarted_cluster
def test_events_and_unsent_mail_outlast_a_stop(restarted):
    events = map(json.loads, restarted.rota("events").stdout.splitlines())
    states = [each["state"] for each in events if each.get("id") == "1"]
    assert states[-2:] == ["running", "succeeded"]
    mail = Path(restarted.home.path).with_name("mail")
    assert until(lambda: lines(mail)) == ["Job 1 (letter) Complete"]


@on_the_restarted_cluster
def test_a_cluster_works_in_a_home_with_an_odd_name(restarted):
    assert restarted.rota("run", "printenv", "ROTA_HOME").stdout == f"{restarted.home.path}\n"
    assert "takes jobs" in restarted.rota("status").stdout


@on_the_restarted_cluster
def test_the_memory_that_it_was_started_with_bounds_jobs_that_ask_for_none(restarted):
    reserving = restarted.api.submit("sleep 600", memory="800M")
    until(lambda: reserving.state == "running")
    program = "import time; held = b'x' * (600 << 20); time.sleep(60)"
    greedy = restarted.api.submit([sys.executable, "-c", program])
    assert (greedy.wait().reason, reserving.state) == ("memory_limit", "running")
    assert "not reserved by other jobs" in restarted.rota("why", greedy.id).stdout
    restarted.cancel_all()


@on_the_restarted_cluster
def test_a_start_waits_for_a_slow_ray_and_changes_only_the_sizes_that_it_is_given(restarted):
    """This is the last test on that cluster, since it changes the sizes."""
    Path("sitecustomize.py").write_text(SLOW_AGENTS)
    restarted.rota("stop")
    slow = restarted.env | {"PYTHONPATH": os.getcwd()}
    run_rota("start", "--cpus", "all", "--memory", "3G", "--dashboard", env=slow)
    assert restarted.api.submit("true").wait().state == "succeeded"
    cpus, gpus, memory = sizes(restarted)
    assert (gpus, memory) == (2, 3 << 30)
    assert cpus <= os.cpu_count()


def test_more_gpus_than_are_visible_are_refused(own_cluster):
    own_cluster.env["CUDA_VISIBLE_DEVICES"] = "6,7"
    refusal = own_cluster.rota("start", "--gpus", 4, status=1).stderr
    assert 'CUDA_VISIBLE_DEVICES="6,7"' in refusal


def test_a_start_has_stalled_only_when_its_memory_has_long_stopped_growing(tmp_path):
    grow = "import sys\nheld = []\nfor _ in sys.stdin: held.append(b'x' * 30_000_000); print()"
    home, now = ClusterFolder(tmp_path), [0.0]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        [sys.executable, "-u", "-c", grow], start_new_session=True, **options
    ) as ray:
        Path(home.lock).parent.mkdir(parents=True, exist_ok=True)
        Path(home.lock).write_text(Path(f"/proc/{ray.pid}/stat").read_text())
        progress = StartProgress(home, lambda: now[0])
        for _ in range(3):
            ray.stdin.write(b"\n")
            ray.stdout.readline()
            now[0] += STALL_TIMEOUT - 1
            assert not progress.has_stalled()
        now[0] += STALL_TIMEOUT + 1
        assert progress.has_stalled()


def test_a_start_that_fails_names_the_load(own_cluster, tmp_path):
    (tmp_path / "broken/ray").mkdir(parents=True)
    (tmp_path / "broken/ray/__init__.py").write_text("raise SystemExit('Ray is broken')")
    own_cluster.env["PYTHONPATH"] = str(tmp_path / "broken")
    assert "Ray is broken (the load is " in own_cluster.rota("start", status=1).stderr
