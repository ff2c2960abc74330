import pytest

from rota.model.errors import Refused
from rota.policies.placement import host_fit

GIB = 1 << 30


def test_order_is_priority_then_usage_then_arrival(scenario):
    scenario.add_host(cpus=1)
    scenario.submit(user="other")
    heavy, light, later = (scenario.submit(user=user) for user in ("heavy", "light", "light"))
    urgent, humble = scenario.submit(user="heavy", priority=1), scenario.submit(priority=-500)
    scenario.set_usage(heavy=1e6)
    scenario.finish_all()
    assert scenario.started[1:] == [str(job) for job in (urgent, light, later, heavy, humble)]


def test_two_users_arrays_share_the_slots_of_one_cycle(scenario):
    scenario.add_host(cpus=4)
    scenario.submit(cpus=4, user="other")
    scenario.submit(user="ada", array="0-99")
    scenario.submit(user="bob", array="0-99")
    scenario.finish(1)
    assert scenario.running == ["2.0", "3.0", "2.1", "3.1"]


@pytest.mark.parametrize(
    ("request_", "code"),
    [({"cpus": 3}, "cpus"), ({"memory": 5 * GIB}, "memory"), ({"gpus": 2}, "gpus")],
)
def test_a_job_waits_for_what_is_taken_and_says_so(scenario, request_, code):
    scenario.add_host(cpus=4, memory=8 * GIB, gpus="ab")
    first, second, small = (
        scenario.submit(**request_),
        scenario.submit(**request_),
        scenario.submit(time=60),
    )
    assert scenario.states(first, second, small) == ["running", "pending", "running"]
    assert scenario.reason(second).code == code
    scenario.finish(first)
    assert scenario.states(second) == ["running"]


def test_each_gpu_goes_to_one_task(scenario):
    host = scenario.add_host(cpus=8, gpus="abc")
    scenario.submit(gpus=1), scenario.submit(gpus=2), scenario.submit(gpus=1)
    scenario.finish(1)
    assert [order.gpus for order, _ in host.running.values()] == [("b", "c"), ("a",)]


def test_equal_requests_are_refused_once_until_room_appears(scenario, monkeypatch):
    scenario.add_host(cpus=4, memory=6)
    scenario.submit(memory=4), scenario.submit(memory=2), scenario.submit(memory=2, hold=True)
    scenario.control("release", 3)
    tries, room = [], host_fit.room
    monkeypatch.setattr(host_fit, "room", lambda *given: tries.append(1) or room(*given))
    for _ in range(20):
        scenario.submit(memory=2)
    assert tries == []
    scenario.finish(1)
    assert scenario.running == ["2", "3", "4"]


def test_an_array_keeps_to_its_ids_and_its_cap(scenario):
    scenario.add_host(cpus=4)
    job = scenario.submit(array="0-6:3,150", max_running=2)
    assert scenario.running == ["1.0", "1.3"]
    assert scenario.show("1.150").reason == "max_running"
    scenario.finish_all()
    assert scenario.started == ["1.0", "1.3", "1.6", "1.150"]
    assert scenario.show(job).tasks["succeeded"] == 4


def test_a_request_that_no_host_could_fit_is_refused_unless_held(scenario):
    scenario.add_host("small", cpus=2, memory=GIB)
    scenario.add_host("large", cpus=8, memory=4 * GIB)
    with pytest.raises(Refused, match="asks for 9 CPUs, but the largest host, large, has 8 CPUs"):
        scenario.submit(cpus=9)
    job = scenario.submit(cpus=9, hold=True)
    scenario.control("release", job)
    scenario.add_host("larger", cpus=9)
    assert (job, scenario.show(job).hosts) == (1, ["larger"])


def test_an_immediate_array_starts_whole_or_makes_no_job(scenario):
    scenario.add_host(cpus=3)
    with pytest.raises(Refused, match="room for 3 tasks of 4"):
        scenario.submit(array="1-4", now=True)
    scenario.submit(array="1-3", now=True)
    with pytest.raises(Refused, match="needs 1 CPU; none free"):
        scenario.submit(now=True)
    assert scenario.running == ["1.1", "1.2", "1.3"]
    assert scenario.query("SELECT id FROM jobs") == [(1,)]


def test_a_failed_task_is_retried_and_each_attempt_has_a_record(scenario):
    scenario.add_host()
    job = scenario.submit(retries=2)
    for exit_code in (1, 2, 3):
        scenario.finish(job, exit_code)
    assert (scenario.show(job).state, scenario.show(job).exit_code) == ("failed", 3)
    assert scenario.query("SELECT exit_code FROM records") == [(1,), (2,), (3,)]


def test_a_million_tasks_are_a_few_rows_and_ended_jobs_leave_memory(scenario):
    scenario.add_host(cpus=2)
    job = scenario.submit(array="1-1000000")
    scenario.control("cancel", "1.500-599")
    assert len(scenario.query("SELECT * FROM runs")) == 4
    scenario.control("cancel", job)
    assert scenario.show(job).tasks["cancelled"] == 1_000_000
    assert list(scenario.state.tables.jobs) == []


def test_a_job_waits_as_long_as_it_takes_and_an_ended_one_holds_nothing(scenario):
    scenario.add_host()
    first, second = scenario.submit(), scenario.submit()
    scenario.pass_time(20 * 60)
    assert scenario.states(second) == ["pending"]
    scenario.finish(first), scenario.finish(second)
    assert (scenario.states(second), scenario.state.hosts()[0].used.cpus) == (["succeeded"], 0)
