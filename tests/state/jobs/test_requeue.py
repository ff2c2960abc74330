"""Running tasks again, and what that does to the jobs that depend on them."""

import pytest

from rota.model.jobs.job import Cause


@pytest.fixture
def host(scenario):
    return scenario.add_host(cpus=4)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_requeue_brings_back_the_jobs_that_were_cancelled_only_for_it(scenario, host, restarts):
    first = scenario.submit()
    second = scenario.submit(after=[first])
    held, third = scenario.submit(after=[first], hold=True), scenario.submit(after=[second])
    scenario.finish(first, exit_code=1)
    assert scenario.states(second, held, third) == ["cancelled"] * 3
    if restarts:
        scenario.restart()
        scenario.connect()

    scenario.control("requeue", first)
    assert scenario.states(second, held, third) == ["waiting", "held", "waiting"]
    for job in (first, second, third):
        scenario.finish(job)
    assert scenario.states(second, held, third) == ["succeeded", "held", "succeeded"]


def test_a_job_comes_back_only_when_nothing_else_stands_against_it(scenario, host):
    first, second = scenario.submit(), scenario.submit()
    both, unwanted, given_up = (
        scenario.submit(after=after) for after in ([first, second], [first], [first])
    )
    scenario.control("cancel", unwanted)
    scenario.finish(first, exit_code=1)
    scenario.finish(second, exit_code=1)
    scenario.control("cancel", given_up)

    scenario.control("requeue", first)
    assert scenario.states(both, unwanted, given_up) == ["cancelled"] * 3
    assert f"needed job {second}" in scenario.show(both).message
    scenario.control("requeue", second)
    assert scenario.states(both, unwanted, given_up) == ["waiting", "cancelled", "cancelled"]


def test_an_array_comes_back_task_by_task(scenario, host):
    first = scenario.submit(array="1-3")
    second = scenario.submit(array="1-3", after_each=[first])
    scenario.control("cancel", f"{second}.3")
    for task in (1, 2, 3):
        scenario.finish(f"{first}.{task}", exit_code=1)

    scenario.control("requeue", f"{first}.2-3")
    tasks = [f"{second}.{task}" for task in (1, 2, 3)]
    assert scenario.states(*tasks) == ["cancelled", "waiting", "cancelled"]


def test_only_a_task_that_has_run_before_is_told_that_it_runs_again(scenario):
    host = scenario.add_host()
    job = scenario.submit(array="1-2", time=600)

    def reruns():
        return {order.task: order.rerun for order, _ in host.running.values()}

    scenario.control("requeue", f"{job}.1")
    told = reruns()
    scenario.finish(f"{job}.{min(told)}", after=100)
    assert told | reruns() == {1: True, 2: False}


def test_a_task_that_is_released_after_it_has_run_is_told_so(scenario, host):
    job = scenario.submit()
    scenario.finish(job, cause=Cause("undelivered", "they did not arrive"))
    scenario.control("release", job)
    assert [order.rerun for order, _ in host.running.values()] == [True]
