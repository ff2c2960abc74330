import random

import pytest

from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.usage import GpuLoad
from rota.model.messages.events import LeaseChanged
from rota.policies.backfill.timeline import Window
from rota.policies.placement import host_fit
from rota.policies.placement.host_fit import Role

GIB = 1 << 30


def host_of(scenario, job):
    (instance,) = scenario.where(job)
    return instance.partition("@")[2]


def gpus_of(scenario, job):
    tables = scenario.state.tables
    (attempt,) = tables.attempts.of_job(tables.jobs[job])
    return attempt.grants[0].gpus


def add_hosts(scenario, names, **size):
    for name in names:
        scenario.add_host(name, **size)


def test_gpu_jobs_fill_one_host_before_the_next(scenario):
    add_hosts(scenario, "abc", cpus=64, gpus="0123")
    jobs = [scenario.submit(cpus, gpus=1) for cpus in (1, 4, 2, 1, 3)]
    assert [host_of(scenario, job) for job in jobs] == list("aaaab")
    assert host_of(scenario, scenario.submit(gpus=4)) == "c"


def test_cpu_jobs_are_spread_over_hosts_without_gpus_before_they_take_any_other(scenario):
    scenario.add_host("gpu", cpus=64, gpus="0")
    add_hosts(scenario, "ab", cpus=2)
    assert [host_of(scenario, scenario.submit()) for _ in range(5)] == [*"abab", "gpu"]


def test_cpu_jobs_are_spread_over_equal_gpu_hosts_that_never_had_a_gpu_job(scenario):
    add_hosts(scenario, "abc", cpus=8, gpus="01")
    assert [host_of(scenario, scenario.submit()) for _ in range(6)] == list("abcabc")


def test_before_any_gpu_job_a_cpu_job_goes_where_there_are_most_cpus_for_each_gpu(scenario):
    scenario.add_host("many_gpus", cpus=32, gpus="01234567")
    scenario.add_host("one_gpu", cpus=24, gpus="0")
    assert host_of(scenario, scenario.submit(8)) == "one_gpu"


@pytest.mark.parametrize(("resource", "unit"), [("cpus", 1), ("memory", GIB)])
def test_a_cpu_job_leaves_what_the_idle_gpus_will_need(scenario, resource, unit):
    plenty = {"cpus": 100, "memory": 100 * GIB}
    scenario.add_host("tight", gpus="0123", **plenty | {resource: 16 * unit})
    scenario.add_host("spare", gpus="0", **plenty | {resource: 12 * unit})
    waiting = scenario.submit(gpus=1, array="1-5", hold=True, **{resource: 4 * unit})
    assert host_of(scenario, scenario.submit(**{resource: 8 * unit})) == "spare"
    scenario.control("release", waiting)
    assert len(scenario.running) == 6


def test_a_cpu_job_takes_cpus_that_are_too_few_for_a_gpu_job_anyway(scenario):
    scenario.add_host("enough", cpus=4, gpus="0"), scenario.add_host("too_few", cpus=3, gpus="0")
    scenario.submit(4, gpus=1, hold=True)
    assert host_of(scenario, scenario.submit()) == "too_few"


def test_a_gpu_job_with_many_cpus_goes_where_it_strands_no_other_gpu(scenario):
    scenario.add_host("tight", cpus=16, gpus="01"), scenario.add_host("rich", cpus=40, gpus="0123")
    scenario.submit(6, gpus=1, array="1-9", hold=True)
    assert host_of(scenario, scenario.submit(16, gpus=1)) == "rich"


def test_a_fraction_leaves_a_gap_that_the_usual_fraction_fills(scenario):
    scenario.add_host(cpus=64, gpus="01234567")
    fuller, emptier = scenario.submit(gpus=0.6), scenario.submit(gpus=0.45)
    scenario.submit(gpus=0.4, array="1-20", hold=True)
    assert gpus_of(scenario, fuller) != gpus_of(scenario, emptier)
    assert gpus_of(scenario, scenario.submit(gpus=0.15)) == gpus_of(scenario, emptier)


