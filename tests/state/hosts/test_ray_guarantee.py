"""What rota is entitled to on a shared Ray cluster, with no Ray."""

import random

import pytest

from rota.capacity.stalled_leases import StalledLeases
from rota.config.site_file import export_settings, read_settings
from rota.model.cluster.ray_capacity import Capacity, HostSupply, Lease
from rota.model.errors import Invalid
from rota.model.messages.events import LeaseChanged

FOR_EVER = float("inf")


def lease(scenario, host, cpus, gpus=()):
    scenario.learn(LeaseChanged(host, Lease(cpus, frozenset(gpus))))


def add_hosts(scenario, names, **size):
    for name in names:
        lease(scenario, name, 0)
        scenario.add_host(name, **size)


def entitled(scenario, **supply):
    found = scenario.state.demand(supply, None, scenario.now).entitled
    return {name: (each.cpus, each.gpus) for name, each in found.items() if each != Capacity()}


class BusyRay:
    """A Ray whose endless backlog takes every CPU that rota is not entitled to."""

    def __init__(self, scenario, cpus, task_lengths):
        """`task_lengths` has the seconds that Ray's tasks take on each CPU of each host."""
        self.scenario, self.whole, self.lengths = scenario, Capacity(cpus), task_lengths
        self.held = {name: set() for name in task_lengths}
        self.stalls, self.now = StalledLeases(), 0
        add_hosts(scenario, task_lengths, cpus=cpus)

    def step(self):
        self.now += 10
        self.scenario.pass_time(10)
        granted = {name: Capacity(len(held)) for name, held in self.held.items()}
        supply = {n: self.stalls.supply(n, self.whole, granted[n], self.now) for n in granted}
        demand = self.scenario.state.demand(supply, None, self.scenario.now)
        self.stalls.update(demand, granted, self.now)
        for name, held in self.held.items():
            for cpu, length in enumerate(self.lengths[name]):
                if self.now % length == 0 and len(held) < demand.entitled[name].cpus:
                    held.add(cpu)
            while len(held) > demand.by_host[name].cpus:
                held.pop()
            lease(self.scenario, name, len(held))

    def wait_for(self, job, at_most):
        began = self.now
        while self.scenario.states(job) == ["pending"]:
            assert self.now - began < at_most
            self.step()


def test_an_idle_rota_takes_nothing_and_a_busy_one_takes_half(scenario):
    add_hosts(scenario, "a", cpus=7)
    assert entitled(scenario) == {}
    scenario.submit(array="1-100")
    assert entitled(scenario) == {"a": (4, 0)}
    lease(scenario, "a", 4)
    assert (len(scenario.running), entitled(scenario)) == (4, {"a": (4, 0)})


@pytest.mark.parametrize(("amount", "cpus"), [("3", 3), ("10%", 1), ("100 %", 8), ("99", 8)])
def test_the_site_sets_the_guarantee_as_a_number_or_a_percentage(scenario, amount, cpus):
    scenario.configure(f"ray:\n  guarantee:\n    cpus: {amount}")
    add_hosts(scenario, "a", cpus=8)
    scenario.submit(array="1-100")
    assert entitled(scenario) == {"a": (cpus, 0)}


@pytest.mark.parametrize("amount", ["0.5", "-1", "101%", "half", "[1]", "8G", ""])
def test_another_amount_is_refused_with_its_place(amount):
    with pytest.raises(Invalid, match=r"rota.yaml:3: .*gpus.*whole number such as 8, or a percent"):
        read_settings(f"ray:\n  guarantee:\n    gpus: {amount}".encode(), "rota.yaml")


def test_the_setting_is_exported_as_it_was_written():
    settings = read_settings(b"ray: {guarantee: {cpus: 25%, gpus: 2}, lend_idle: no}", "a")
    assert read_settings(export_settings(settings)["yaml"].encode(), "b") == settings


def test_with_no_guarantee_only_running_tasks_and_reservations_compete(scenario):
    scenario.configure("ray: {guarantee: {cpus: 0}}")
    add_hosts(scenario, "a", cpus=4)
    job = scenario.submit(cpus=2)
    assert entitled(scenario) == {}
    assert "with no CPU guaranteed" in scenario.why(job)["ray_guarantee"]

    lease(scenario, "a", 2)
    lease(scenario, "a", 0)  # Ray has restarted.
    assert entitled(scenario) == {"a": (2, 0)}
    scenario.finish_all()
    scenario.reserve(after=300, time=60, cpus=2)
    assert entitled(scenario) == {"a": (4, 0)}


def test_the_only_gpu_is_guaranteed_and_is_taken_before_the_cpus_of_its_job(scenario):
    scenario.configure("ray: {guarantee: {cpus: 0}}")
    add_hosts(scenario, "a", cpus=4, gpus="0")
    scenario.submit(gpus=1, cpus=2)
    assert entitled(scenario) == {"a": (0, 1)}
    lease(scenario, "a", 0, "0")
    assert entitled(scenario) == {"a": (2, 1)}


