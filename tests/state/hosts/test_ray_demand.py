"""Leases, nodes that could be added, and hosts that leave, with no Ray."""

import random
import signal

import pytest

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Capacity, HostDemand, HostSupply, Lease
from rota.model.errors import Refused
from rota.model.messages.events import HostLeaving, HostsGone, LaunchableHostsChanged, LeaseChanged

GIB = 1 << 30


def lease(scenario, cpus, gpus=(), host="node"):
    scenario.learn(LeaseChanged(host, Lease(cpus, frozenset(gpus))))


def demand(scenario, **at_hand):
    rooms = {name: HostSupply(Capacity(*room)) for name, room in at_hand.items()}
    return scenario.state.demand(rooms, None, scenario.now)


def offer(scenario, small=4, large=2):
    hosts = [HostInfo(f"small-{n}", 4, 8 * GIB) for n in range(small)]
    hosts += [
        HostInfo(f"large-{n}", 16, 64 * GIB, {"0": ""}, labels={"zone": "b"}) for n in range(large)
    ]
    scenario.learn(LaunchableHostsChanged(hosts))


def test_a_job_starts_only_within_the_lease_and_says_that_it_waits_for_ray(scenario):
    lease(scenario, 1)
    scenario.add_host(cpus=4, gpus=("0", "1"))
    wide, on_gpu = scenario.submit(cpus=3), scenario.submit(gpus=1)
    assert scenario.reason(wide).code == scenario.reason(on_gpu).code == "ray"
    assert "waits for Ray to free 2 CPUs" in scenario.why(wide)["ray"]
    assert demand(scenario).by_host == {"node": HostDemand(4, 1)}

    lease(scenario, 4, ["1"])
    assert scenario.states(wide, on_gpu) == ["running", "running"]
    assert demand(scenario).by_host == {"node": HostDemand(4, 1, frozenset("1"))}
    scenario.finish_all()
    assert demand(scenario).by_host == {"node": HostDemand()}


def test_it_asks_where_ray_has_room_and_only_within_quotas_and_caps(scenario):
    scenario.configure("quotas: [{name: q, users: [ada], limit: {cpus: 3}}]")
    for name in "ab":
        lease(scenario, 0, host=name)
        scenario.add_host(name, cpus=8)
    scenario.submit(array="1-100")
    assert demand(scenario, b=(8,)).by_host == {"a": HostDemand(), "b": HostDemand(3)}
    scenario.submit(array="1-100", max_running=2, user="bob")
    scenario.submit(hold=True, user="bob")
    assert demand(scenario, a=(8,)).by_host == {"a": HostDemand(5), "b": HostDemand()}


def test_a_wide_job_gets_a_lease_to_reserve_in(scenario):
    lease(scenario, 1)
    scenario.add_host(cpus=4)
    scenario.submit(time=100), scenario.submit(cpus=4)
    assert demand(scenario).by_host == {"node": HostDemand(4)}


def test_an_advance_reservation_is_granted_beyond_the_lease_which_follows_in_time(scenario):
    lease(scenario, 0)
    scenario.add_host(cpus=4)
    scenario.reserve(after=3600, time=60, cpus=2)
    assert demand(scenario).by_host == {"node": HostDemand()}
    scenario.pass_time(3100)
    assert demand(scenario).by_host == {"node": HostDemand(4)}


@pytest.mark.parametrize("seed", range(10))
def test_given_what_it_wants_no_task_runs_outside_the_lease_and_all_get_to_run(scenario, seed):
    chance, devices = random.Random(seed), ["0", "1"]
    offer(scenario)
    for name in "ab":
        lease(scenario, 0, host=name)
        scenario.add_host(name, cpus=4, gpus=devices)
    jobs = []
    for step in range(200):
        if step < 40:
            cpus, gpus = chance.randint(1, 4), chance.choice([0, 0, 0.5, 1, 2])
            jobs.append(scenario.submit(cpus=cpus, gpus=gpus, time=chance.choice([None, 500])))
        for name, want in demand(scenario).by_host.items():
            others = chance.sample(
                sorted(set(devices) - want.devices), want.gpus - len(want.devices)
            )
            lease(scenario, want.cpus, [*want.devices, *others], name)
            orders = [order for order, _ in scenario.hosts[name].running.values()]
            assert sum(order.resources.cpus for order in orders) <= want.cpus
            assert {gpu for order in orders for gpu in order.gpus} <= {*want.devices, *others}
        if scenario.running and chance.random() < 0.6:
            scenario.finish(chance.choice(scenario.running))
    assert set(scenario.states(*jobs)) == {"succeeded"}


