"""A running job and a waiting one come through each fault, with one run and one record each."""

import os
import signal

import pytest

from rota.client.submit.submission import Submission
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


class TwoJobs:
    def __init__(self, cluster, cpus):
        self._cluster = cluster
        self.running = cluster.api.submit(gated("a", "echo done; exit 7"), cpus=cpus)
        self.waiting = cluster.api.submit("echo ran >>second; exit 3", cpus=cpus)
        self.pid = pid_in("a.started")

    def end_the_first(self):
        assert is_alive(self.pid)
        open_gate("a")
        until(lambda: not is_alive(self.pid))

    def check(self):
        assert [job.wait(60).exit_code for job in (self.running, self.waiting)] == [7, 3]
        for job, exit_code in ((self.running, 7), (self.waiting, 3)):
            assert [record["exit_code"] for record in self._cluster.records(job)] == [exit_code]
        assert (len(lines("a.started")), lines("second")) == (1, ["ran"])
        assert self.running.logs() == "done\n"


@pytest.mark.parametrize("ends", ["meanwhile", "afterwards"])
@pytest.mark.parametrize("role", ["scheduler", "host", "keeper", "gateway", "share_tree"])
def test_jobs_survive_kill_9(cluster, role, ends):
    jobs = TwoJobs(cluster, cpus=4)
    dead = cluster.kill(role)
    if ends == "afterwards":
        until(lambda: cluster.pids("keeper") and cluster.pids(role) not in ([], [dead]))
        assert [jobs.running.state, jobs.waiting.state] == ["running", "pending"]
    jobs.end_the_first()
    jobs.check()


@pytest.mark.slow
@pytest.mark.parametrize("ends", ["meanwhile", "afterwards"])
def test_jobs_survive_stop_and_start(own_cluster, ends):
    own_cluster.rota("start", "--cpus", 1)
    jobs = TwoJobs(own_cluster, cpus=1)
    assert "running jobs go on (1 task)" in own_cluster.rota("stop").stderr
    if ends == "meanwhile":
        jobs.end_the_first()
    own_cluster.rota("start", "--cpus", 1)
    if ends == "afterwards":
        jobs.end_the_first()
    jobs.check()
    assert own_cluster.api.submit("true").id == "3"


@pytest.mark.slow
def test_jobs_survive_the_death_of_rays_head(own_cluster):
    own_cluster.rota("start", "--cpus", 1)
    held = own_cluster.api.submit("true", hold=True)
    jobs = TwoJobs(own_cluster, cpus=1)
    gateway = own_cluster.pids("gateway")[0]
    own_cluster.kill("ray")
    until(lambda: not is_alive(gateway))
    jobs.end_the_first()
    jobs.check()
    assert held.state == "held"


def test_an_array_in_full_flow_survives_with_no_task_lost_or_repeated(cluster):
    job = cluster.api.submit("echo $ROTA_TASK_ID >>marks", array=range(6000))
    for role in ("scheduler", "keeper", "host"):
        seen = len(lines("marks"))
        until(lambda seen=seen: len(lines("marks")) >= min(seen + 500, 6000))
        cluster.kill(role)
    assert job.wait().state == "succeeded"
    assert sorted(map(int, lines("marks"))) == list(range(6000))
    assert len(cluster.records(job)) == 6000


def test_a_retried_submit_is_one_job_even_across_a_restart(cluster):
    submission = Submission(["true"], {"name": "retried"}, must_exist=True)
    request = {"op": "submit", "token": "the same", **submission.fields}
    ids = {cluster.api.gateway.exchange(request)[0]["id"] for _ in range(2)}
    cluster.api.wait(ids)
    cluster.kill("scheduler")
    ids.add(cluster.api.gateway.exchange(request)[0]["id"])
    assert [job.id for job in cluster.api.jobs(all=True, name="retried")] == list(ids)
    assert len(ids) == 1


def test_a_frozen_scheduler_is_reported(cluster):
    (scheduler,) = until(lambda: cluster.pids("scheduler"))
    os.kill(scheduler, signal.SIGSTOP)
    try:
        assert "the scheduler has not answered" in cluster.rota("status", status=1).stderr
    finally:
        os.kill(scheduler, signal.SIGCONT)
