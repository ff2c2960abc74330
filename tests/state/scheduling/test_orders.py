import random
import sys
from itertools import count

import pytest

from rota.model.jobs.limits import Limits

QUEUES = "queues: {low: , high: {priority: 5}}\n"


def start_order(scenario, config, *jobs):
    """The order in which some jobs, numbered from 1, get one slot."""
    scenario.add_host(memory=100)
    scenario.disconnect()
    scenario.configure(config)
    for options in jobs:
        scenario.submit(**options)
    scenario.connect()
    scenario.finish_all()
    return [int(task) for task in scenario.started]


def test_by_default_priority_comes_first_then_fair_share_then_urgency(scenario):
    scenario.set_usage(heavy=1e9)
    soon = {"deadline": scenario.now + 10}
    jobs = [{"user": "heavy", **soon}, {}, soon, {"user": "heavy", "priority": 1}]
    assert start_order(scenario, "", *jobs) == [4, 3, 2, 1]


def test_waiting_time_can_outweigh_a_higher_priority(scenario):
    scenario.configure("{order: {weights: {}}, urgency: {waiting_time: 1}}")
    scenario.add_host()
    scenario.submit(), scenario.submit(priority=-10)
    scenario.pass_time(100)
    scenario.submit()
    assert scenario.pending_order() == [2, 3]


@pytest.mark.parametrize(("hierarchy", "expected"), [("OFS", [2, 1]), ("FSO", [1, 2])])
def test_earlier_policies_order_an_owners_jobs_for_later_ones(scenario, hierarchy, expected):
    config = f"tickets: {{functional: 1000, hierarchy: {hierarchy}}}\n"
    config += "users: {ada: {functional_shares: 1}}"
    assert start_order(scenario, config, {}, {"override_tickets": 1}) == expected


def test_departments_share_the_functional_pool(scenario):
    config = """
        tickets: {share_tree: 0, functional: 1000}
        departments:
          small: {users: ada, functional_shares: 2}
          large: {users: [bob, eve], functional_shares: 5}
    """
    scenario.add_host()
    scenario.disconnect()
    scenario.configure(config)
    for user in ("ada", "bob", "eve", "bob"):
        scenario.submit(user=user)
    assert scenario.pending_order() == [2, 3, 1, 4]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("priority", [3, 4, 1, 2]),
        ("by_queue", [3, 4, 1, 2]),
        ("round_robin", [3, 1, 4, 2]),
        ("strict_fifo", [1, 2, 3, 4]),
        ("one_list", [1, 2, 3, 4]),
    ],
)
def test_each_policy_walks_the_queues_in_its_own_way(scenario, policy, expected):
    jobs = [{"queue": queue} for queue in ("low", "low", "high", "high")]
    queues = "queues: {low: , high: }\n" if policy in ("strict_fifo", "one_list") else QUEUES
    assert start_order(scenario, queues + f"order: {{policy: {policy}}}", *jobs) == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("shortest_job_first", [3, 2, 1]),
        ("longest_job_first", [1, 2, 3]),
        ("short_walltime_first", [2, 3, 1]),
        ("large_walltime_first", [1, 3, 2]),
        ("smallest_memory_first", [2, 1, 3]),
        ("largest_memory_first", [1, 3, 2]),
        ("high_priority_first", [3, 1, 2]),
        ("low_priority_first", [2, 1, 3]),
        ("fair_share", [2, 1, 3]),
        ("[largest_memory_first, high_priority_first]", [3, 1, 2]),
    ],
)
def test_sort_keys(scenario, keys, expected):
    scenario.set_usage(ada=1e6)
    jobs = [
        {"memory": 9},
        {"memory": 1, "time": 10, "priority": -1, "user": "bob"},
        {"memory": 9, "time": 20, "priority": 1, "limits": Limits(cpu_time=5)},
    ]
    assert start_order(scenario, f"order: {{policy: one_list, sort_by: {keys}}}", *jobs) == expected


