import random

import pytest

from rota.model.cluster.usage import Usage
from rota.model.errors import Invalid, Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.limits import Limits
from rota.model.messages.events import HostReported, HostsGone
from rota.model.messages.host_reports import Ended
from rota.node.tasks import limit_alarms
from rota.protocol.options.value_types import factor
from tests.support import soak
from tests.support.scenario import task_of

G = 1 << 30
MEMORY = Cause("memory_limit", "it used too much; ask for more with --memory")
TIME = Cause("time_limit", "it ran too long; ask for more with --time")
GROWS = {"retries": 3, "retry_memory": 2}


def orders(scenario):
    running = (order for host in scenario.hosts.values() for order, _ in host.running.values())
    return {task_of(order): order for order in running if not order.rank}


def memories(scenario):
    return {task: order.resources.memory / G for task, order in orders(scenario).items()}


def messages(scenario):
    return [message for (message,) in scenario.query("SELECT message FROM records")]


def report_end(scenario, exit_code, usage=None, **more):
    (attempt,) = scenario.hosts["node"].running
    del scenario.hosts["node"].running[attempt]
    end = Ended(attempt, scenario.now, scenario.now + 9, exit_code, usage or Usage(), **more)
    scenario.learn(HostReported("node", [end]))


def test_only_what_ran_out_grows_and_an_ordinary_failure_keeps_what_the_task_has(scenario):
    scenario.add_host(memory=64 * G)
    job = scenario.submit(memory=4 * G, time=60, retries=4, retry_memory=2, retry_time=1.5)
    for cause in (None, MEMORY, None, TIME, MEMORY):
        scenario.finish(job, 1, cause=cause)
    held = scenario.query(f"SELECT memory / {G}, time_limit FROM records")
    assert held == [(4, 60), (4, 60), (8, 60), (8, 60), (8, 90)]
    assert messages(scenario)[1] == "it used too much; it is retried with 8G of memory"
    assert (scenario.show(job).state, scenario.show(job).message) == ("failed", MEMORY.message)


def test_without_its_factor_a_limit_is_an_ordinary_failure(scenario):
    scenario.add_host(memory=64 * G)
    job = scenario.submit(memory=4 * G, time=60, **GROWS)
    scenario.finish(job, 143, cause=TIME)
    assert (memories(scenario), orders(scenario)["1"].time_limit) == ({"1": 4}, 60)


@pytest.mark.parametrize("config", ["", "backfill: {keep: true}", "order: {max_starve: 1s}"])
def test_siblings_keep_their_request_and_pass_a_retry_that_has_no_room(scenario, config):
    scenario.configure(config)
    scenario.add_host(cpus=4, memory=8 * G)
    scenario.submit(memory=3 * G, name="other")
    job = scenario.submit(memory=2 * G, array="1-5", retries=1, retry_memory=3)
    scenario.finish("2.1", 137, cause=MEMORY)
    assert memories(scenario) == {"1": 3, "2.2": 2, "2.3": 2}
    assert (scenario.show("2.1").memory, scenario.show("2.4").memory) == (6 * G, 2 * G)
    for task in range(2, 6):
        scenario.finish(f"2.{task}")

    scenario.restart()
    scenario.connect()
    assert scenario.why(job)["larger_retry"] == "task 2.1 is to be retried with 6G of memory"
    scenario.finish(1)
    assert memories(scenario) == {"2.1": 6}
    assert scenario.state.hosts()[0].used.memory == 6 * G


@pytest.mark.parametrize("config", ["", "backfill: {keep: true}"])
def test_the_retry_starts_with_the_last_sibling_and_before_a_later_job(scenario, config):
    scenario.configure(config)
    scenario.add_host(memory=4 * G)
    scenario.submit(memory=G, array="1-3", **GROWS)
    scenario.submit()
    scenario.finish("1.1", 137, cause=MEMORY)
    scenario.add_host("more", cpus=2, memory=4 * G)
    assert memories(scenario) == {"1.2": 1, "1.3": 1, "1.1": 2}


def test_room_is_reserved_for_the_larger_request(scenario):
    scenario.add_host(cpus=4, memory=8 * G)
    scenario.submit(memory=4 * G, time=100)
    job = scenario.submit(memory=4 * G, time=100, **GROWS)
    scenario.finish(job, 137, cause=MEMORY)
    long, short = scenario.submit(memory=G, time=1000), scenario.submit(memory=G, time=10)
    assert scenario.states(job, long, short) == ["pending", "pending", "running"]


