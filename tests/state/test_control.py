import pytest

from rota.model.errors import NotFound, Refused
from rota.model.events import Alter
from rota.model.jobs import Cause, Target
from rota.model.reports import SETUP_FAILED
from rota.model.states import State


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
    scenario.command(Alter([Target(second)], spec={"priority": 1}, resources={"cpus": 2}))
    scenario.finish(blocker)
    assert scenario.running == [str(second)]


def test_alter_refuses_what_would_have_no_effect_and_changes_no_job(scenario):
    running, pending = scenario.submit(cpus=2), scenario.submit()
    with pytest.raises(Refused, match="job 1 has started"):
        scenario.command(Alter([Target(pending), Target(running)], spec={"priority": 1}))
    assert scenario.show(pending).priority == 0