def teach_demand_for_h100(scenario):
    scenario.add_host("scarce", cpus=8, gpus={"0": "H100"})
    scenario.add_host("common", cpus=64, gpus=dict.fromkeys("01234567", "T4"))
    scenario.submit(gpus=1, gpu_type="H100", hold=True)


def test_a_job_that_accepts_any_type_leaves_the_type_that_others_need(scenario):
    teach_demand_for_h100(scenario)
    assert host_of(scenario, scenario.submit(gpus=1)) == "common"


def test_a_huge_array_does_not_hide_the_other_jobs(scenario):
    teach_demand_for_h100(scenario)
    scenario.submit(gpus=1, array="1-1000000", hold=True)
    assert host_of(scenario, scenario.submit(gpus=1)) == "common"


def test_the_mix_outlasts_new_settings_and_is_rebuilt_after_a_restart(scenario):
    teach_demand_for_h100(scenario)
    scenario.restart()
    scenario.connect("scarce"), scenario.connect("common")
    scenario.configure("caps: {running_per_user: 200}")
    assert host_of(scenario, scenario.submit(gpus=1)) == "common"


def test_on_a_host_with_several_types_the_scarce_one_is_taken_last(scenario):
    scenario.add_host(cpus=8, gpus={"0": "H100", "1": "T4", "2": "T4"})
    scenario.submit(gpus=1, gpu_type="H100", hold=True)
    assert [gpus_of(scenario, scenario.submit(gpus=1)) for _ in "123"] == [("1",), ("2",), ("0",)]


def test_a_job_with_several_gpus_gets_one_type_if_it_can(scenario):
    scenario.add_host(cpus=8, gpus={"0": "H100", "1": "T4", "2": "T4", "3": "A10"})
    assert gpus_of(scenario, scenario.submit(gpus=2)) == ("1", "2")
    assert sorted(gpus_of(scenario, scenario.submit(gpus=2))) == ["0", "3"]


def test_a_job_on_several_hosts_takes_those_that_are_in_use(scenario):
    add_hosts(scenario, "abcd", cpus=16, gpus="01")
    scenario.submit(gpus=1, hosts=("b",)), scenario.submit(gpus=1, hosts=("d",))
    assert set(scenario.where(scenario.submit(gpus=1, host_count=2))) == {"all.q@b", "all.q@d"}


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ("load: {formula: cpus_used}", {}),
        ("resources: {fast: {type: flag, hosts: {b: true}}}", {"prefers": {"fast": "true"}}),
        ("{}", {"prefers": {"cpus_free": 16}}),
        (
            "{load: {sort: sequence}, queues: {x: {sequence: 2}, y: {sequence: 1, hosts: [b]}}}",
            {"queue": "x,y"},
        ),
    ],
)
def test_a_formula_a_preference_or_a_sequence_comes_before_packing(scenario, settings, options):
    scenario.configure(settings)
    add_hosts(scenario, "ab", cpus=16, gpus="01")
    scenario.submit(gpus=1, **options | {"hosts": ("a",)})
    assert host_of(scenario, scenario.submit(gpus=1, **options)) == "b"


def test_packing_decides_among_the_hosts_that_meet_a_preference(scenario):
    add_hosts(scenario, "ab", cpus=16, gpus="01")
    scenario.submit(gpus=1, hosts=("b",))
    assert host_of(scenario, scenario.submit(gpus=1, prefers={"cpus_free": 2})) == "b"


def test_a_job_passes_the_best_host_if_its_gpu_is_booked(scenario):
    add_hosts(scenario, "ab", cpus=16, gpus="01")
    scenario.submit(gpus=1, hosts=("b",))
    scenario.reserve(100, 100, gpus=1, hosts=("b",))
    assert host_of(scenario, scenario.submit(gpus=1, time=1000)) == "a"
    scenario.submit(gpus=1, hosts=("a",))
    assert host_of(scenario, scenario.submit(gpus=1, time=10)) == "b"


