import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import soak
from tests.support.cluster import ROTA
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


def test_run_streams_the_output_and_exits_with_the_jobs_status(cluster):
    line = f"echo early; {gated('a')}; echo late >&2; exit 7"
    with cluster.popen("run", "--shell", line, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == "early\n"
        open_gate("a")
        assert run.stdout.read() == "late\n"
    assert run.returncode == 7


def test_run_shows_only_the_jobs_own_output_in_its_own_streams(cluster):
    Path("out").write_text("old\n")
    done = cluster.rota(
        "run", "--stdout", "out", "--stderr", "err", "--shell", "echo a; echo b >&2"
    )
    assert (done.stdout, done.stderr, lines("out")) == ("a\n", "b\n", ["old", "a"])


def test_ctrl_c_cancels_a_run(cluster):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    line = f"echo $ROTA_JOB_ID; {gated('a')}"
    with cluster.popen(
        "run", "--shell", line, stdout=subprocess.PIPE, preexec_fn=hear_ctrl_c
    ) as run:
        job = cluster.api.job(run.stdout.readline().strip())
        pid = pid_in("a.started")
        run.send_signal(signal.SIGINT)
    assert (run.returncode, job.state, is_alive(pid)) == (130, "cancelled", False)


def test_a_script_is_copied_and_its_directives_yield_to_the_command_line(cluster):
    Path("job.sh").write_text('#!/bin/bash\n#ROTA --cpus 2 --name "my job"\necho $ROTA_CPUS "$@"\n')
    job = cluster.submit("--hold", "--cpus", 3, "job.sh", "--name", "a b")
    Path("job.sh").write_text("echo changed")
    cluster.rota("release", job.id)
    assert (job.wait().name, job.logs()) == ("my job", "3 --name a b\n")


def test_a_script_from_windows_runs_with_a_note(cluster):
    Path("job.sh").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\n#ROTA --cpus 2\r\necho $ROTA_CPUS\r\n")
    done = cluster.rota("run", "job.sh")
    assert done.stdout == "2\n"
    assert "byte-order mark" in done.stderr
    assert "line ends" in done.stderr


def test_a_python_script_imports_its_neighbours(cluster):
    Path("code").mkdir()
    Path("code/neighbour.py").write_text("WORD = 'hello'")
    Path("code/main.py").write_text("import neighbour; print(neighbour.WORD)")
    assert cluster.rota("run", "code/main.py").stdout == "hello\n"


def test_a_job_gets_the_submitters_environment_and_nothing_of_rays(cluster, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    job = cluster.submit("--array", "5", "--cpus", 2, "--env", "GIVEN=a=b", "env", "-0")
    job.wait()
    seen = dict(entry.split("=", 1) for entry in job.logs().split("\0") if entry)
    expected = {"INHERITED": "yes", "GIVEN": "a=b", "ROTA_HOME": cluster.home.path}
    expected |= {"ROTA_JOB_ID": job.id, "ROTA_TASK_ID": "5", "ROTA_CPUS": "2"}
    expected |= {"OMP_NUM_THREADS": "2", "CUDA_VISIBLE_DEVICES": ""}
    assert expected.items() <= seen.items()
    assert [name for name in seen if name.startswith("RAY_")] == []
    assert (
        cluster.rota("run", "--env", "OMP_NUM_THREADS=9", "printenv", "OMP_NUM_THREADS").stdout
        == "9\n"
    )


def test_a_job_inherits_no_nice_value_oom_score_signal_or_descriptor(cluster):
    line = "cd /proc/$$; nice; cat oom_score_adj; grep -E '^Sig(Ign|Blk)' ../self/status; ls fd"
    nice, score, _, blocked, _, ignored, *descriptors = cluster.rota(
        "run", "--shell", line
    ).stdout.split()
    assert int(nice) <= os.nice(0)
    assert int(score) <= int(Path("/proc/self/oom_score_adj").read_text())
    assert (int(blocked, 16), int(ignored, 16) & 0x7FFFFFFF) == (0, 0)
    assert descriptors == ["0", "1", "2"]


def test_odd_arguments_and_paths_reach_the_job_unchanged(cluster):
    odd = os.fsdecode(b"caf\xe9 {task} '$(x)'\n")
    Path(odd).mkdir()
    assert cluster.rota("run", "--cwd", odd, "--name", odd, "printf", "%s", odd).stdout == odd


@pytest.mark.parametrize("name", ["TMPDIR", "ROTA_SUBMIT_DIR", "ROTA_FILE_A", "ROTA_SWEEP_A"])
def test_env_refuses_a_variable_that_the_job_would_not_get(cluster, name):
    refusal = cluster.rota("submit", "--env", f"{name}=given", "true", status=2).stderr
    assert f"--env: rota sets {name} itself" in refusal


def test_jobs_get_different_gpus(cluster):
    line = f"echo $CUDA_VISIBLE_DEVICES >>gpus; {gated('a')}"
    job = cluster.submit("--gpus", 1, "--array", "1-3", "--shell", line)
    until(lambda: len(lines("gpus")) == 2)
    assert sorted(lines("gpus")) == ["0", "1"]
    assert cluster.json("show", f"{job.id}.3")["reason"] == "gpus"


@pytest.mark.soak
def test_many_short_tasks_each_run_once_and_have_one_record(cluster):
    count = soak.size(400, full=1500)
    job = cluster.submit("--array", f"1-{count}", "--shell", "echo $ROTA_TASK_ID >>marks")
    cluster.rota("wait", job.id)
    assert sorted(map(int, lines("marks"))) == list(range(1, count + 1))
    assert sorted(record["task"] for record in cluster.records(job)) == list(range(1, count + 1))


def test_dependencies_retries_and_start_times_work_together(cluster):
    flaky = "echo try $ROTA_TASK_ID; [ -e t$ROTA_TASK_ID ] || ! touch t$ROTA_TASK_ID"
    first = cluster.submit("--array", "1-2", "--at", "+0.5s", "--retries", 1, "--shell", flaky)
    second = cluster.submit("--array", "1-2", "--after-each", first.id, "false")
    never = cluster.submit("--after", second.id, "true")
    anyway = cluster.submit("--after-any", second.id, "true")
    assert [job.wait().state for job in (first, second, never, anyway)] == [
        "succeeded", "failed", "cancelled", "succeeded"
    ]  # fmt: skip
    assert first.logs() == "try 1\ntry 1\ntry 2\ntry 2\n"
    assert first.record().started_at >= first.record().start_at - 0.01


def test_a_time_limit_is_recorded_as_the_cause(cluster):
    done = cluster.rota("run", "--time", "0.3s", "sleep", "600", status=143)
    assert "reached its time limit of 0.3s" in done.stderr


def test_a_command_that_cannot_start_has_the_cause_on_record(cluster):
    job = cluster.submit("--", "no-such-program")
    assert (job.wait().state, job.wait().exit_code) == ("failed", 127)
    assert "command not found" in cluster.records(job)[0]["message"]


def test_a_refused_submit_makes_no_job(cluster):
    before = cluster.submit("--cpus", 4, "sleep", "600")
    for words, status, message in [
        (["--memory", "9G"], 1, "asks for 1 CPU, 9G of memory, but the largest host"),
        (["--now"], 1, "cannot start now"),
        (["--queue", "all"], 1, 'did you mean "all.q"'),
        (["--after", "999999"], 1, "there is no job 999999"),
        (["--now", "--hold"], 2, "--now cannot go with"),
        (["--max-running", "2"], 2, "needs --array"),
    ]:
        assert message in cluster.rota("submit", *words, "true", status=status).stderr
    held = json.loads(cluster.rota("submit", "--json", "--memory", "9G", "--hold", "true").stdout)
    assert held == {"id": str(int(before.id) + 1)}


def test_a_job_can_submit_and_wait(cluster):

    assert (
        cluster.rota("run", *ROTA, "run", "--cpus", 2, "printenv", "OMP_NUM_THREADS").stdout
        == "2\n"
    )
