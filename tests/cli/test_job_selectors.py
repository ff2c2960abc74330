"""Commands cover what the user meant, and say so when they have done nothing."""

from pathlib import Path

import pytest

from tests.support.cluster import ROTA
from tests.support.terminal import Terminal
from tests.support.waiting import gated, pid_in


@pytest.mark.parametrize("selector", [["--mine"], ["--name", "batch-*"], ["--name", "batch-a"]])
def test_a_wait_by_selector_reports_a_job_that_had_failed_before_it_began(cluster, selector):
    cluster.submit("--name", "batch-a", "true")
    cluster.rota("wait", *selector, status=None)
    failed = cluster.submit("--name", "batch-a", "false")
    failed.wait()
    cluster.submit("--name", "batch-a", "true")
    for _ in range(2):
        assert f"job {failed.id} failed" in cluster.rota("wait", *selector, status=1).stderr

    cluster.submit("--name", "batch-a", "true").wait()
    cluster.rota("wait", *selector)


@pytest.mark.parametrize(
    ("words", "option"),
    [
        (["submit", "--array", "1-2", "--array", "3-4", "true"], "--array"),
        (["submit", "--shell", "echo a", "--shell", "echo b"], "--shell"),
        (["run", "--env", "A=1", "--env", "A=2", "true"], "--env: A"),
        (["submit", "--resource", "a=1,a=2", "true"], "--resource: a"),
        (["alter", "1", "--time", "1h", "--time=2h"], "--time"),
        (["wait", "1", "--timeout", "1s", "--timeout", "2s"], "--timeout"),
        (["usage", "--by", "user", "--by", "queue"], "--by"),
        (["start", "--cpus", "1", "--cpus", "2"], "--cpus"),
    ],
)
def test_an_option_that_is_given_twice_is_refused_by_name(cluster, words, option):
    assert f"{option} is given twice" in cluster.rota(*words, status=2).stderr


@pytest.mark.parametrize("values", ["1-3", "0..9", "5,10-20:2"])
def test_a_sweep_value_that_looks_like_a_range_gets_a_message(cluster, values):
    told = cluster.rota("submit", "--sweep", f"seed={values}", "echo", "{seed}", status=2).stderr
    assert "For a range, list the values" in told
    assert cluster.rota("run", "--sweep", 'seed="1-3"', "echo", "{seed}").stdout == "1-3\n"


def test_the_tasks_of_all_jobs_can_be_listed(cluster):
    job = cluster.submit("--array", "1-2", "true")
    job.wait()
    listed = [task["id"] for task in cluster.json("jobs", "--all", "--tasks")]
    assert listed[-2:] == [f"{job.id}.1", f"{job.id}.2"]


def test_a_command_that_changed_nothing_says_so_and_fails(cluster):
    done, held = cluster.submit("true"), cluster.submit("--hold", "true")
    done.wait()
    for words in (
        ["requeue", done.id, "--failed"],
        ["hold", held.id],
        ["cancel", "--name", "no-such-job"],
        ["release", "--state", "error"],
        ["alter", "--name", "no-such-job", "--cpus", 2],
        ["queues", "enable", "all.q"],
    ):
        assert "nothing" in cluster.rota(*words, status=1).stderr


def test_a_requeue_asks_which_script_is_meant_if_it_has_been_edited(cluster):
    Path("job.sh").write_text("#ROTA --time 1h\necho old; exit 1\n")
    job = cluster.submit("job.sh")
    after = cluster.submit("--after", job.id, "true")
    job.wait()
    cluster.rota("requeue", job.id, "--failed")
    job.wait()

    Path("job.sh").write_text("#ROTA --time 2h\necho new\n")
    told = cluster.rota("requeue", job.id, "--failed", status=1).stderr
    assert ("--new-script" in told, "--old-script" in told, job.state) == (True, True, "failed")
    cluster.rota("requeue", job.id, "--old-script")
    job.wait()
    cluster.rota("requeue", job.id, "--failed", "--new-script")
    assert (job.wait().time_limit, job.logs().split()) == (7200, ["old", "old", "old", "new"])
    assert after.wait().state == "succeeded"

    Path("job.sh").write_text("#ROTA --time 2h --array 1-9\necho new\n")
    assert "a change to --array" in cluster.rota("requeue", job.id, "--new-script", status=1).stderr


def test_the_command_line_still_overrides_a_line_of_the_new_script(cluster):
    Path("job.sh").write_text("#ROTA --cpus 1 --time 1h\nfalse\n")
    job = cluster.submit("--cpus", 3, "job.sh")
    job.wait()
    Path("job.sh").write_text("#ROTA --cpus 2 --time 2h\ntrue\n")
    assert "keeps its --cpus" in cluster.rota("requeue", job.id, "--new-script").stderr
    assert (job.wait().cpus, job.record().time_limit) == (3, 7200)


def test_a_requeue_does_not_run_a_snapshot_that_lacks_an_edit_without_a_word(cluster):
    Path("step.sh").write_text("exit 3")
    job = cluster.submit("--snapshot", "sh", "step.sh")
    job.wait()
    cluster.rota("requeue", job.id)
    job.wait()
    Path("step.sh").write_text("true")
    assert "step.sh; submit a new job" in cluster.rota("requeue", job.id, status=1).stderr
    cluster.rota("requeue", job.id, "--old-script")
    assert job.wait().exit_code == 3


def test_show_and_why_tell_of_a_warning_and_later_attempts_know_that_they_are(cluster):
    line = (
        "trap 'echo ${ROTA_RESTARTED:-first}; [ $ROTA_RESTARTED ]; exit $?' USR1; sleep 600 & wait"
    )
    job = cluster.submit("--time", "601s", "--signal", "USR1@600s", "--retries", 1, "--shell", line)
    assert (job.wait().state, job.logs()) == ("succeeded", "first\n1\n")
    for command in ("show", "why"):
        assert (
            "warned with SIGUSR1 10m before its time limit" in cluster.rota(command, job.id).stdout
        )


def test_usage_counts_a_job_that_still_runs(cluster):
    job = cluster.api.submit(gated("job"), project="still-runs")
    pid_in("job.started")
    (row,) = cluster.json("usage", "--project", "still-runs", "--since", "7d")
    assert (row["jobs"], row["slot_seconds"] > 0, job.state) == (1, True, "running")


@pytest.mark.parametrize("program", ["/bin/sh", "/bin/bash"])
def test_a_shell_shows_that_it_is_a_job_and_warns_of_its_time_limit(cluster, program):
    Path(".bashrc").write_text("PS1='own> '\n")
    variables = cluster.env | {"SHELL": program, "HOME": str(Path.cwd())}
    terminal = Terminal([*ROTA, "shell", "--time", "6s"], variables)
    job = terminal.expect(r"you are in job (\d+) on \S+ for at most 6s")[1]
    terminal.expect(rf"\(rota {job}\) (ready|own)> ")
    terminal.expect(f"job {job} reaches its time limit in about 2s")
    terminal.expect("reached its time limit")
    terminal.process.wait()
    terminal.close()