def test_only_one_job_at_a_time_takes_rota_past_its_guarantee(scenario):
    scenario.configure("ray: {guarantee: {cpus: 2}}")
    add_hosts(scenario, "abc", cpus=8)
    scenario.submit(cpus=6, array="1-3")
    ((host, amount),) = entitled(scenario).items()
    lease(scenario, host, 6)
    assert (amount, entitled(scenario)) == ((6, 0), {host: (6, 0)})


def test_a_wide_job_is_not_starved_by_narrow_ones_that_fill_the_guarantee(scenario):
    scenario.configure("ray: {guarantee: {cpus: 2}}")
    ray = BusyRay(scenario, 4, {name: [10, 20, 30, 70] for name in "abc"})
    ray.wait_for(scenario.submit(array="1-1000", time=100, priority=-5), at_most=60)
    wide = scenario.submit(cpus=4, time=100)
    while scenario.states(wide) == ["pending"]:
        assert ray.now < 600
        assert sum(map(len, ray.held.values())) <= 2 + 4
        scenario.finish(min(scenario.running, key=lambda task: int(task.partition(".")[2])))
        ray.step()


def test_a_job_moves_on_from_hosts_that_actors_fill(scenario):
    ray = BusyRay(scenario, 2, {name: [FOR_EVER] * 2 for name in "abcde"} | {"f": [10, 10]})
    job = scenario.submit()
    ray.wait_for(job, at_most=6 * 70)
    assert scenario.where(job) == {"all.q@f": 1}


def test_a_job_that_actors_block_does_not_use_up_the_guarantee(scenario):
    ray = BusyRay(scenario, 4, {"a": [FOR_EVER] * 4, "b": [10] * 4})
    scenario.submit(cpus=4, hosts=("a",))
    ray.wait_for(scenario.submit(), at_most=100)


def test_cpus_gathered_in_vain_go_back_to_ray_for_half_of_the_time(scenario):
    ray = BusyRay(scenario, 4, {"a": [10, 10, FOR_EVER, FOR_EVER]})
    scenario.submit(cpus=4)
    held = []
    while ray.now < 1800:
        ray.step()
        held.append(len(ray.held["a"]))
    assert 0.4 < held.count(0) / len(held) < 0.6

    while ray.held["a"]:
        ray.step()
    ray.wait_for(scenario.submit(cpus=2), at_most=30)  # A narrow job is not kept out meanwhile.


@pytest.mark.parametrize("seed", range(4))
def test_every_job_outlasts_rays_tasks_however_long_they_are(scenario, seed):
    chance = random.Random(seed)
    lengths = {name: [10 * chance.randint(1, 180) for _ in range(4)] for name in "abc"}
    ray = BusyRay(scenario, 4, lengths)
    for _ in range(3):
        job = scenario.submit(cpus=chance.randint(1, 4), host_count=chance.randint(1, 2))
        ray.wait_for(job, at_most=6 * 1800)
        scenario.finish_all()
        ray.step()


def test_a_guarantee_that_is_not_lent_is_held_on_few_hosts_that_stay(scenario):
    scenario.configure("ray: {guarantee: {cpus: 6, gpus: 1}, lend_idle: false}")
    add_hosts(scenario, ["elastic"], cpus=8, is_elastic=True)
    add_hosts(scenario, "ab", cpus=8)
    add_hosts(scenario, "g", cpus=8, gpus="01")
    assert entitled(scenario) == {"a": (5, 0), "g": (1, 1)}
    assert entitled(scenario, b=HostSupply(Capacity(8))) == {"b": (5, 0), "g": (1, 1)}

    scenario.submit(cpus=2, hosts=("b",))
    assert entitled(scenario) == {"a": (3, 0), "b": (2, 0), "g": (1, 1)}


def test_why_says_what_ray_holds_what_is_guaranteed_and_what_changes_that(scenario):
    add_hosts(scenario, "a", cpus=8, gpus="01")
    on_gpu = scenario.submit(gpus=1)
    assert scenario.why(on_gpu)["ray_share"] == (
        "of the cluster's 8 CPUs and 2 GPUs, Ray has 8 CPUs and 2 GPUs; rota has 0 CPUs and "
        "0 GPUs, and is guaranteed 4 CPUs and 1 GPU (ray.guarantee in rota.yaml)"
    )
    assert "ray.lend_idle: false" in scenario.why(on_gpu)["ray_guarantee"]

    array = scenario.submit(array="1-9")
    lease(scenario, "a", 4)
    assert "Ray has 4 CPUs; rota has 4 CPUs" in scenario.why(array)["ray_share"]
    assert "rota's jobs use its guarantee" in scenario.why(array)["ray_guarantee"]
    assert "as Ray's tasks end" in scenario.why(scenario.submit(cpus=6))["ray_guarantee"]
