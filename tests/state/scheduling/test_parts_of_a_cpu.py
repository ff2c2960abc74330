import pytest

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Capacity, HostDemand, HostSupply, Lease
from rota.model.errors import Refused
from rota.model.messages.events import LaunchableHostsChanged, LeaseChanged
from rota.state.explain import listings
from rota.store.decayed_usage_cache import UsageLedger

GIB = 1 << 30


def test_parts_add_up_exactly(scenario):
    scenario.add_host(cpus=4)
    for cpus in (3.152, 0.1, 0.2, 0.549, 0.548):
        scenario.submit(cpus, time=60)
        scenario.alter(*scenario.pending_order(), spec={"start_at": scenario.now + 9})
    assert scenario.running == ["1", "2", "3", "5"]
    (host,) = listings.hosts(scenario.state.tables)
    assert repr(host.used.cpus) == "4"
    scenario.finish(2)
    scenario.pass_time(10)
    assert scenario.reason(4).message == "needs 0.549 CPUs; at most 0.1 free on a host"


def test_a_whole_cpu_does_not_start_in_what_is_left_of_one(scenario):
    scenario.add_host(cpus=1)
    scenario.submit(0.5), scenario.submit(1)
    assert scenario.running == ["1"]
    scenario.finish(1)
    assert scenario.running == ["2"]


@pytest.mark.parametrize(
    "site",
    [
        "queues: {all.q: {slots: 1}}",
        "quotas: [{users: [ada], limit: {cpus: 1}}]",
        "queues: {all.q: {default_slot_memory: 4G}}",
    ],
)
def test_limits_count_the_exact_amount(scenario, site):
    scenario.configure(site)
    scenario.add_host(cpus=8, memory=4 * GIB)
    scenario.submit(0.5, array="1-3")
    assert scenario.running == ["1.1", "1.2"]


def test_a_job_on_several_hosts_takes_its_part_on_each(scenario):
    scenario.configure("quotas: [{users: [ada], limit: {cpus: 1}}]")
    scenario.add_host("a"), scenario.add_host("b")
    job = scenario.submit(0.5, host_count=2)
    assert scenario.where(job) == {"all.q@a": 0.5, "all.q@b": 0.5}
    assert scenario.show(job).cpus == 1


def test_a_part_backfills_only_where_it_delays_nothing(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(1, time=100), scenario.submit(1.75, time=100)
    scenario.submit(0.251, time=500), scenario.submit(0.25, time=500)
    assert scenario.running == ["1", "4"]
    scenario.finish(1, after=100)
    assert scenario.running == ["4", "2"]


def test_a_reservation_of_a_part_holds_that_much(scenario):
    scenario.add_host(cpus=2)
    reservation = scenario.reserve(0, 600, cpus=1.5)
    scenario.submit(0.5, array="1-4", reservation=reservation)
    scenario.submit(0.5, array="1-2")
    assert scenario.running == ["1.1", "1.2", "1.3", "2.1"]


def test_a_superior_queue_suspends_only_as_much_as_it_needs(scenario):
    scenario.configure("queues: {all.q: {}, top: {subordinates: [all.q]}}")
    scenario.add_host(cpus=1)
    jobs = [scenario.submit(0.1, queue="all.q") for _ in range(10)]
    scenario.submit(0.3, queue="top")
    assert scenario.states(*jobs).count("suspended") == 3


def test_look_ahead_runs_two_halves_on_one_cpu_and_no_more(scenario):
    scenario.add_host(cpus=1)
    scenario.submit(0.5, array="1-200")
    for _ in range(20):
        scenario.finish(scenario.running[0], after=0.005)
        assert len(scenario.running) == 2
    assert scenario.ahead


def test_accounting_and_fair_share_charge_the_exact_amount(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(0.25, user="ada"), scenario.submit(1, user="bob")

    def ratio():
        ledger, state = UsageLedger(scenario.path), scenario.state
        usage = ledger.usage(state.settings.shares, state.samples(), scenario.now, scenario.clock)
        return usage["ada", ""] / usage["bob", ""]

    scenario.pass_time(100)
    assert ratio() == pytest.approx(0.25)
    scenario.finish_all(after=0)
    assert ratio() == pytest.approx(0.25)
    assert scenario.query("SELECT cpus FROM records") == [(0.25,), (1,)]


def test_leases_and_new_nodes_are_asked_for_the_sum_rounded_up(scenario):
    scenario.learn(LeaseChanged("node", Lease(0)))
    scenario.add_host(cpus=8)
    scenario.submit(0.5, array="1-3")
    demand = scenario.state.demand({"node": HostSupply(Capacity(8))}, None, scenario.now)
    assert (demand.by_host, demand.entitled) == ({"node": HostDemand(2)}, {"node": Capacity(2)})
    scenario.learn(LeaseChanged("node", Lease(1)))
    assert scenario.running == ["1.1", "1.2"]

    scenario.learn(LeaseChanged("node", None))
    scenario.learn(LaunchableHostsChanged([HostInfo(f"new-{n}", 1, GIB) for n in range(9)]))
    scenario.submit(0.5, array="1-17")
    assert scenario.state.demand({}, None, scenario.now).launchable_hosts == ["new-0", "new-1"]


def test_alter_changes_a_whole_cpu_into_a_part(scenario):
    scenario.add_host(cpus=1)
    scenario.submit(0.5), scenario.submit(1)
    scenario.alter(2, resources={"cpus": 0.5})
    assert scenario.running == ["1", "2"]


def test_what_takes_whole_cpus_refuses_a_part(scenario):
    scenario.add_host(cpus=4)
    with pytest.raises(Refused, match=r"--exclusive takes whole CPUs, .* with --cpus 0\.5"):
        scenario.submit(0.5, whole_hosts=True)
    with pytest.raises(Refused, match="--pe takes whole CPUs"):
        scenario.submit(1.5, parallel_environment="mpi")
    with pytest.raises(Refused, match="--pe takes whole CPUs"):
        scenario.reserve(0, 60, cpus=1.5, parallel_environment="mpi")
    with pytest.raises(Refused, match=r"asks for 4\.001 CPUs, but the largest host"):
        scenario.submit(4.001)
