"""A running job and a waiting one come through each fault, with one run and one record each."""

import os
import re
import signal
import subprocess

import pytest

from rota.client.submit.submission import build_submission
from tests.support import soak
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


class TwoJobs:
    """The first runs. The second waits for it, if it is submitted when the cluster is full."""

    def __init__(self, cluster, cpus, name="a"):
        self._cluster, self._cpus, self._name = cluster, cpus, name
        self.running = cluster.api.submit(gated(name, "echo done; exit 7"), cpus=cpus)
        self.pid = pid_in(f"{name}.started")

    def submit_the_second(self):
        line = f"echo ran >>{self._name}.second; exit 3"
        self.waiting = self._cluster.api.submit(line, cpus=self._cpus)
        return self

    def end_the_first(self):
        assert is_alive(self.pid)
        open_gate(self._name)
        until(lambda: not is_alive(self.pid))

    def check(self):
        assert [job.wait(120).exit_code for job in (self.running, self.waiting)] == [7, 3]
        for job, exit_code in ((self.running, 7), (self.waiting, 3)):
            assert [record["exit_code"] for record in self._cluster.records(job)] == [exit_code]
        assert (len(lines(f"{self._name}.started")), lines(f"{self._name}.second")) == (1, ["ran"])
        assert self.running.logs() == "done\n"


@pytest.mark.parametrize("ends", ["meanwhile", pytest.param("afterwards", marks=pytest.mark.slow)])
@pytest.mark.parametrize("role", ["scheduler", "host", "keeper", "gateway", "share_tree"])
def test_jobs_survive_kill_9(cluster, role, ends):
    jobs = TwoJobs(cluster, cpus=4).submit_the_second()
    dead = cluster.kill(role)
    if ends == "afterwards":
        until(lambda: cluster.pids("keeper") and cluster.pids(role) not in ([], [dead]))
        assert [jobs.running.state, jobs.waiting.state] == ["running", "pending"]
    jobs.end_the_first()
    jobs.check()


@pytest.mark.slow
def test_jobs_survive_stop_and_start(cluster):
    ends_meanwhile, ends_afterwards = (TwoJobs(cluster, cpus=2, name=name) for name in "ab")
    ends_meanwhile.submit_the_second()
    last = ends_afterwards.submit_the_second().waiting
    assert "running jobs go on (2 tasks)" in cluster.rota("stop").stderr
    ends_meanwhile.end_the_first()
    cluster.start()
    ends_afterwards.end_the_first()
    ends_meanwhile.check()
    ends_afterwards.check()
    assert int(cluster.api.submit("true").id) == int(last.id) + 1


@pytest.mark.slow
def test_jobs_survive_the_death_of_rays_head(cluster):
    def q(line):
        words = f"bin/{line}".split()
        return subprocess.check_output(words, env=os.environ | cluster.env, text=True).strip()

    cluster.rota("gridengine", "link", "bin")
    held, ended = q("qsub -terse -cwd -h -b y true"), q("qsub -terse -cwd -N kept -b y echo words")
    cluster.api.wait([ended])
    jobs = TwoJobs(cluster, cpus=4).submit_the_second()
    gateway = cluster.pids("gateway")[0]
    cluster.kill("ray")
    until(lambda: not is_alive(gateway))
    jobs.end_the_first()
    until(lambda: cluster.pids("scheduler"), timeout=150)
    jobs.check()

    assert cluster.api.job(held).state == "held"
    assert re.search(rf"(?m)^job_number: +{held}$", q(f"qstat -j {held}"))
    assert re.search(r"(?m)^exit_status +0\b", q(f"qacct -j {ended}"))
    assert lines(f"kept.o{ended}") == ["words"]
    assert int(q("qsub -terse -cwd -b y true")) == int(jobs.waiting.id) + 1


@pytest.mark.slow
@pytest.mark.soak
def test_an_array_in_full_flow_survives_with_no_task_lost_or_repeated(cluster):
    count = soak.size(2400, full=6000)
    job = cluster.api.submit("echo $ROTA_TASK_ID >>marks", array=range(count))
    for role in ("scheduler", "keeper", "host"):
        enough = min(len(lines("marks")) + count // 12, count)
        until(lambda enough=enough: len(lines("marks")) >= enough)
        cluster.kill(role)
    assert job.wait().state == "succeeded"
    assert sorted(map(int, lines("marks"))) == list(range(count))
    assert len(cluster.records(job)) == count


def test_a_retried_submit_is_one_job_even_across_a_restart(cluster):
    submission = build_submission(["true"], {"name": "retried"}, must_exist=True)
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


@pytest.mark.slow
def test_actors_that_ray_has_given_up_are_created_again(cluster):
    job = cluster.api.submit(gated("a"))
    pid_in("a.started")
    cluster.on_ray("""
        for actor in ray.util.list_named_actors(all_namespaces=True):
            if actor["name"].startswith(("host:", "gateway:")):
                ray.kill(ray.get_actor(**actor), no_restart=True)
    """)
    open_gate("a")
    assert (job.wait(120).state, len(cluster.records(job))) == ("succeeded", 1)