def test_a_backlog_asks_for_as_few_and_as_small_nodes_as_will_do(scenario):
    scenario.add_host(cpus=1)
    offer(scenario)
    job = scenario.submit(array="1-7")
    assert demand(scenario).launchable_hosts == ["small-0", "small-1"]
    assert scenario.reason(job).code == "autoscaler"

    scenario.configure("quotas: [{name: q, limit: {cpus: 5}}]")
    assert demand(scenario).launchable_hosts == ["small-0"]
    scenario.operate("disable", "all.q")
    assert demand(scenario).launchable_hosts == []


def test_a_request_that_a_node_type_fits_is_accepted_with_no_such_node(scenario):
    scenario.add_host(cpus=1)
    with pytest.raises(Refused, match="no host could ever"):
        scenario.submit(gpus=1)
    offer(scenario)
    job = scenario.submit(gpus=1, wants={"zone": "b"})
    assert "such as large-0" in scenario.why(job)["autoscaler"]
    scenario.submit(cpus=8)
    assert demand(scenario).launchable_hosts == ["large-0"]
    with pytest.raises(Refused, match="counting the nodes that Ray could add"):
        scenario.submit(cpus=17)

    scenario.add_host("new", cpus=16, gpus="0", labels={"zone": "b"})
    assert (scenario.where(job), demand(scenario).launchable_hosts) == ({"all.q@new": 1}, [])


def test_a_parallel_job_asks_only_for_the_hosts_that_it_lacks(scenario):
    scenario.add_host(cpus=4)
    offer(scenario, small=2, large=0)
    scenario.submit(cpus=4, host_count=3)
    assert demand(scenario).launchable_hosts == ["small-0", "small-1"]


def test_rays_labels_and_custom_resources_can_be_requested_even_after_a_restart(scenario):
    scenario.add_host("plain", cpus=8)
    running = scenario.submit()
    scenario.add_host("odd", cpus=4, labels={"ray.io/zone": "a"}, custom={"TPU": 2.0})
    scenario.restart()
    scenario.connect("plain"), scenario.connect("odd")
    assert scenario.where(scenario.submit(wants={"ray.io/zone": "a"})) == {"all.q@odd": 1}
    jobs = [scenario.submit(wants={"TPU": 1}) for _ in range(3)]
    assert scenario.states(running, *jobs) == ["running"] * 3 + ["pending"]


def test_a_preempted_host_warns_its_tasks_and_then_requeues_those_that_allow_it(scenario):
    host = scenario.add_host(cpus=4)
    once, again = scenario.submit(), scenario.submit(retries=1)
    for _ in range(2):
        scenario.learn(HostLeaving("node", scenario.now + 120))
    assert host.warnings == [signal.SIGUSR1] * 2
    assert scenario.reason(scenario.submit()).code == "leaving"

    assert scenario.state.next_deadline == scenario.now + 105
    scenario.pass_time(105)
    assert scenario.states(once, again) == ["failed", "pending"]
    assert scenario.show(once).message == "Ray took its node away"


def test_a_host_that_is_gone_is_forgotten_but_never_under_a_task(scenario):
    for name in "abc":
        scenario.add_host(name, cpus=2)
    jobs = [scenario.submit(hosts=(name,)) for name in "bc"]
    scenario.disconnect("a"), scenario.disconnect("b")
    scenario.learn(HostsGone(["a", "b"]))
    assert scenario.query("SELECT name FROM hosts") == [("b",), ("c",)]
    assert scenario.where(scenario.submit()) == {"all.q@c": 1}
    assert scenario.states(*jobs, scenario.submit()) == ["running", "running", "pending"]
