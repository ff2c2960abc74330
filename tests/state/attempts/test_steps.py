"""Steps, the ranks that they start, and signals."""

import pytest

from rota.model.errors import Busy, Invalid, Refused
from rota.model.jobs.request import Ranks
from rota.model.jobs.steps import StepEnd, StepRequest
from rota.model.messages.events import EndStep, SignalTasks, StartStep
from rota.model.users import Caller
from rota.protocol.options.job_fields import changes_for_ranks
from rota.store.queries import steps
from rota.store.reader import read_transaction
from tests.support.scenario import ADA, target


def start(scenario, task, **request):
    return scenario.command(StartStep(target(task), StepRequest("step", **request))).step


def states(scenario, job):
    with read_transaction(scenario.path) as database:
        return [step.state for step in steps.of_latest_attempt(database, job, 0)]


def test_steps_survive_a_restart_and_end_with_their_task(scenario):
    scenario.add_host(cpus=2)
    job = scenario.submit(cpus=2)
    first, _ = start(scenario, job, ranks=1), start(scenario, job, ranks=1)
    scenario.restart()
    scenario.connect()
    with pytest.raises(Busy):
        start(scenario, job)
    for state in ("succeeded", "failed"):  # The second is a repeat, and changes nothing.
        scenario.command(EndStep(job, first.attempt, first.number, StepEnd(state, 0)))
    assert start(scenario, job, ranks=1).number == 2
    assert states(scenario, job) == ["succeeded", "running", "running"]
    scenario.finish(job)
    assert states(scenario, job) == ["succeeded", "cancelled", "cancelled"]


def test_a_step_cannot_be_ended_through_another_job(scenario):
    scenario.add_host(cpus=2)
    job, other = scenario.submit(), scenario.submit(user="bob")
    step = start(scenario, job)
    scenario.command(EndStep(other, step.attempt, step.number, StepEnd("failed", 1)))
    assert states(scenario, job) == ["running"]


def test_a_step_needs_one_running_task(scenario):
    scenario.add_host(cpus=1)
    array = scenario.submit(array="1-2")
    for task, message in ((array, "is an array"), (f"{array}.2", "is pending")):
        with pytest.raises(Refused, match=message):
            start(scenario, task)
    scenario.control("cancel", f"{array}.1")
    with pytest.raises(Refused, match=r"is ending|has ended"):
        start(scenario, f"{array}.1")


def test_a_signal_goes_to_the_hosts_of_the_running_tasks_and_only_for_their_owner(scenario):
    for name in "ab":
        scenario.add_host(name)
    job, waiting = scenario.submit(host_count=2), scenario.submit()
    answer = scenario.command(SignalTasks(ADA, [target(job), target(waiting)], 10, "steps"))
    scenario.command(SignalTasks(ADA, [target(job)], 12, "command"))
    with pytest.raises(Refused, match="not an operator"):
        scenario.command(SignalTasks(Caller("bob"), [target(job)], 9, "all"))
    scenario.deliver()
    received = [[order.signal for order in host.signals] for host in scenario.hosts.values()]
    assert sorted(received) == [[10], [10, 12]]
    assert answer.unaffected == [f"nothing to signal: job {waiting} is not running"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ranks": 5, "rank_cpus": 2}, (Ranks(5, 2, is_spread=True), 1, 10)),
        ({"ranks": 5, "hosts": 2}, (Ranks(5), 2, 3)),
        ({"ranks": 5, "hosts": 1}, (Ranks(5), 1, 5)),
        ({"ranks": 5, "ranks_per_host": 2}, (Ranks(5), 3, 2)),
        ({"ranks_per_host": 2, "hosts": 3}, (Ranks(6), 3, 2)),
    ],
)
def test_hosts_and_cpus_follow_from_the_ranks(options, expected):
    assert tuple(changes_for_ranks(options).values()) == expected


def test_ranks_that_contradict_the_hosts_are_refused(scenario):
    for options in ({"ranks": 1, "hosts": 2}, {"ranks": 5, "hosts": 2, "ranks_per_host": 2}):
        with pytest.raises(Invalid, match="rank"):
            changes_for_ranks(options)
    scenario.add_host(cpus=8)
    job = scenario.submit(cpus=4, ranks=Ranks(2, 2), hold=True)
    with pytest.raises(Refused, match="follow from its ranks"):
        scenario.alter(job, resources={"cpus": 3})


def test_no_rank_is_split_between_hosts(scenario):
    for name in "abc":
        scenario.add_host(name, cpus=3)
    job = scenario.submit(cpus=6, ranks=Ranks(3, 2, is_spread=True))
    assert list(scenario.where(job).values()) == [2, 2, 2]
    with pytest.raises(Refused, match="could ever run"):
        scenario.submit(cpus=8, ranks=Ranks(4, 2, is_spread=True))


def test_an_exclusive_job_waits_for_idle_hosts_takes_all_their_cpus_and_is_not_starved(scenario):
    scenario.add_host("small", cpus=2)
    scenario.add_host("large", cpus=6)
    first = scenario.submit(time=100)
    exclusive = scenario.submit(host_count=2, whole_hosts=True, time=100)
    later = scenario.submit(time=1000)
    assert scenario.states(exclusive, later) == ["pending", "pending"]
    scenario.finish(first)
    assert scenario.where(exclusive) == {"all.q@large": 6, "all.q@small": 2}
    scenario.restart()
    for name in ("small", "large"):
        scenario.connect(name)
    assert scenario.states(later) == ["pending"]
    scenario.finish(exclusive)
    assert scenario.states(later) == ["running"]


def test_an_exclusive_job_counts_all_its_cpus_against_limits(scenario):
    scenario.add_host(cpus=8)
    for settings in ("queues: {all.q: {max_cpus: 4}}", "quotas: [{limit: {cpus: 4}}]"):
        scenario.configure(settings)
        with pytest.raises(Refused):
            scenario.submit(whole_hosts=True)
