"""What the scheduler does for parallel, checkpointed and deferred jobs, and for capabilities."""

import pytest

from rota.model.cluster.usage import Usage
from rota.model.errors import Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.kinds import Checkpointing, Container, Deferral, Java, Kinds, Staging
from rota.model.messages.events import HostReported, OutputsDelivered
from rota.model.messages.host_orders import Stop
from rota.model.messages.host_reports import MISSED_DEFERRAL, UNDELIVERED, Ended, Probed
from tests.support.scenario import ADA, target

SAVED = Kinds(checkpoint=Checkpointing("usr2"))


@pytest.fixture
def pair(scenario):
    return scenario.add_host("a"), scenario.add_host("b")


def only(host):
    (attempt,) = host.running
    return attempt


def test_a_parallel_task_ends_when_all_its_parts_have_and_is_charged_for_all(scenario, pair):
    job = scenario.submit(host_count=2)
    attempt = only(pair[0])
    assert only(pair[1]) == attempt

    def end(host, cpu, cause=None):
        report = Ended(attempt, 0, 9, 0, Usage(cpu, max_rss=10), cause)
        scenario.learn(HostReported(host, [report]))

    scenario.prompt = False
    end("a", 3)
    scenario.restart()
    assert scenario.states(job) == ["running"]
    end("b", 4, Cause("stopped", ""))
    shown = scenario.show(job)
    assert (shown.state, shown.cpu_seconds, shown.max_rss) == ("succeeded", 7, 20)


def test_a_part_that_fails_ends_the_task_with_its_cause(scenario, pair):
    job = scenario.submit(host_count=2)
    pair[1].end(only(pair[1]), 137, Cause("memory_limit", "it used too much"))
    scenario.deliver()
    scenario.deliver()
    shown = scenario.show(job)
    assert (shown.state, shown.message) == ("failed", "on b, it used too much")
    assert not pair[0].running


def test_all_parts_are_suspended_resumed_and_cancelled_together(scenario, pair):
    job = scenario.submit(host_count=2)
    scenario.control("suspend", job)
    assert [len(host.suspended) for host in pair] == [1, 1]
    scenario.control("resume", job)
    assert [len(host.suspended) for host in pair] == [0, 0]
    scenario.control("cancel", job)
    assert ([host.running for host in pair], scenario.states(job)) == ([{}, {}], ["cancelled"])


@pytest.mark.parametrize("occasion", ["suspend", "drain"])
@pytest.mark.parametrize("when", ["suspend", "drain"])
def test_a_checkpointed_task_moves_on_the_occasions_of_its_environment(
    scenario, pair, occasion, when
):
    scenario.configure(f"checkpoints: {{usr2: {{signal: USR2, when: {when}}}}}")
    job = scenario.submit(kinds=SAVED)
    first = only(pair[0])
    scenario.prompt = False
    scenario.control("suspend", job) if occasion == "suspend" else scenario.operate("drain", "a")
    moved = [each.attempt for each in pair[0].orders if isinstance(each, Stop) and each.migrate]
    assert (first in moved) == (occasion == when)

    scenario.prompt = True
    scenario.deliver()
    scenario.deliver()
    orders = [order for host in pair for order, _ in host.running.values()]
    assert [order.rerun for order in orders] == [occasion == when]


def test_a_checkpointed_task_runs_again_when_its_host_is_lost(scenario, pair):
    scenario.configure("checkpoints: {usr2: {signal: USR2}}")
    job = scenario.submit(kinds=SAVED)
    scenario.disconnect("a")
    scenario.pass_time(86400)
    assert scenario.where(job) == {"all.q@b": 1}


@pytest.mark.parametrize(
    ("kinds", "told"),
    [
        (Kinds(checkpoint=Checkpointing("usr3")), 'no checkpoint environment "usr3" .*"usr2"'),
        (Kinds(container=Container(b"debian")), "no execution.container"),
        (Kinds(each_host=True), "--each-host needs --hosts"),
        (Kinds(java=Java()), "has_java"),
    ],
)
def test_a_kind_that_the_site_cannot_run_is_refused(scenario, pair, kinds, told):
    scenario.configure("checkpoints: {usr2: {signal: USR2}}")
    with pytest.raises(Refused, match=told):
        scenario.submit(kinds=kinds)


def test_a_kind_goes_to_a_host_that_has_what_it_needs(scenario):
    able = {"has_file_transfer": True, "transfer_schemes": "http,s3", "has_java": True}
    scenario.add_host(
        "bare", 4, capabilities=able | {"transfer_schemes": "http", "has_java": False}
    )
    scenario.add_host("able", 3, capabilities=able)
    java = scenario.submit(kinds=Kinds(java=Java()))
    from_s3 = scenario.submit(kinds=Kinds(staging=Staging("here", ((b"s3://a/b", b"b"),))))
    assert [scenario.where(job) for job in (java, from_s3)] == [{"all.q@able": 1}] * 2

    with pytest.raises(Refused, match="java_specification"):
        scenario.submit(wants={"java_specification": 17})
    scenario.learn(HostReported("able", [Probed(able | {"java_specification": 21.0})]))
    assert scenario.where(scenario.submit(wants={"java_specification": 17})) == {"all.q@able": 1}


def test_a_deferred_job_gets_its_host_early_or_is_held_and_can_be_released(scenario):
    scenario.add_host(capabilities={"has_deferral": True})
    at = scenario.now + 100
    first, second = (scenario.submit(kinds=Kinds(Deferral(at, 1)), start_at=at - 60) for _ in "12")
    scenario.pass_time(39)
    assert scenario.running == []
    scenario.pass_time(2)
    assert scenario.running == [str(first)]

    scenario.pass_time(61)
    assert (scenario.show(second).state, scenario.show(second).reason) == ("held", MISSED_DEFERRAL)
    scenario.finish(first, 1, cause=Cause(MISSED_DEFERRAL, "its host was late"))
    assert (scenario.show(first).state, scenario.show(first).message) == (
        "held",
        "its host was late",
    )

    scenario.control("release", first)
    ((order, _),) = scenario.hosts["node"].running.values()
    assert order.kinds.deferral.is_waived


@pytest.mark.parametrize(
    ("status", "state", "next_one"), [(0, "succeeded", "running"), (3, "failed", "cancelled")]
)
def test_a_task_whose_outputs_arrive_late_ends_as_its_command_did(
    scenario, status, state, next_one
):
    scenario.add_host()
    job = scenario.submit(retries=2)
    follower = scenario.submit(after=[job])
    scenario.finish(job, status, cause=Cause(UNDELIVERED, "they are kept"))
    assert scenario.states(job, follower) == ["error", "waiting"]
    scenario.command(OutputsDelivered(ADA, target(job), status, None))
    assert scenario.states(job, follower) == [state, next_one]
