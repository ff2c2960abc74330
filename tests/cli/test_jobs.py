import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.waiting import gated, open_gate, pid_in, until

FIELDS = {
    "id", "name", "user", "project", "queue", "state", "reason", "exit_code", "cpus", "hosts",
    "submitted_at", "started_at", "ended_at", "cpu_seconds", "max_rss", "efficiency",
}  # fmt: skip


def test_json_has_the_promised_fields(cluster):
    done, array = cluster.submit("true"), cluster.submit("--hold", "--array", "1-9", "true")
    done.wait()
    shown, (listed,) = cluster.json("show", done.id), cluster.json("jobs")
    assert shown.keys() & listed.keys() >= FIELDS
    assert (shown["id"], shown["exit_code"], "tasks" in shown) == (done.id, 0, False)
    assert shown["submitted_at"] <= shown["started_at"] <= shown["ended_at"]
    assert (listed["id"], listed["tasks"]["held"]) == (array.id, 9)
    assert done.id in [job["id"] for job in cluster.json("jobs", "--all")]


def test_selectors_narrow_one_another(cluster):
    held = cluster.submit("--hold", "--name", "pick-1", "true")
    later = cluster.submit("--at", "+1h", "--name", "pick-2", "true")
    other = cluster.submit("--hold", "--name", "other", "true")

    def found(*words):
        return [job["id"] for job in cluster.json("jobs", *words)]

    assert found("--mine") == [held.id, later.id, other.id]
    assert found("--name", "pick-*") == [held.id, later.id]
    assert found("--name", "pick-*", "--state", "waiting") == [later.id]
    assert found("--user", "someone-else") == []
    assert 'did you mean "held"' in cluster.rota("jobs", "--state", "hel", status=2).stderr
    cluster.rota("cancel", "--state", "held", "--name", "pick-*")
    assert found() == [later.id, other.id]


def test_every_command_that_acts_or_waits_selects_without_ids(cluster):
    job = cluster.submit("--name", "chosen", "--shell", gated("go"))
    bystander = cluster.submit("--name", "bystander", "--hold", "true")
    chosen = ["--mine", "--user", job.record().user, "--name", "cho*"]
    pid_in("go.started")

    def act(command, state, *more):
        cluster.rota(command, *chosen, "--state", state, *more)
        return job.state

    act("suspend", "running")
    until(lambda: job.state == "suspended")
    act("resume", "suspended")
    until(lambda: job.state == "running")
    act("cancel", "running")
    assert job.wait().state == "cancelled"
    cluster.rota("alter", job.id, "--at", "+1h")
    assert act("requeue", "cancelled") == "waiting"
    assert act("hold", "waiting") == "held"
    assert act("alter", "held", "--at", "now") == "held"
    open_gate("go")
    act("release", "held")
    assert [each["id"] for each in cluster.json("wait", *chosen)] == [job.id]
    assert (job.state, bystander.state) == ("succeeded", "held")


def test_a_name_cannot_reach_the_terminal(cluster):
    job = cluster.submit("--hold", "--name", "\x1b[2Jx\ny", "true")
    for words in (["jobs"], ["show", job.id]):
        assert r"\x1b[2Jx\ny" in cluster.rota(*words).stdout


def test_wait_fails_on_a_failure_or_a_time_out(cluster):
    good, bad, held = (
        cluster.submit("true"),
        cluster.submit("false"),
        cluster.submit("--hold", "true"),
    )
    cluster.rota("wait", good.id)
    assert f"job {bad.id} failed" in cluster.rota("wait", good.id, bad.id, status=1).stderr
    assert "timed out" in cluster.rota("wait", held.id, "--timeout", "0.1s", status=1).stderr
    assert "no job 999999" in cluster.rota("wait", "999999", status=1).stderr


