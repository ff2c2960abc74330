import pytest

GIB = 1 << 30


def two_hosts(scenario, config):
    scenario.configure(config)
    scenario.add_host("a", cpus=8), scenario.add_host("b", cpus=4)
    scenario.set_load("a", load=4, heat=30.0), scenario.set_load("b", load=1, heat=90.0)


@pytest.mark.parametrize(
    ("config", "host"),
    [
        ("", "a"),
        ("load: {formula: np_load_avg}", "b"),
        ("{load: {formula: np_load_avg + heat / 100}, resources: {heat: }}", "a"),
        ("{load: {formula: load_avg}, resources: {load_avg: {scaling: {b: 5}}}}", "a"),
        ("queues: {all.q: {overrides: {a: {sequence: 1}}}}", "a"),
        ("{queues: {all.q: {overrides: {a: {sequence: 1}}}}, load: {sort: sequence}}", "b"),
    ],
)
def test_hosts_are_sorted_by_load_or_by_sequence(scenario, config, host):
    two_hosts(scenario, config)
    assert scenario.show(scenario.submit()).hosts == [host]


@pytest.mark.parametrize(("adjustments", "counts"), [("{}", [0, 4]), ("{np_load_avg: 1}", [2, 2])])
def test_load_adjustment_spreads_the_starts_of_one_cycle(scenario, adjustments, counts):
    two_hosts(scenario, f"load: {{formula: np_load_avg, adjustments: {adjustments}}}")
    scenario.submit(array="1-4")
    assert [len(host.running) for host in scenario.hosts.values()] == counts


def test_a_threshold_is_checked_after_each_start_and_the_adjustment_wears_off(scenario):
    scenario.configure("""
        load: {adjustments: {load_avg: 1}, adjustment_decay: 100s}
        queues: {all.q: {load_thresholds: {load_avg: 3}}}
    """)
    scenario.add_host(cpus=99)
    scenario.submit(array="1-99")
    assert len(scenario.running) == 3
    assert scenario.reason(1).message.endswith("is alarmed: load_avg is 3, and its threshold 3")
    scenario.pass_time(50)
    assert len(scenario.running) == 5


def test_a_cluster_wide_value_is_adjusted_for_starts_on_any_host(scenario):
    scenario.configure("""
        resources: {nfs: {relation: ">=", cluster_wide: true}}
        load: {adjustments: {nfs: 10}}
        queues: {all.q: {load_thresholds: {nfs: 100}}}
    """)
    scenario.add_host("a", cpus=9), scenario.add_host("b", cpus=9)
    scenario.set_load("a", nfs=70.0)
    scenario.submit(array="1-99")
    assert len(scenario.running) == 3
    scenario.set_load("b", nfs=50.0)
    assert len(scenario.running) == 5


def test_a_threshold_can_be_on_a_consumable(scenario):
    scenario.configure("""
        resources: {licence: {consumable: true, cluster: 5}}
        queues: {all.q: {load_thresholds: {licence: 2}}, vip: }
    """)
    scenario.add_host("a", cpus=9), scenario.add_host("b", cpus=9)
    scenario.submit(array="1-9", wants={"licence": 1})
    assert len(scenario.running) == 3
    scenario.submit(array="1-9", wants={"licence": 1}, queue="vip")
    assert len(scenario.running) == 5


def test_a_request_for_a_reported_value_waits_for_the_report(scenario):
    scenario.add_host()
    job = scenario.submit(wants={"mem_free": "2G"})
    scenario.set_load(free=GIB)
    assert scenario.reason(job).message == "needs mem_free=2G; the value is 1G"
    scenario.set_load(free=3 * GIB)
    assert scenario.states(job) == ["running"]


@pytest.mark.parametrize("level", ["hosts: {node: 5}", "cluster: 5, cluster_wide: true"])
def test_capacity_is_corrected_for_use_from_outside(scenario, level):
    scenario.configure(f"""
        execution: {{sensors: [{{command: count}}]}}
        resources: {{licence: {{consumable: true, {level}}}}}
    """)
    scenario.add_host(cpus=9)
    scenario.set_load(licence=2.0)
    scenario.submit(array="1-9", wants={"licence": 1})
    scenario.set_load(licence=0.0)
    assert len(scenario.running) == 2
    assert "3 in use outside rota" in scenario.reason(1).message
    scenario.set_load(licence=2.0)
    assert len(scenario.running) == 4


def test_suspend_thresholds_stop_the_newest_and_resume_the_oldest_at_their_pace(scenario):
    scenario.configure("""
        queues: {all.q: {suspend_thresholds: {load_avg: 9}, suspend_count: 2, suspend_interval: 1m}}
    """)
    host = scenario.add_host(cpus=9)
    for _ in range(5):
        scenario.submit(), scenario.pass_time(1)
    scenario.set_load(load=10)
    scenario.pass_time(59)
    assert (host.suspended, scenario.states(scenario.submit())) == ({4, 5}, ["pending"])
    assert scenario.state.next_deadline == scenario.now + 1
    scenario.pass_time(1)
    scenario.set_load(load=0)
    assert host.suspended == {2, 3, 4, 5}
    scenario.pass_time(60)
    assert host.suspended == {4, 5}
    scenario.configure("")
    assert host.suspended == set()
