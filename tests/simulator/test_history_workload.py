"""A history goes from the real store, through its query, into a replay."""

import time

import msgspec
import pytest

from rota.config.site_file import read_settings
from rota.model.jobs.job import Cause
from rota.model.views.past_workload import PastWorkload
from rota.simulator.history_workload import from_history
from rota.simulator.replay import replay
from rota.simulator.unsupported_settings import caveats
from rota.store.queries import past_workload

GIB = 1 << 30


@pytest.fixture
def history(scenario, monkeypatch):
    def read(cpus=None):
        attempts, page = [], PastWorkload([], next_after=0)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: scenario.now)
            while page.next_after is not None:
                page = past_workload.page(scenario.store._database, 0, page.next_after)
                page = msgspec.json.decode(msgspec.json.encode(page), type=PastWorkload)
                attempts += page.attempts
        return from_history(page.hosts, attempts, cpus)

    return read


def settings(config=""):
    return read_settings(config.encode(), "config")


def test_jobs_ask_again_for_the_memory_and_gpu_types_that_they_asked_for(scenario, history):
    scenario.add_host("old", cpus=8, memory=8 * GIB, gpus={"0": "Tesla T4"})
    scenario.add_host("new", cpus=8, memory=8 * GIB, gpus={"0": "NVIDIA A100"})
    began = scenario.now
    first, second = (scenario.submit(cpus=0.5, gpus=1, gpu_type="a100") for _ in range(2))
    wide = scenario.submit(memory=5 * GIB, host_count=2)
    large = scenario.submit(memory=5 * GIB)
    for job in (first, second, wide, large):
        scenario.finish(job, after=100)

    attempts = replay(history(), settings()).attempts
    assert [(each.start - began, each.end - began) for each in attempts] == [
        (0, 100), (100, 200), (0, 300), (300, 400),
    ]  # fmt: skip
    assert [(grant.host, grant.resources.cpus) for grant in attempts[1].grants] == [("new", 0.5)]
    assert len(attempts[2].grants) == 2
    assert {each.start for each in replay(history(cpus=4), settings()).placed} == {began}


def test_a_job_gets_the_defaults_of_the_settings_that_are_tried(scenario, history):
    scenario.configure("queues: {all.q: {default_time: 1h, default_memory: 8G}}")
    scenario.add_host(cpus=2, memory=8 * GIB)
    began = scenario.now
    for job in (scenario.submit(), scenario.submit()):
        scenario.finish(job, after=100)
    schedule = replay(history(), settings("queues: {all.q: {default_time: 1m}}"))
    assert [each.end - began for each in schedule.placed] == [60, 60]


def test_a_request_loses_only_what_the_settings_do_not_have(scenario, history):
    config = """
        queues: {all.q: , fast: }
        host_groups: {rack: node}
        resources: {licence: {consumable: true, cluster: 1}}
    """
    scenario.configure(config.replace("\n        ", "\n"))
    scenario.add_host(cpus=2)
    began, request = scenario.now, {"queue": "fast", "hosts": ("@rack",), "wants": {"licence": 1}}
    for job in (scenario.submit(**request), scenario.submit(**request)):
        scenario.finish(job, after=100)

    workload, current = history(), scenario.state.settings
    assert [each.start - began for each in replay(workload, current).placed] == [0, 100]
    assert list(caveats(workload, current)) == []
    assert [each.start - began for each in replay(workload, settings()).placed] == [0, 0]
    assert "requests for licence are ignored" in " ".join(caveats(workload, settings()))


def test_a_retry_arrives_when_it_did_and_a_running_task_ends_as_of_now(scenario, history):
    scenario.add_host()
    began, job = scenario.now, scenario.submit(retries=1)
    scenario.submit(hold=True)
    scenario.finish(job, exit_code=1, after=100)
    scenario.pass_time(70)
    workload = history()
    assert [(each.submit - began, each.run) for each in workload.jobs] == [(0, 100), (100, 70)]
    assert "1 task still running" in workload.notes[-1]


def test_a_larger_retry_asks_for_what_it_was_given(scenario, history):
    scenario.add_host(memory=8 * GIB)
    job = scenario.submit(memory=GIB, time=100, retries=2, retry_memory=2, retry_time=3)
    scenario.finish(job, exit_code=137, cause=Cause("memory_limit", ""), after=10)
    scenario.finish(job, exit_code=143, cause=Cause("time_limit", ""), after=101)
    scenario.pass_time(250)
    workload = history()
    asked = [(each.request.resources.memory, each.request.time_limit) for each in workload.jobs]
    assert asked == [(GIB, 100), (2 * GIB, 100), (2 * GIB, 300)]
    assert replay(workload, settings()).cut_short == 0


def test_a_preempted_job_is_one_job_that_the_replay_may_preempt_again(scenario, history):
    scenario.configure("shares: {tree: {vision: {guarantee: {gpus: 1}}, speech: }}")
    scenario.add_host(cpus=4, gpus="0")
    began, borrower = scenario.now, scenario.submit(gpus=1, project="speech", preemptible=True)
    scenario.pass_time(100)
    owner = scenario.submit(gpus=1, project="vision")
    scenario.finish(owner, after=50)
    scenario.finish(borrower, after=500)

    workload = history()
    assert [(each.submit - began, each.run) for each in workload.jobs] == [(0, 500), (100, 50)]
    with_guarantee = replay(workload, scenario.state.settings).attempts
    assert [each.end - began for each in with_guarantee] == [130, 180, 680]
    assert [each.end - began for each in replay(workload, settings()).attempts] == [500, 550]
