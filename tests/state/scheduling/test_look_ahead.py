import pytest

from rota.model.messages.events import Close

SHORT = 0.01


def short_array(scenario, slots=1, **options):
    """An array whose tasks have been seen to be short, in every slot."""
    scenario.add_host(cpus=slots)
    job = scenario.submit(array="0-99", name="short", **options)
    for task in scenario.running:
        scenario.finish(task, after=SHORT / slots)
    return job


def test_short_tasks_go_ahead_but_show_as_pending(scenario):
    job = short_array(scenario)
    assert 9 <= len(scenario.ahead) <= 10
    assert scenario.show(job).tasks["pending"] == 98
    scenario.finish_all(after=SHORT)
    assert scenario.started == [f"1.{task}" for task in range(100)]


def test_long_tasks_never_go_ahead(scenario):
    scenario.add_host()
    scenario.submit(array="0-9")
    scenario.finish("1.0", after=1)
    assert scenario.ahead == []


def test_look_ahead_counts_against_the_cap(scenario):
    short_array(scenario, max_running=3)
    assert scenario.running + scenario.ahead == ["1.1", "1.2", "1.3"]


@pytest.mark.parametrize("name", ["short", "unknown"])
def test_a_more_important_job_gets_the_next_slot(scenario, name):
    short_array(scenario)
    urgent = scenario.submit(priority=1, name=name)
    scenario.finish("1.1", after=SHORT)
    assert scenario.running == [str(urgent)]


def test_none_is_given_past_a_blocked_higher_job(scenario):
    short_array(scenario, slots=2)
    scenario.submit(cpus=2, priority=1)
    scenario.finish(scenario.running[0], after=SHORT)
    assert scenario.ahead == []


def test_a_higher_job_that_fits_no_such_host_does_not_stop_it(scenario):
    short_array(scenario)
    scenario.control("release", scenario.submit(cpus=64, priority=1, hold=True))
    scenario.finish("1.1", after=SHORT)
    assert len(scenario.ahead) >= 9


def test_it_goes_back_when_a_task_runs_long_and_stays_back(scenario):
    short_array(scenario)
    scenario.pass_time(1)
    scenario.hosts["node"].return_overdue()
    scenario.deliver()
    assert scenario.ahead == []
    scenario.add_host("other")
    assert scenario.running == ["1.1", "1.2"]


@pytest.mark.parametrize(("action", "state"), [("hold", "held"), ("cancel", "cancelled")])
def test_an_answer_awaits_the_recall(scenario, action, state):
    short_array(scenario)
    scenario.prompt = False
    answer = scenario.control(action, "1.2-99")
    assert scenario.state.hosts_yet_to_confirm(answer.awaiting) == ["node"]
    scenario.deliver()
    assert scenario.state.hosts_yet_to_confirm(answer.awaiting) == []
    assert scenario.show(1).tasks[state] == 98
    assert scenario.query("SELECT task FROM records") == [(0,)]


def test_closing_takes_it_back_and_starts_nothing_more(scenario):
    short_array(scenario)
    scenario.command(Close())
    scenario.finish("1.1", after=SHORT)
    assert scenario.running + scenario.ahead == []


def test_look_ahead_on_a_lost_host_goes_to_error(scenario):
    short_array(scenario)
    scenario.disconnect()
    scenario.pass_time(300)
    assert scenario.states("1.1", "1.2", "1.99") == ["failed", "error", "pending"]
