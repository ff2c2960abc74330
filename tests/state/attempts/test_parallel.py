import pytest

from rota.model.errors import Refused

CONFIG = """
    scheduler: {slot_search: %s}
    parallel_environments:
      smp: {allocation: one_host}
      mpi: {allocation: fill_up}
      ring: {allocation: round_robin}
      pairs: {allocation: 2}
      few: {slots: 5, users: ada}
"""


def three_hosts(scenario, search="auto"):
    scenario.configure(CONFIG % search)
    for name, cpus in (("a", 4), ("b", 3), ("c", 2)):
        scenario.add_host(name, cpus=cpus, memory=6)


def spread(scenario, job):
    return {place[-1]: slots for place, slots in scenario.where(job).items()}


@pytest.mark.parametrize(
    ("options", "slots"),
    [
        ({"parallel_environment": "smp", "cpus": 4}, {"a": 4}),
        ({"parallel_environment": "mpi", "cpus": 6}, {"a": 4, "b": 2}),
        ({"parallel_environment": "mpi", "cpus": 6, "slot_memory": 2}, {"a": 3, "b": 3}),
        ({"parallel_environment": "ring", "cpus": 7}, {"a": 3, "b": 2, "c": 2}),
        ({"parallel_environment": "pairs", "cpus": 4}, {"a": 2, "b": 2}),
        ({"host_count": 2, "cpus": 3}, {"a": 3, "b": 3}),
    ],
)
def test_each_rule_spreads_slots_its_way(scenario, options, slots):
    three_hosts(scenario)
    job = scenario.submit(**options)
    assert (spread(scenario, job), scenario.show(job).hosts) == (slots, list(slots))
    scenario.finish(job, after=10)
    assert scenario.query("SELECT cpus FROM records") == [(sum(slots.values()),)]


@pytest.mark.parametrize("search", ["auto", "upward", "downward", "bisection"])
@pytest.mark.parametrize(
    ("environment", "granted"), [("smp", 4), ("mpi", 9), ("pairs", 6), ("few", 5), ("smp|p*", 6)]
)
def test_a_range_gets_the_most_that_can_be_had(scenario, search, environment, granted):
    three_hosts(scenario, search)
    assert (
        scenario.show(
            scenario.submit(parallel_environment=environment, cpus=2, most_slots=2**31 - 1)
        ).cpus
        == granted
    )


def test_a_listing_counts_the_gpus_on_every_host_that_a_job_was_spread_over(scenario):
    scenario.configure(CONFIG % "auto")
    for name in "abc":
        scenario.add_host(name, cpus=2, gpus="01")
    job = scenario.submit(parallel_environment="mpi", cpus=6, gpus=2)
    assert (scenario.show(job).gpus, scenario.show(job).total_gpus) == (2, 6)
    scenario.finish(job)
    array = scenario.submit(parallel_environment="mpi", cpus=4, gpus=1, array="1-2")
    scenario.finish(f"{array}.1")
    assert [scenario.show(each).total_gpus for each in (job, f"{array}.1", f"{array}.2")] == [
        6,
        2,
        2,
    ]


def test_each_task_is_listed_with_its_own_part_of_a_gpu(scenario):
    for name, size in (("a", 40), ("b", 80)):
        scenario.add_host(name, gpus="0", gpu_memory={"0": size << 30})
    job = scenario.submit(gpu_memory=20 << 30, array="1-2")
    scenario.finish(f"{job}.1")
    tasks = scenario.show(f"{job}.1"), scenario.show(f"{job}.2")
    assert {task.hosts[0]: task.gpus for task in tasks} == {"a": 0.5, "b": 0.25}


def test_all_slots_are_granted_together_or_none(scenario):
    three_hosts(scenario)
    scenario.submit(cpus=2, time=60)
    job = scenario.submit(parallel_environment="mpi", cpus=8)
    assert [host.used.cpus for host in scenario.state.hosts()] == [2, 0, 0]
    assert scenario.reason(job).message == "needs 8 slots; there is room for 7"
    scenario.finish(1)
    assert scenario.states(job) == ["running"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parallel_environment": "mpi", "cpus": 10}, "needs 10 slots; there is room for 9"),
        ({"parallel_environment": "smp", "cpus": 5}, "the largest host, a, has 4 CPUs"),
        ({"parallel_environment": "pairs", "cpus": 3}, "multiples of 2"),
        (
            {"parallel_environment": "few", "cpus": 6},
            'there are 5 in the parallel environment "few"',
        ),
        ({"parallel_environment": "few", "user": "bob"}, "not open to its owner"),
        ({"host_count": 3, "cpus": 3}, "3 hosts with 3 CPUs"),
        ({"host_count": 2, "parallel_environment": "mpi"}, "--hosts cannot go with --pe"),
    ],
)
def test_what_could_never_run_is_refused(scenario, options, message):
    three_hosts(scenario)
    with pytest.raises(Refused, match=message):
        scenario.submit(**options)


def test_a_parallel_task_is_booked_on_all_its_hosts_after_a_restart_and_fails_with_any(scenario):
    three_hosts(scenario)
    job = scenario.submit(parallel_environment="mpi", cpus=7)
    scenario.restart()
    scenario.connect("a"), scenario.connect("c")
    assert [host.used.cpus for host in scenario.state.hosts()] == [4, 3, 0]
    scenario.pass_time(300)
    assert (scenario.show(job).state, scenario.show(job).reason) == ("failed", "host_lost")


def test_its_tickets_are_split_over_its_hosts(scenario):
    scenario.configure("execution: {reprioritize: true}")
    first = scenario.add_host("a", cpus=3)
    scenario.add_host("b")
    scenario.submit(parallel_environment="mpi", cpus=4)
    scenario.ask_share_tree()
    assert first.tickets == {1: 7500}
