import pytest

from rota.model.jobs.job import Cause
from rota.model.messages.host_reports import HOST_FAULT

NO_SPACE = Cause(HOST_FAULT, "cannot write on bad: No space left on device")


@pytest.fixture
def two(scenario):
    scenario.add_host("good")
    scenario.add_host("bad")
    return scenario


def end_on(scenario, name, exit_code=1, cause=None, most=100, after=0.01):
    """End whatever that host is given, and say how many there were."""
    host = scenario.hosts[name]
    for count in range(most):
        if not host.running:
            return count
        scenario.now += after
        host.end(next(iter(host.running)), exit_code, cause)
        scenario.deliver()
    return most


def host_states(scenario):
    return {host.info.name: host.state for host in scenario.state.hosts()}


@pytest.mark.parametrize("as_array", [True, False])
def test_a_host_that_fails_every_task_at_once_is_closed_before_it_drains_the_queue(two, as_array):
    for number in range(1 if as_array else 50):
        job = two.submit(name=f"step{number}", array="1-50" if as_array else None)
    assert end_on(two, "bad") == 10
    assert host_states(two) == {"good": "up", "bad": "failing"}
    assert "10 tasks in a row failed at once here" in two.why(job)["failing"]


def test_tasks_that_a_reboot_has_ended_do_not_close_their_host(two):
    two.submit(array="1-50")
    assert end_on(two, "bad", None, Cause("host_lost", "host bad was rebooted"), most=20) == 20
    assert host_states(two)["bad"] == "up"


def test_a_closed_host_is_tried_again_ever_more_rarely_until_a_task_ends_well(two):
    two.submit(array="1-50")
    end_on(two, "bad")
    for pause in (60, 120):
        two.pass_time(pause - 1)
        assert host_states(two)["bad"] == "failing"
        two.pass_time(1)
        assert end_on(two, "bad") == 1
    two.pass_time(240)
    end_on(two, "bad", exit_code=0, most=1, after=1)
    assert end_on(two, "bad") == 10


def test_an_operator_opens_a_closed_host_at_once(two):
    two.submit(array="1-50")
    end_on(two, "bad")
    assert list(two.operate("undrain", "bad").changed) == ["bad"]
    assert end_on(two, "bad") == 10


def test_a_host_opens_as_soon_as_the_job_proves_to_fail_anywhere(two):
    two.submit(array="1-50")
    end_on(two, "bad")
    end_on(two, "good", most=1)
    assert end_on(two, "bad") == 38
    assert set(host_states(two).values()) == {"up"}


def test_the_only_host_is_never_closed_for_its_jobs(scenario):
    scenario.add_host("bad")
    for user in "abc":
        scenario.submit(array="1-20", user=user)
    assert end_on(scenario, "bad") == 60


def test_failures_of_many_users_need_no_like_task_elsewhere(two):
    two.submit(name="other", hosts=("good",))
    for user in "abc":
        two.submit(array="1-20", user=user)
    assert end_on(two, "bad") < 60


def test_one_users_bad_job_closes_no_host_while_others_are_busy_with_other_work(two):
    two.submit(name="other", hosts=("good",))
    two.submit(array="1-50")
    assert end_on(two, "bad") == 50


@pytest.mark.parametrize(("config", "after"), [("scheduler: {close_after: 0}", 0.01), ("", 6)])
def test_slow_failures_close_nothing_and_the_rule_can_be_turned_off(two, config, after):
    two.configure(config)
    two.submit(array="1-50")
    assert end_on(two, "bad", after=after) == 49


def test_a_task_that_its_host_cannot_start_waits_unharmed_until_the_host_recovers(scenario):
    scenario.add_host("bad")
    job = scenario.submit()
    for _ in range(10):
        assert end_on(scenario, "bad", None, NO_SPACE) == 1
        assert "No space left" in scenario.why(job)["failing"]
        assert scenario.now < scenario.state.next_deadline <= scenario.now + 60
        scenario.pass_time(60)
    scenario.finish(job)
    assert scenario.query("SELECT state FROM records") == [("succeeded",)]


def test_a_task_that_three_hosts_cannot_start_goes_to_error_and_closes_no_more(scenario):
    for name in "abcd":
        scenario.add_host(name)
    job = scenario.submit()
    while scenario.running:
        scenario.finish(job, None, after=0.01, cause=NO_SPACE)
    assert scenario.states(job) == ["error"]
    assert list(host_states(scenario).values()).count("up") == 1


def test_nobody_closes_a_host_by_sending_it_bad_jobs(two):
    two.submit(hosts=("good",))
    two.submit(array="1-50", hosts=("bad",))
    assert end_on(two, "bad") == 50


def test_an_old_success_elsewhere_is_no_evidence(two):
    two.finish(two.submit(hosts=("good",)))
    two.submit(name="other", hosts=("good",))
    two.pass_time(3600)
    two.submit(array="1-50")
    assert end_on(two, "bad") == 50