def test_under_strict_fifo_a_blocked_job_blocks_the_rest_of_its_queue_only(scenario):
    scenario.configure("{queues: {low: , high: }, order: {policy: strict_fifo}}")
    scenario.add_host(cpus=3)
    for cpus, queue in ((1, "low"), (3, "low"), (1, "low"), (1, "high")):
        scenario.submit(cpus=cpus, queue=queue, time=60)
    assert scenario.running == ["1", "4"]
    assert "job 2 came first" in scenario.reason(3).message


def test_first_moves_a_job_ahead_of_its_owners_others_only(scenario):
    scenario.configure("order: {policy: strict_fifo}")
    scenario.add_host()
    for user in ("eve", "bob", "ada", "bob", "ada", "ada"):
        scenario.submit(user=user)
    scenario.alter(6, first=True)
    scenario.restart()
    assert scenario.pending_order() == [2, 6, 4, 3, 5]


@pytest.mark.parametrize("policy", ["priority", "one_list, sort_by: short_walltime_first"])
@pytest.mark.parametrize("seed", range(8))
def test_with_help_for_starving_jobs_every_job_that_fits_starts_in_the_end(scenario, seed, policy):
    chance = random.Random(seed)
    scenario.configure(f"order: {{max_starve: 20s, policy: {policy}}}")
    scenario.add_host(cpus=4)
    scenario.control("release", scenario.submit(cpus=9, hold=True))  # it must not block the rest
    stream = scenario.submit(array="0-99999", priority=5, time=1, user="bob")
    victims = [scenario.submit(cpus=chance.randint(1, 4), time=99) for _ in range(5)]
    for _ in range(80):
        scenario.finish(chance.choice(scenario.running), after=chance.uniform(0.5, 2))
    assert set(map(str, victims)) <= set(scenario.started)
    assert scenario.show(stream).tasks["succeeded"] > 20


def test_without_that_help_a_wide_job_starves_and_with_it_the_others_say_why_they_wait(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(array="0-999", priority=1)
    wide = scenario.submit(cpus=2)
    for _ in range(20):
        scenario.finish(scenario.running[0], after=60)
    scenario.configure("order: {max_starve: 10m}")
    scenario.finish(scenario.running[0])
    cause = scenario.reason(1)
    assert cause.message == f"job {wide} has waited 20m1s, and goes first"


@pytest.fixture
def site_order(scenario, monkeypatch):
    monkeypatch.setattr("rota.config.sections.ordering.installed_orders", lambda: {"mine"})
    return lambda function: scenario.orders.update(mine=function) or "order: {policy: mine}"


def test_a_site_can_bring_its_own_order(scenario, site_order):
    config = site_order(lambda job: (len(job.name), -job.id))
    assert start_order(scenario, config, {"name": "long"}, {}, {}) == [3, 2, 1]
    assert scenario.state.problems == []


@pytest.mark.parametrize(
    "fault", [lambda: 1 / 0, lambda: "text", lambda: None, sys.exit, lambda: float("nan")]
)
def test_an_order_that_fails_gives_way_to_the_default_and_is_reported(scenario, site_order, fault):
    scenario.configure(site_order(lambda job: fault() if job.id == 3 else -job.id))
    scenario.add_host()
    for priority in (0, 1, 0, 0):
        scenario.submit(priority=priority)
    scenario.finish(1)
    assert 'the order "mine" failed, so the default order is in use' in scenario.state.problems[0]
    scenario.finish_all()
    assert scenario.started == ["1", "2", "3", "4"]


def test_an_order_that_never_gives_the_same_answer_does_not_hang_the_cycle(scenario, site_order):
    clock = count()
    assert sorted(start_order(scenario, site_order(lambda job: next(clock)), {}, {}, {})) == [
        1,
        2,
        3,
    ]


def test_first_says_when_another_job_still_ranks_higher(scenario):
    scenario.add_host()
    scenario.submit(), scenario.submit(deadline=scenario.now), scenario.submit()
    assert "stays behind job 2" in scenario.alter(3, first=True).notes[0]


def test_an_option_that_the_order_ignores_gets_a_note(scenario):
    scenario.configure("order: {policy: by_queue}")
    scenario.add_host()
    (note,) = scenario.alter(scenario.submit(hold=True), spec={"priority": -1}).notes
    assert note == "--priority has no effect on this cluster's order, by_queue"
