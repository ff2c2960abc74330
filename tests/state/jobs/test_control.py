import pytest

from rota.model.errors import NotFound, Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.states import State
from rota.model.messages.host_reports import SETUP_FAILED


@pytest.fixture(autouse=True)
def _host(scenario):
    scenario.add_host(cpus=2)


def test_a_cancelled_task_keeps_its_slot_until_it_has_gone(scenario):
    job, next_job = scenario.submit(cpus=2, retries=3), scenario.submit()
    scenario.prompt = False
    scenario.control("cancel", job)
    assert scenario.states(job, next_job) == ["running", "pending"]
    scenario.deliver()
    assert scenario.states(job, next_job) == ["cancelled", "running"]


def test_hold_and_release_act_on_the_named_tasks(scenario):
    scenario.submit(array="1-6")
    assert scenario.control("hold", "1.2-4").changed == {"1.2-4": 2}
    scenario.finish_all()
    assert scenario.started == ["1.1", "1.2", "1.5", "1.6"]
    scenario.control("release", 1)
    assert scenario.running == ["1.3", "1.4"]


def test_a_hold_does_not_hide_that_a_task_is_in_error(scenario):
    job = scenario.submit()
    scenario.finish(job, cause=Cause(SETUP_FAILED, "no folder"))
    assert scenario.control("hold", job).changed == {}
    assert scenario.states(job) == ["error"]


def test_one_wrong_id_changes_nothing(scenario):
    job = scenario.submit()
    with pytest.raises(NotFound):
        scenario.control("cancel", job, 99)
    assert scenario.states(job) == ["running"]


def test_requeue_can_pick_the_failed_tasks(scenario):
    job = scenario.submit(array="1-2")
    scenario.finish("1.1"), scenario.finish("1.2", exit_code=7)
    assert (scenario.show(job).state, scenario.show(job).exit_code) == ("failed", 7)
    scenario.control("requeue", job, states=frozenset({State.FAILED}))
    assert scenario.running == ["1.2"]
    scenario.finish("1.2")
    assert (scenario.show(job).state, scenario.show(job).reason) == ("succeeded", None)


def test_requeue_ends_a_running_task_and_runs_it_again(scenario):
    job = scenario.submit()
    scenario.control("requeue", job)
    scenario.finish(job)
    records = scenario.query("SELECT state, reason FROM records")
    assert records == [("cancelled", "requeued"), ("succeeded", None)]


def test_a_task_that_could_not_start_is_kept_until_released(scenario):
    job = scenario.submit(retries=1)
    dependant = scenario.submit(after=[job])
    scenario.finish(job, None, cause=Cause(SETUP_FAILED, "no folder"))
    assert scenario.states(job, dependant) == ["error", "waiting"]
    scenario.control("release", job)
    assert scenario.running == [str(job)]


def test_alter_changes_the_place_and_the_request_of_a_pending_job(scenario):
    blocker, _, second = scenario.submit(cpus=2), scenario.submit(), scenario.submit()
    scenario.alter(second, spec={"priority": 1}, resources={"cpus": 2})
    scenario.finish(blocker)
    assert scenario.running == [str(second)]


def test_alter_says_where_it_would_have_no_effect(scenario):
    running, pending = scenario.submit(cpus=2), scenario.submit()
    answer = scenario.alter(pending, running, spec={"priority": 1})
    assert "job 1 has started" in answer.unaffected[0]
    assert [scenario.show(job).priority for job in (running, pending)] == [0, 1]
    with pytest.raises(Refused, match="no host could ever"):
        scenario.alter(pending, resources={"cpus": 3})


def test_a_job_that_is_slow_to_end_can_be_cancelled_altered_and_requeued(scenario):
    job = scenario.submit()
    scenario.prompt = False
    scenario.control("cancel", job)
    scenario.alter(job, resources={"cpus": 2})
    scenario.control("requeue", job)
    scenario.deliver()
    assert (scenario.show(job).state, scenario.show(job).cpus) == ("running", 2)


def test_a_hold_stops_retries(scenario):
    job = scenario.submit(retries=3)
    scenario.control("hold", job)
    scenario.finish(job, exit_code=1)
    assert scenario.states(job) == ["held"]


def test_an_array_blames_a_task_that_is_still_failed(scenario):
    job = scenario.submit(array="1-2")
    scenario.finish("1.1", exit_code=4), scenario.finish("1.2", exit_code=5)
    scenario.control("requeue", "1.1")
    scenario.finish("1.1")
    assert scenario.show(job).message == "task 1.2: it exited with status 5"


def test_requeue_says_when_a_dependency_is_still_broken(scenario):
    scenario.submit(), scenario.submit(after=[1])
    scenario.finish(1, exit_code=1)
    answer = scenario.control("requeue", 2)
    assert (answer.changed, "needed job 1" in answer.unaffected[0]) == ({}, True)


def test_a_suspended_task_keeps_its_slots_and_an_absent_host_hears_of_it(scenario):
    job, other = scenario.submit(cpus=2), scenario.submit()
    scenario.disconnect()
    scenario.control("suspend", job)
    scenario.restart()
    scenario.connect()
    assert scenario.states(job, other) == ["suspended", "pending"]
    assert scenario.hosts["node"].suspended == {1}
    scenario.control("resume", job)
    assert (scenario.states(job), scenario.hosts["node"].suspended) == (["running"], set())


def test_a_job_that_changes_queue_gets_that_queues_defaults(scenario):
    scenario.configure("queues: {short: {default_time: 3s}, long: {default_time: 1h}}")
    plain, own = scenario.submit(hold=True), scenario.submit(hold=True, time=5)
    scenario.alter(plain, own, request={"queue": "long"})
    assert [scenario.show(job).time_limit for job in (plain, own)] == [3600, 5]