@pytest.mark.parametrize(
    ("config", "most", "why"),
    [
        ("", 6, "no host has more"),
        ("queues: {all.q: {max_memory: 5G}}", 5, 'the queue "all.q" allows at most --memory 5G'),
        ("quotas: [{name: q, rules: [{users: '*', limit: {memory: 5G}}]}]", 5, ""),
    ],
)
def test_memory_is_capped_and_a_task_that_can_have_no_more_fails(scenario, config, most, why):
    scenario.configure(config)
    scenario.add_host(memory=6 * G)
    job = scenario.submit(memory=4 * G, **GROWS)
    scenario.finish(job, 137, cause=MEMORY)
    assert memories(scenario) == {"1": most}
    assert f"with {most}G of memory, and no more because {why}" in messages(scenario)[0]
    scenario.finish(job, 137, cause=MEMORY)
    assert scenario.show(job).state == "failed"
    assert f"it is not retried, since it cannot have more: {why}" in scenario.show(job).message


def test_time_is_capped_and_the_task_still_gets_its_retries(scenario):
    scenario.configure("queues: {all.q: {max_time: 90s}}")
    scenario.add_host()
    job = scenario.submit(time=60, retries=2, retry_time=2)
    for _ in range(3):
        scenario.finish(job, 143, cause=TIME)
    assert scenario.query("SELECT time_limit FROM records") == [(60,), (90,), (90,)]
    assert "retried with the same, since it cannot have more" in messages(scenario)[1]


def test_time_is_capped_by_a_strict_calendar_and_by_an_advance_reservation(scenario):
    scenario.add_host()
    key = scenario.reserve(0, 1000)
    job = scenario.submit(time=400, reservation=key, retries=1, retry_time=2)
    scenario.finish(job, 143, after=400, cause=TIME)
    assert orders(scenario)["1"].time_limit == 540
    scenario.finish(job, after=500)
    scenario.pass_time(200)

    scenario.configure("""
        calendars: {nights: {week: ["0-1 off"], strict: true, timezone: UTC}}
        queues: {all.q: {calendar: nights}}
    """)
    job = scenario.submit(time=3600, retries=1, retry_time=50)
    scenario.finish(job, 143, cause=TIME)
    assert 22 * 3600 < scenario.show(job).time_limit <= 23 * 3600
    scenario.pass_time(scenario.state.next_deadline - scenario.now)
    scenario.pass_time(3600)
    assert scenario.show(job).state == "running"


@pytest.mark.parametrize("change", ["host", "limit", "alter"])
def test_a_waiting_retry_shrinks_when_it_no_longer_fits(scenario, change):
    scenario.add_host("small", memory=6 * G)
    scenario.add_host("large", memory=64 * G)
    scenario.operate("drain", "large")
    job = scenario.submit(memory=4 * G, **GROWS)
    scenario.finish(job, 137, cause=MEMORY)
    assert (scenario.show(job).state, scenario.show(job).memory) == ("pending", 8 * G)
    if change == "host":
        scenario.disconnect("large")
        scenario.learn(HostsGone(["large"]))
    elif change == "limit":
        scenario.configure("queues: {all.q: {max_memory: 6G}}")
    else:
        scenario.alter(job, request={"hosts": ("small",)})
    assert memories(scenario) == {"1": 6}


def test_alter_replaces_the_grown_value_and_requeue_keeps_it_until_the_task_has_ended(scenario):
    scenario.add_host(memory=64 * G)
    job = scenario.submit(memory=4 * G, **GROWS)
    scenario.finish(job, 137, cause=MEMORY)
    scenario.control("requeue", job)
    assert (memories(scenario), len(scenario.started)) == ({"1": 8}, 3)
    scenario.control("hold", job)
    scenario.finish(job, 137, cause=MEMORY)
    scenario.alter(job, resources={"memory": 10 * G})
    scenario.control("release", job)
    assert memories(scenario) == {"1": 10}
    scenario.finish(job, 137, cause=MEMORY)
    assert memories(scenario) == {"1": 20}
    scenario.finish(job)
    scenario.control("requeue", job)
    assert memories(scenario) == {"1": 10}


def test_memory_for_each_cpu_and_soft_limits_grow_too(scenario):
    scenario.add_host(cpus=2, memory=64 * G)
    limits = Limits(soft_memory=3 * G, soft_time=50)
    job = scenario.submit(2, slot_memory=2 * G, time=60, limits=limits, retry_time=2, **GROWS)
    scenario.finish(job, 152, cause=Cause("soft_memory_limit", ""))
    scenario.finish(job, 143, cause=TIME)
    assert memories(scenario) == {"1": 8}
    assert orders(scenario)["1"].limits == Limits(soft_memory=6 * G, soft_time=100)


