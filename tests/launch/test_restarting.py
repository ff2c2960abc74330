"""What a cluster keeps across `rota stop` and `rota start`, and starting on a busy machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rota.launch.start_progress import STALL_TIMEOUT, StartProgress
from rota.protocol.cluster_folder import Home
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


@pytest.mark.slow
def test_the_memory_that_it_was_started_with_bounds_jobs_that_ask_for_none(own_cluster):
    own_cluster.rota("start", "--cpus", 2, "--memory", "1G")
    reserving = own_cluster.api.submit("sleep 600", memory="800M")
    until(lambda: reserving.state == "running")
    program = "import time; held = b'x' * (600 << 20); time.sleep(20)"
    greedy = own_cluster.api.submit([sys.executable, "-c", program])
    assert (greedy.wait().reason, reserving.state) == ("memory_limit", "running")
    assert "not reserved by other jobs" in own_cluster.rota("why", greedy.id).stdout


@pytest.mark.slow
def test_a_cluster_keeps_its_sizes_until_it_is_told_otherwise(own_cluster):
    own_cluster.rota("start", "--cpus", 37, "--gpus", 1, "--memory", "2G")
    own_cluster.rota("stop")
    own_cluster.rota("start")
    assert sizes(own_cluster) == (37, 1, 2 << 30)
    own_cluster.rota("stop")
    own_cluster.rota("start", "--cpus", "all", "--memory", "3G")
    cpus, gpus, memory = sizes(own_cluster)
    assert (gpus, memory) == (1, 3 << 30)
    assert cpus <= os.cpu_count()


@pytest.mark.slow
def test_only_the_visible_gpus_are_offered(own_cluster):
    own_cluster.env["CUDA_VISIBLE_DEVICES"] = "6,7"
    refusal = own_cluster.rota("start", "--gpus", 4, status=1).stderr
    assert 'CUDA_VISIBLE_DEVICES="6,7"' in refusal
    own_cluster.rota("start", "--gpus", 2)
    del own_cluster.env["CUDA_VISIBLE_DEVICES"]
    own_cluster.rota("stop")
    own_cluster.rota("start")
    seen = own_cluster.rota("run", "--gpus", 2, "--shell", "echo $CUDA_VISIBLE_DEVICES").stdout
    assert seen == "6,7\n"


@pytest.mark.slow
def test_events_and_unsent_mail_outlast_a_stop(own_cluster):
    here = Path.cwd()
    Path("mailer").write_text(f'cd {here}; echo >>tries; [ -e works ] && echo "$2" >>mail')
    Path("rota.yaml").write_text(f"jobs: {{mailer: sh {here}/mailer}}")
    own_cluster.rota("start", "--config", "rota.yaml")
    own_cluster.rota("gridengine", "link", "bin")
    qsub = ["bin/qsub", "-cwd", "-sync", "y", "-N", "letter", "-m", "e", "-b", "y", "true"]
    subprocess.run(qsub, env=os.environ | own_cluster.env, check=True)
    until(lambda: lines("tries"))
    own_cluster.rota("stop")

    Path("works").touch()
    own_cluster.rota("start")
    events = map(json.loads, own_cluster.rota("events").stdout.splitlines())
    assert [each["state"] for each in events if each.get("id") == "1"][-2:] == [
        "running",
        "succeeded",
    ]
    assert until(lambda: lines("mail")) == ["Job 1 (letter) Complete"]


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_start_waits_for_a_slow_ray(own_cluster, tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/sitecustomize.py").write_text(SLOW_AGENTS)
    own_cluster.env["PYTHONPATH"] = str(tmp_path / "slow")
    own_cluster.rota("start")
    assert own_cluster.api.submit("true").wait().state == "succeeded"


def test_a_start_has_stalled_only_when_its_memory_has_long_stopped_growing(tmp_path):
    grow = "import sys\nheld = []\nfor _ in sys.stdin: held.append(b'x' * 30_000_000); print()"
    home, now = Home(tmp_path), [0.0]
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
