from functools import partial

import pytest

from rota.engine.mail_text import mail_for
from rota.model.cluster.usage import CurrentUsage, IdleGpu, LiveUsage, Usage
from rota.model.errors import Invalid
from rota.model.jobs.job import RerunAndMail
from rota.model.messages.events import HostReported
from tests.support.scenario import FakeHost

RULES = "jobs: {idle_gpus: {warn_after: 10m, stop_after: 15m}}"


def sample(scenario, minutes, gpus="0", since=0, host="node", attempt=1, **more):
    """Reports that these GPUs have been idle for so many minutes."""
    idle = tuple(IdleGpu(host, gpu, 60 * since, 0, 60 * minutes, **more) for gpu in gpus)
    live = LiveUsage(attempt, 60 * (since + minutes), Usage(), CurrentUsage(), idle_gpus=idle)
    fake = scenario.hosts[host]
    fake.report_load = partial(FakeHost.report_load, fake, tasks=[live])  # in a new session too
    scenario.set_load(host)


def warning(scenario):
    return scenario.state.running([1])[0].attempt.idle_warning


@pytest.fixture
def job(scenario):
    scenario.configure(RULES)
    scenario.add_host(cpus=2, gpus="01")
    return scenario.submit(gpus=1)


def test_nothing_happens_by_default_and_a_new_setting_warns_first(scenario, job):
    scenario.configure("")
    sample(scenario, 1000)
    assert warning(scenario) is None
    scenario.configure(RULES)
    for minutes in (1001, 1004):
        sample(scenario, minutes)
    assert "is stopped 5m after this warning" in warning(scenario)
    scenario.configure("")
    sample(scenario, 2000)
    assert (scenario.states(job), warning(scenario)) == (["running"], None)


def test_an_idle_job_is_warned_and_then_stopped_even_across_a_restart(scenario, job):
    sample(scenario, 9)
    assert warning(scenario) is None
    sample(scenario, 10)
    scenario.restart()
    scenario.connect()
    told = warning(scenario)
    assert told.startswith("it has left GPU 0 on node idle for 10m")
    sample(scenario, 14)
    assert scenario.states(job) == ["running"]
    sample(scenario, 15)
    ended = scenario.query("SELECT state, reason, warning FROM records")
    assert ended == [("failed", "idle_gpu", told)]


def test_work_withdraws_the_warning_even_if_the_scheduler_missed_it(scenario, job):
    sample(scenario, 10)
    sample(scenario, 11, gpus="")
    assert warning(scenario) is None
    sample(scenario, 10, since=12)
    sample(scenario, 100, since=30)
    assert scenario.states(job) == ["running"]
    scenario.finish(job)
    assert scenario.query("SELECT state, warning FROM records") == [("succeeded", None)]


def test_a_suspended_job_and_a_gpu_that_is_not_measured_are_left_alone(scenario, job):
    for minutes in (10, 100):
        sample(scenario, minutes, is_measured=False)
    assert warning(scenario) is None
    sample(scenario, 10, since=100)
    scenario.control("suspend", job)
    sample(scenario, 100, since=100)
    assert scenario.states(job) == ["suspended"]


@pytest.mark.parametrize(("when", "state"), [("all_idle", "running"), ("any_idle", "failed")])
def test_a_job_that_uses_one_of_its_gpus_is_stopped_only_if_the_site_says_so(scenario, when, state):
    scenario.configure(RULES.replace("15m", f"15m, stop_when: {when}"))
    scenario.add_host(gpus="01")
    job = scenario.submit(gpus=2)
    sample(scenario, 10)
    assert ("is stopped" in warning(scenario)) == (state == "failed")
    sample(scenario, 100)
    assert scenario.states(job) == [state]


def test_a_job_on_two_hosts_is_stopped_only_when_both_are_known_to_be_idle(scenario):
    scenario.configure(RULES)
    for name in "ab":
        scenario.add_host(name, gpus="0")
    job = scenario.submit(gpus=1, host_count=2, retries=1)
    for minutes in (10, 20):
        sample(scenario, minutes, host="a")
    sample(scenario, 10, host="b")
    scenario.disconnect("a")
    sample(scenario, 20, host="b")
    assert scenario.query("SELECT * FROM records") == []
    scenario.connect("a")
    sample(scenario, 21, host="a")
    assert scenario.query("SELECT reason FROM records") == [("idle_gpu",)]
    assert (scenario.states(job), warning(scenario)) == (["running"], None)  # It had a retry.


def test_the_owner_gets_one_mail(scenario):
    scenario.configure(RULES)
    host = scenario.add_host(gpus="0")
    scenario.submit(gpus=1, rerun_and_mail=RerunAndMail(mail_on="a", mail_to=("ada",)))
    scenario.deliver, mail = lambda: None, []
    for minutes in (9, 10, 11):
        sample(scenario, minutes)
        scenario.state.notify(HostReported("node", [host.reports.pop()]), scenario.now)
        mail += mail_for(scenario.state.advance(scenario.now), scenario.now)
    assert [each.subject for each in mail] == ["Job 1 (job) Idle"]
    assert "it has left GPU 0 on node idle" in mail[0].text


@pytest.mark.parametrize(
    "rules",
    ["stop_after: 1h", "warn_after: 1h, stop_after: 5m", "warn_after: 1h, stop_when: any_idle"],
)
def test_settings_that_would_stop_without_a_warning_or_never_are_refused(scenario, rules):
    with pytest.raises(Invalid, match=r"warn_after|stop_after"):
        scenario.configure(f"jobs: {{idle_gpus: {{{rules}}}}}")
