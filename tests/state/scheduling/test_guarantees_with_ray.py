"""Taking a guarantee back while rota leases only what its tasks need from Ray."""

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.messages.events import LaunchableHostsChanged, LeaseChanged
from tests.state.scheduling.test_guarantees import borrow, preempted, slow_victims, two_teams


def follow_demand(scenario):
    """Ray gives rota what it asks for, and takes the rest back."""
    for name, wanted in scenario.state.demand({}, None, scenario.now).by_host.items():
        devices = sorted(scenario.hosts[name].info.gpus, key=lambda key: key not in wanted.devices)
        scenario.learn(LeaseChanged(name, Lease(wanted.cpus, frozenset(devices[: wanted.gpus]))))


def test_the_host_where_preemption_makes_room_is_leased(scenario):
    two_teams(scenario, hosts=2, vision="{gpus: 4}", speech="{}")
    scenario.submit(gpus=1, project="speech", hosts=("node0",), time=3600)
    (borrower,) = borrow(scenario, 1, hosts=("node1",), time=36000)
    follow_demand(scenario)
    owner = scenario.submit(gpus=4, project="vision")
    follow_demand(scenario)
    scenario.pass_time(3)
    assert (preempted(scenario), scenario.states(owner)) == ([borrower], ["running"])


def test_a_job_that_has_waited_for_its_guarantee_gets_idle_gpus_before_it_preempts(scenario):
    two_teams(scenario, vision="{gpus: 3}", speech="{}")
    first = scenario.submit(gpus=2, project="vision")
    borrow(scenario, 1)
    owner = scenario.submit(gpus=3, project="vision")
    scenario.learn(LeaseChanged("node0", Lease(2, frozenset("012"))))
    scenario.finish(first, after=3600)
    follow_demand(scenario)
    assert (preempted(scenario), scenario.states(owner)) == ([], ["running"])


def test_no_node_is_launched_for_a_task_whose_room_is_being_freed(scenario):
    two_teams(scenario)
    borrow(scenario, 4)
    slow_victims(scenario)
    scenario.submit(gpus=1, project="vision")
    scenario.learn(LaunchableHostsChanged([HostInfo("new", 4, 0, {"0": ""})]))
    assert len(scenario.state.tables.claims) == 1
    assert scenario.state.demand({}, None, scenario.now).launchable_hosts == []