def test_wait_draws_a_bar_only_on_a_terminal(cluster, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    job = cluster.submit("--array", "1-20", "true")
    ours, terminal = pty.openpty()
    screen = b""
    with cluster.popen("wait", job.id, stderr=terminal), suppress(OSError):
        os.close(terminal)
        while more := os.read(ours, 4096):
            screen += more
    os.close(ours)
    assert b"20/20" in screen
    assert cluster.rota("wait", job.id).stderr == ""


def test_logs_follows_until_the_job_ends(cluster):
    job = cluster.submit("--array", "1-2", "--shell", f"echo a$ROTA_TASK_ID; {gated('a')}; echo b")
    with cluster.popen("logs", "-f", job.id, stdout=subprocess.PIPE) as follower:
        assert follower.stdout.readline() == "a1\n"
        open_gate("a")
        assert follower.stdout.read() == "b\na2\nb\n"
    assert cluster.rota("logs", f"{job.id}.2").stdout == "a2\nb\n"


def test_a_closed_pipe_is_quiet(cluster):
    job = cluster.submit("seq", "1000000")
    job.wait()
    with cluster.popen("logs", job.id, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as logs:
        logs.stdout.close()
        assert logs.stderr.read() == ""


def test_a_job_whose_folder_went_away_is_in_error_until_released(cluster):
    Path("logs").mkdir()
    job = cluster.submit("--hold", "--stdout", "logs", "echo", "hello")
    Path("logs").rmdir()
    cluster.rota("release", job.id)
    assert "is in error: cannot open the output" in cluster.rota("wait", job.id, status=1).stderr
    Path("logs").mkdir()
    cluster.rota("release", "--state", "error")
    assert (job.wait().state, job.logs()) == ("succeeded", "hello\n")


def test_hold_alter_release_requeue_and_cancel(cluster):
    blocker = cluster.submit("--cpus", 4, "--shell", gated("a"))
    job = cluster.submit("--name", "before", "printenv", "ROTA_CPUS")
    pid_in("a.started")
    assert "needs 1 CPU; none free" in cluster.rota("jobs").stdout
    assert cluster.json("hosts")[0]["cpus_used"] == 4

    cluster.rota("hold", job.id)
    cluster.rota("alter", "--name", "before", "--cpus", 2)
    cluster.rota("alter", job.id, "--name", "after")
    cluster.rota("cancel", blocker.id)
    assert (blocker.wait().state, job.state) == ("cancelled", "held")

    cluster.rota("release", job.id)
    job.wait()
    assert cluster.json("requeue", job.id)["changed"] == {job.id: 1}
    assert (job.wait().name, job.logs()) == ("after", "2\n2\n")
    assert "nothing to cancel" in cluster.rota("cancel", job.id, status=1).stderr


def test_usage_adds_up_the_records(cluster):
    job = cluster.submit(
        "--project", "sums", "--cpus", 2, "--array", "1-3", "--shell", "[ $ROTA_TASK_ID != 2 ]"
    )
    job.wait()
    (row,) = [row for row in cluster.json("usage", "--by", "project") if row["name"] == "sums"]
    run_time = sum(record["ended_at"] - record["started_at"] for record in cluster.records(job))
    assert (row["jobs"], row["attempts"], row["failed"]) == (1, 3, 1)
    assert row["slot_seconds"] == pytest.approx(2 * run_time)
    assert "sums" in cluster.rota("usage", "--by", "project").stdout
    for by in ("user", "queue"):
        (same,) = cluster.json("usage", "--by", by, "--project", "sums")
        assert same == row | {"name": cluster.api.records(all=True)[-1][by]}
    days = cluster.json("usage", "--by", "project,day", "--project", "sums")
    assert days == cluster.api.usage(["project", "day"], project="sums")
    assert sum(day["slot_seconds"] for day in days) == pytest.approx(row["slot_seconds"])
    assert (
        "PROJECT  DAY" in cluster.rota("usage", "--by", "Project,day", "--project", "sums").stdout
    )
    assert 'did you mean "day"' in cluster.rota("usage", "--by", "days", status=2).stderr


def test_jobs_shows_and_filters_by_project_and_gpus(cluster):
    plain = cluster.submit("--hold", "true")
    cpu = cluster.submit("--hold", "--project", "listed", "true")
    gpu = cluster.submit("--hold", "--project", "listed", "--gpus", 2, "--hosts", 3, "true")
    assert cluster.api.jobs(project="listed") == [cpu, gpu]
    assert cluster.api.jobs(gpus=True) == [gpu]
    titles, row = map(str.split, cluster.rota("jobs", "--gpus").stdout.splitlines())
    assert (row[titles.index("PROJECT")], row[titles.index("GPUS")]) == ("listed", "6")
    assert not {"PROJECT", "GPUS"} & set(cluster.rota("jobs", plain.id).stdout.split())
    assert cluster.json("jobs", "--project", "other,another") == []


def test_alter_replaces_and_removes_dependencies(cluster):
    first, second = (cluster.submit("--hold", "true") for _ in range(2))
    job = cluster.submit("--after", first.id, "--after-any", first.id, "true")
    cluster.rota("alter", job.id, "--after", second.id, "--after-any", "none")
    assert (job.record().after, job.record().after_any) == ([second.id], [])
    assert "wait for itself" in cluster.rota("alter", second.id, "--after", job.id, status=1).stderr
    job.alter(no_dependencies=True, after_start=first)
    assert (job.record().after, job.record().after_start) == ([], [first.id])
    job.alter(after_start=[])
    assert job.wait().state == "succeeded"


def test_config_is_applied_live_and_whole_or_not_at_all(cluster):
    Path("before.yaml").write_text(cluster.rota("config", "show").stdout)
    Path("bad.yaml").write_text("shares: {half_life: 1h}\njobs: {kill_grace: soon}\n")
    Path("good.yaml").write_text("shares: {half_life: 2h}\n")
    cluster.rota("config", "apply", "good.yaml")
    cluster.rota("config", "apply", "bad.yaml", status=1)
    half_life = cluster.json("config", "show")["shares"]["half_life"]
    cluster.rota("config", "apply", "before.yaml")
    assert half_life == 7200


def test_waiting_by_name_does_not_miss_a_quick_failure(cluster):
    cluster.submit("--name", "quick", "false").wait()
    assert "failed" in cluster.rota("wait", "--name", "quick", status=1).stderr
    assert "no job named" in cluster.rota("wait", "--name", "quack", status=1).stderr


def test_logs_visits_only_the_tasks_that_ran(cluster):
    job = cluster.submit("--hold", "--array", "1-100000000", "printenv", "ROTA_TASK_ID")
    cluster.rota("release", f"{job.id}.77")
    cluster.rota("wait", f"{job.id}.77")
    job.cancel()
    assert (
        cluster.rota("logs", job.id).stdout == cluster.rota("logs", "-f", job.id).stdout == "77\n"
    )