def test_a_superior_queue_is_packed_too_but_suspends_nothing_while_cpus_are_free(scenario):
    scenario.configure("queues: {all.q: , urgent: {subordinates: [all.q]}}")
    add_hosts(scenario, "abc", cpus=4, gpus="01")
    scenario.submit(4, queue="all.q@a"), scenario.submit(gpus=1, queue="all.q@c")
    jobs = [scenario.submit(gpus=1, queue="urgent") for _ in range(4)]
    assert [host_of(scenario, job) for job in jobs] == list("cbba")


def test_a_job_whose_hosts_decide_its_slots_takes_the_emptiest_gpu_host(scenario):
    scenario.add_host("small", cpus=2, gpus="0"), scenario.add_host("large", cpus=8, gpus="0123")
    assert scenario.where(scenario.submit(6, parallel_environment="mpi")) == {"all.q@large": 6}


def could_start(scenario, job):
    """Asks each host in turn, with no ranking."""
    tables = scenario.state.tables
    category = tables.hosts.categories.of(tables.jobs[job].spec)
    (resolved,) = category.alternatives
    window = Window(scenario.now, scenario.now + category.length, is_now=True)
    instances = tables.hosts.placer.usable(resolved, window, tables.hosts.index.open)
    slots = resolved.per_host
    fitting = sum(
        host_fit.room(each, window, slots, Role.FIRST_HOST) == slots for each in instances
    )
    return fitting >= category.request.host_count


@pytest.mark.parametrize("seed", range(8))
def test_no_job_that_fits_waits_and_nothing_is_overbooked(scenario, seed):
    chance = random.Random(seed)
    scenario.configure("backfill: {reservations: 0}")
    for name in "ab":
        scenario.add_host(name, 16, 64 * GIB, {"0": "A100", "1": "A100", "2": "T4", "3": "T4"})
    for name in "cdef":
        gpus = {str(each): chance.choice(["A100", "T4"]) for each in range(chance.randrange(4))}
        sizes = {device: chance.choice([16, 40]) * GIB for device in gpus}
        scenario.add_host(name, chance.choice([4, 16]), 32 * GIB, gpus, gpu_memory=sizes)
    outcomes = set()

    for _ in range(120):
        name, event = chance.choice("abcdef"), chance.random()
        devices = list(scenario.hosts[name].info.gpus)
        some = chance.sample(devices, chance.randint(0, len(devices)))
        if event < 0.06:
            faults = [GpuLoad(each, "", "", None, None, None, fault="lost") for each in some[:1]]
            scenario.set_load(name, gpus=faults)
        elif event < 0.12:
            lease = chance.choice([None, Lease(chance.randint(1, 4), frozenset(some))])
            scenario.learn(LeaseChanged(name, lease))
        elif event < 0.4 and scenario.running:
            scenario.finish(chance.choice(scenario.running))
        else:
            gpus = chance.choice([0, 0.005, 0.25, 0.333, 0.6, 1, 1, 2])
            job = scenario.submit(
                chance.choice([0.5, 1, 3, 8]),
                chance.choice([0, 4 * GIB, 20 * GIB]),
                gpus,
                gpu_type=chance.choice([None, "A100", "A100,T4"]) if gpus else None,
                host_count=chance.choice([1, 1, 1, 2]),
                hold=True,
            )
            fits = could_start(scenario, job)
            scenario.control("release", job)
            assert (str(job) in scenario.running) == fits
            outcomes.add(fits)
            if not fits:
                scenario.control("cancel", job)

        for host in scenario.state.tables.hosts:
            pools = [host.cpus, host.pools["memory"], *host.gpus.values()]
            assert all(pool.used <= pool.capacity for pool in pools)
    assert outcomes == {True, False}
