"""A task is never started again while a host that is cut off may still be running it."""

from rota.model.jobs.job import Cause
from rota.model.messages.events import Close


def order_on(host):
    ((order, _),) = host.running.values()
    return order


def test_a_retry_waits_until_the_lost_host_must_have_ended_the_task(scenario):
    lost = scenario.add_host()
    job = scenario.submit(retries=1)
    order = order_on(lost)
    scenario.add_host("other")
    scenario.disconnect()
    scenario.pass_time(300)
    assert scenario.started == [str(job)]

    scenario.pass_time(order.lease + order.kill_grace - 300)
    assert scenario.started == [str(job)]
    scenario.pass_time(scenario.state.next_deadline - scenario.now)
    assert scenario.where(job) == {"all.q@other": 1}


def test_a_task_that_would_not_run_again_has_no_lease(scenario):
    host = scenario.add_host()
    job = scenario.submit(retries=1)
    assert order_on(host).lease >= 300
    scenario.finish(job, exit_code=1)
    assert order_on(host).lease is None


def test_a_task_that_its_host_ended_for_its_lease_uses_up_no_retry(scenario):
    scenario.add_host()
    job = scenario.submit(retries=1)
    scenario.finish(job, exit_code=143, cause=Cause("lease_expired", "out of touch"))
    scenario.finish(job, exit_code=1)
    assert (scenario.states(job), scenario.show(job).attempts) == (["running"], 3)


def test_a_lost_task_with_no_lease_goes_to_error_and_is_not_started_again(scenario):
    scenario.add_host(cpus=2)
    altered, requeued = scenario.submit(), scenario.submit()
    scenario.add_host("other", cpus=2)
    scenario.disconnect()
    scenario.alter(altered, spec={"retries": 3})
    scenario.control("requeue", requeued)
    scenario.pass_time(3600)
    assert scenario.states(altered, requeued) == ["error", "error"]
    assert "may still be running" in scenario.show(altered).message


def test_leases_do_not_count_from_a_stop_until_the_host_is_heard_again(scenario):
    for name in ("back", "gone"):
        scenario.add_host(name)
    jobs = {
        next(iter(scenario.where(job))): job for job in [scenario.submit(retries=1) for _ in "ab"]
    }
    scenario.command(Close())
    scenario.restart()
    scenario.connect("back")
    scenario.disconnect("back")
    scenario.pass_time(3600)
    assert scenario.states(jobs["all.q@back"], jobs["all.q@gone"]) == ["pending", "error"]


def test_the_heads_own_retryable_tasks_run_on_until_it_can_tell_of_them(scenario):
    head = scenario.add_host("head")
    job = scenario.submit(retries=1)
    scenario.add_host("other")
    scenario.disconnect("head")
    scenario.pass_time(3600)
    scenario.connect("head")
    assert (scenario.started, order_on(head).lease) == ([str(job)], None)
    scenario.finish(job)
    assert scenario.states(job) == ["succeeded"]
