import pytest

from rota.api.job_builder import replace_dependencies
from rota.model.errors import NotFound, Refused
from rota.model.jobs.job import Target
from rota.model.messages.events import Alter
from tests.support.scenario import ADA


@pytest.fixture(autouse=True)
def _host(scenario):
    scenario.add_host(cpus=8)


def test_after_waits_for_every_task_of_every_job(scenario):
    array, single = scenario.submit(array="1-2"), scenario.submit()
    last = scenario.submit(after=[array, single])
    for task in ("1.1", "2", "1.2"):
        assert scenario.show(last).reason == "dependency"
        scenario.finish(task)
    assert scenario.running == [str(last)]


def test_a_failure_cancels_the_whole_chain_but_not_after_any(scenario):
    scenario.submit()
    for job in range(1, 1200):  # deeper than Python's stack
        scenario.submit(after=[job], hold=job == 5)
    anyway = scenario.submit(after_any=[1200])
    scenario.finish(1, exit_code=1)
    assert scenario.show(2).message == "it needed job 1 to succeed, which failed"
    assert scenario.show(1200).reason == "dependency_failed"
    assert scenario.running == [str(anyway)]


def test_after_each_pairs_tasks(scenario):
    first = scenario.submit(array="2-6:2")
    scenario.finish("1.6")
    scenario.submit(array="2-6:2", after_each=[first])
    scenario.restart()
    scenario.connect()
    assert scenario.states("2.2", "2.4", "2.6") == ["waiting", "waiting", "running"]
    scenario.finish("1.4", exit_code=1)
    scenario.finish("1.2")
    assert scenario.states("2.2", "2.4") == ["running", "cancelled"]
    assert "job 1.4 to succeed" in scenario.show("2.4").message


def test_a_job_can_wait_for_one_task(scenario):
    scenario.submit(array="1-2")
    job = scenario.submit(after=["1.2"])
    scenario.finish("1.1", exit_code=1)
    scenario.finish("1.2")
    assert scenario.running == [str(job)]


def test_jobs_that_ended_long_ago_count(scenario):
    good, bad = scenario.submit(), scenario.submit()
    scenario.finish(good), scenario.finish(bad, exit_code=1)
    jobs = scenario.submit(after=[good]), scenario.submit(after=[bad])
    assert scenario.states(*jobs) == ["running", "cancelled"]


def test_a_retry_does_not_break_a_dependency(scenario):
    first = scenario.submit(retries=1)
    second = scenario.submit(after=[first])
    scenario.finish(first, exit_code=1)
    scenario.finish(first)
    assert scenario.running == [str(second)]


def test_a_requeued_chain_runs_in_order(scenario):
    first = scenario.submit()
    second = scenario.submit(after=[first])
    scenario.finish(first, exit_code=1)
    scenario.control("requeue", second, first)
    assert scenario.states(first, second) == ["running", "waiting"]


def test_a_start_time_holds_across_a_restart(scenario):
    job = scenario.submit(start_at=scenario.now + 100)
    scenario.restart()
    scenario.connect()
    assert scenario.state.next_deadline == scenario.now + 100
    scenario.pass_time(99)
    assert scenario.show(job).reason == "start_time"
    scenario.pass_time(1)
    assert scenario.running == [str(job)]


def test_dependencies_that_make_no_sense_are_refused(scenario):
    scenario.submit(array="1-3")
    with pytest.raises(NotFound, match="no job 7"):
        scenario.submit(after=[7])
    with pytest.raises(NotFound, match="has tasks 1-3"):
        scenario.submit(after=["1.4"])
    with pytest.raises(Refused, match="same tasks"):
        scenario.submit(array="1-4", after_each=[1])


def test_a_job_cannot_be_altered_to_wait_for_itself(scenario):
    first = scenario.submit(hold=True)
    second = scenario.submit(after=[first])
    circle = scenario.job(after=[second]).spec.dependencies
    with pytest.raises(Refused, match=f"would make job {first} wait for itself$"):
        scenario.alter(first, spec={"dependencies": circle})


def depend(scenario, *jobs, **kinds):
    command = Alter(ADA, list(map(Target, jobs)), {})
    replace_dependencies(command, {kind: list(map(Target, ids)) for kind, ids in kinds.items()})
    return scenario.command(command)


def test_alter_replaces_one_kind_of_dependency_and_each_job_keeps_its_others(scenario):
    old, new, other = (scenario.submit() for _ in range(3))
    both, one = scenario.submit(after=[old], after_any=[other]), scenario.submit(after=[old])
    depend(scenario, both, one, after=[new])
    scenario.finish(old, exit_code=1)
    assert scenario.states(both, one) == ["waiting", "waiting"]
    scenario.finish(new)
    assert scenario.states(both, one) == ["waiting", "running"]
    depend(scenario, both, after_any=[])
    assert scenario.states(both) == ["running"]


def test_a_pending_job_that_is_given_a_dependency_waits_for_it(scenario):
    blocker, later = scenario.submit(8), scenario.submit(hold=True)
    job = scenario.submit()
    depend(scenario, job, after=[later])
    scenario.finish(blocker)
    assert scenario.show(job).message == f"waits for job {later} to succeed"


def test_alter_says_when_a_new_dependency_cancels_the_job_or_comes_after_its_end(scenario):
    failed, job = scenario.submit(), scenario.submit(hold=True)
    scenario.finish(failed, exit_code=1)
    (note,) = depend(scenario, job, after=[failed]).notes
    assert note == f"job {job} is now cancelled: it needed job {failed} to succeed, which failed"
    assert "`rota requeue 2`" in depend(scenario, job, after=[]).notes[0]
    scenario.control("requeue", job)
    assert scenario.states(job) == ["running"]


def test_a_circle_through_an_ended_job_or_a_namesake_is_refused(scenario):
    first = scenario.submit(hold=True, name="a")
    ended = scenario.submit(after_any=[first])
    scenario.control("cancel", ended)
    in_turn = scenario.submit(name="a", one_at_a_time=True)
    for other in (first, ended, in_turn):
        with pytest.raises(Refused, match="wait for itself"):
            depend(scenario, first, after_any=[other])


def test_tasks_that_wait_on_a_host_obey_a_new_dependency(scenario):
    later, array = scenario.submit(hold=True), scenario.submit(array="1-200")
    for _ in range(30):
        scenario.finish(scenario.running[0], after=0.001)
    assert scenario.query("SELECT count(*) FROM attempts WHERE started_at IS NULL") > [(0,)]
    depend(scenario, array, after=[later])
    running = list(scenario.running)
    for task in running:
        scenario.finish(task)
    assert (scenario.running, scenario.show(array).state) == ([], "waiting")
    scenario.control("release", later)
    scenario.finish(later)
    assert len(scenario.running) == 8