@pytest.mark.parametrize(
    ("warned", "grown"),
    [
        ("time_limit", (1, 120)),
        ("soft_time_limit", (1, 120)),
        ("soft_memory_limit", (2, 60)),
        ("soft_cpu_time_limit", (1, 60)),
    ],
)
def test_a_task_that_fails_after_a_warning_has_run_out(scenario, warned, grown):
    scenario.add_host(memory=64 * G)
    scenario.submit(memory=G, time=60, limits=Limits(signal=(10, 5)), retry_time=2, **GROWS)
    warning = limit_alarms.latest_warning(orders(scenario)["1"], {"warned": (warned, 10)})
    report_end(scenario, 1, warning=warning)
    assert (memories(scenario)["1"], orders(scenario)["1"].time_limit) == grown


@pytest.mark.parametrize(("peak", "then"), [(2 * G, 2), (G // 2, 1)])
def test_a_kill_counts_as_running_out_only_if_the_task_was_over_its_limit(scenario, peak, then):
    scenario.add_host(memory=64 * G)
    scenario.submit(memory=G, **GROWS)
    report_end(scenario, 137, Usage(max_rss=peak), cause=Cause("signal", "it was killed"))
    assert memories(scenario) == {"1": then}


def test_a_job_on_two_hosts_grows_on_both_as_far_as_two_hosts_allow(scenario):
    first, second = scenario.add_host("a", memory=64 * G), scenario.add_host("b", memory=6 * G)
    scenario.submit(memory=4 * G, host_count=2, **GROWS)
    leader, other = (
        (first, second) if orders(scenario)["1"].grants[0].host == "a" else (second, first)
    )
    leader.end(1, 1)  # The command noticed first.
    other.end(1, 137, MEMORY)
    scenario.deliver()
    assert [grant.resources.memory for grant in orders(scenario)["1"].grants] == [6 * G, 6 * G]


def test_factors_with_no_effect_are_refused(scenario):
    scenario.add_host(memory=64 * G)
    for options, words in [
        ({"memory": G, "retry_memory": 2}, "--retry-memory needs --retries"),
        ({"retries": 1, "retry_memory": 2}, "--retry-memory needs a --memory"),
        ({"retries": 1, "retry_time": 2}, "--retry-time needs a --time"),
    ]:
        with pytest.raises(Refused, match=words):
            scenario.submit(**options)
    job = scenario.submit(memory=G, **GROWS)
    with pytest.raises(Refused, match="needs --retries"):
        scenario.alter(job, spec={"retries": 0})
    assert scenario.alter(job, spec={"retries": 0, "retry_memory": 0}).changed == {"1": 1}

    assert [factor(each) for each in ("2x", "1.5X", "3", 2, "0")] == [2, 1.5, 3, 2, 0]
    for text in ("1x", "0.5x", "2G", "x", "nanx", "-2x", "1000x", True):
        with pytest.raises(Invalid, match="factor"):
            factor(text)


@soak.seeds(6, full=60)
def test_each_task_gets_exactly_its_own_growth_whatever_else_happens(scenario, seed):
    chance = random.Random(seed)
    scenario.configure(["", "backfill: {keep: true}", "order: {policy: predictive}"][seed % 3])
    scenario.add_host("a", cpus=3, memory=8 * G)
    scenario.add_host("b", cpus=3, memory=4 * G)
    for most in (None, 2):
        scenario.submit(memory=G, array="1-12", max_running=most, retries=99, retry_memory=2)
    expected = {f"{job}.{task}": 1 for job in (1, 2) for task in range(1, 13)}
    while running := memories(scenario):
        assert running.items() <= expected.items()
        for host in scenario.hosts.values():
            assert sum(o.resources.memory for o, _ in host.running.values()) <= host.info.memory
        task, roll = chance.choice(list(running)), chance.random()
        took = chance.choice([0.001, 0.001, 1])  # Short tasks are sent ahead.
        if roll < 0.05:
            scenario.restart()
            for name in scenario.hosts:
                scenario.connect(name)
        elif roll < 0.1:
            scenario.control("hold", task[0])
            scenario.control("release", task[0])
        elif roll < 0.5 and expected[task] < 8:
            expected[task] *= 2
            scenario.finish(task, 137, took, MEMORY)
        else:
            scenario.finish(task, int(roll < 0.6), took)
    assert scenario.states(1, 2) == ["succeeded", "succeeded"]
    assert scenario.state.tables.jobs.with_growth() == []
