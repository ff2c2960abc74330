from msgspec.structs import replace

from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage
from rota.model.jobs.job import Cause, RerunAndMail
from rota.model.messages.events import HostReported
from rota.node.keeper.start_queue import StartQueues


def test_a_silent_host_keeps_its_tasks_for_the_grace_time(scenario):
    scenario.add_host(cpus=2)
    once, again = scenario.submit(), scenario.submit(retries=1)
    scenario.disconnect()
    scenario.pass_time(299)
    assert scenario.states(once, again) == ["running", "running"]
    scenario.pass_time(1)
    assert scenario.states(once, again) == ["failed", "running"]
    assert scenario.show(once).reason == "host_lost"


def test_time_with_no_scheduler_is_not_held_against_a_host(scenario):
    scenario.add_host()
    job = scenario.submit()
    scenario.now += 10_000
    scenario.restart()
    scenario.finish(job, exit_code=3)
    scenario.connect()
    assert scenario.show(job).exit_code == 3


def test_a_start_that_never_arrived_runs_once(scenario):
    scenario.add_host()
    scenario.prompt = False
    job = scenario.submit()
    scenario.restart()
    scenario.prompt = True
    scenario.connect()
    scenario.finish(job)
    assert scenario.started == ["1"]
    assert scenario.query("SELECT state FROM records") == [("succeeded",)]


def test_a_task_on_a_rebooted_host_is_lost_and_not_run_again(scenario):
    host = scenario.add_host()
    job = scenario.submit()
    host.info, host.running, host.start_queues = (
        replace(host.info, incarnation="second"),
        {},
        StartQueues(),
    )
    scenario.connect()
    assert (scenario.show(job).reason, scenario.started) == ("host_lost", ["1"])


def test_a_stale_attempt_is_killed_before_its_host_takes_new_work(scenario):
    host = scenario.add_host()
    lost, new = scenario.submit(), scenario.submit()
    scenario.disconnect()
    scenario.pass_time(300)
    scenario.prompt = False
    scenario.connect()
    assert [type(order).__name__ for order in host.orders] == ["ApplySettings", "Stop"]
    scenario.deliver()
    assert scenario.states(lost, new) == ["failed", "running"]
    assert scenario.query("SELECT reason FROM records") == [("host_lost",)]


def test_a_repeated_report_makes_no_second_record(scenario):
    host = scenario.add_host()
    job = scenario.submit(retries=1)
    host.end(1, exit_code=1)
    report = host.reports[0]
    scenario.deliver()
    scenario.learn(HostReported("node", [report]))
    assert scenario.states(job) == ["running"]
    assert len(scenario.query("SELECT * FROM records")) == 1


def test_a_cancel_reaches_a_host_that_was_away(scenario):
    scenario.add_host()
    job = scenario.submit()
    scenario.disconnect()
    scenario.control("cancel", job)
    scenario.restart()
    scenario.connect()
    assert (scenario.states(job), scenario.running) == (["cancelled"], [])


def test_a_lost_task_is_charged_its_last_sample(scenario):
    host = scenario.add_host()
    job = scenario.submit()
    host.report_load(tasks=[LiveUsage(1, 60, Usage(user_cpu=42), CurrentUsage())])
    scenario.deliver()
    scenario.disconnect()
    scenario.pass_time(300)
    assert (scenario.show(job).reason, scenario.show(job).cpu_seconds) == ("host_lost", 42)


def test_a_rerunnable_task_runs_again_after_a_lost_host_but_not_after_a_failure(scenario):
    scenario.add_host()
    job = scenario.submit(rerun_and_mail=RerunAndMail(rerunnable=True))
    scenario.disconnect()
    scenario.pass_time(350)
    scenario.add_host("other")
    assert scenario.where(job) == {"all.q@other": 1}
    scenario.hosts["node"].running.clear()
    scenario.finish(job, exit_code=1)
    assert scenario.states(job) == ["failed"]


def test_after_a_reboot_a_rerunnable_task_runs_again_unless_it_was_cancelled(scenario):
    host = scenario.add_host(cpus=2)
    kept, cancelled = (scenario.submit(rerun_and_mail=RerunAndMail(rerunnable=True)) for _ in "ab")
    scenario.disconnect()
    for attempt in list(host.running):
        host.end(attempt, None, Cause("host_lost", "host node was rebooted while it ran"))
    scenario.control("cancel", cancelled)
    scenario.connect()
    assert scenario.states(kept, cancelled) == ["running", "cancelled"]


def test_a_host_gets_time_to_call_again_after_the_scheduler_has_stood_still(scenario):
    scenario.add_host()
    job = scenario.submit()
    scenario.disconnect()
    scenario.now += 1000
    scenario.state.note_stall(scenario.now)
    scenario.pass_time(29)
    assert scenario.states(job) == ["running"]
    scenario.pass_time(2)
    assert scenario.states(job) == ["failed"]
