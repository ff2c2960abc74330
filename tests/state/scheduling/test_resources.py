import pytest

from rota.model.errors import Refused
from rota.state.explain import listings

GIB = 1 << 30

FIXED = """
    resources:
      arch: {type: string, aliases: a, hosts: {one: lx-amd64, two: lx-arm64}}
      speed: {hosts: {one: 2, two: 3.5}}
      version: {relation: "==", cluster: 7, hosts: {two: 8}}
      disk: {type: size, hosts: {one: 1T, two: 100G}}
      uptime: {type: time, relation: ">", queues: {all.q@one: 1h, all.q: 9h}}
      ssd: {type: flag, hosts: {two: true}}
"""


@pytest.mark.parametrize(
    ("wants", "hosts"),
    [
        ({"arch": "lx-*"}, ["one", "two"]),
        ({"a": "*arm*|sparc"}, ["two"]),
        ({"arch": "lx-*&!(*arm*)"}, ["one"]),
        ({"speed": 3}, ["two"]),
        ({"version": 7}, ["one"]),
        ({"disk": "500G"}, ["one"]),
        ({"uptime": "2h"}, ["one"]),
        ({"ssd": True}, ["two"]),
        ({"ssd": False}, ["one"]),
        ({"hostname": "t*"}, ["two"]),
    ],
)
def test_fixed_values_of_each_type_choose_hosts(scenario, wants, hosts):
    scenario.configure(FIXED)
    scenario.add_host("one"), scenario.add_host("two")
    scenario.submit(wants=wants, array="1-2")
    assert [name for name, host in scenario.hosts.items() if host.running] == hosts


def test_a_value_that_no_host_has_is_refused_with_what_there_is(scenario):
    scenario.configure(FIXED)
    scenario.add_host("one")
    with pytest.raises(Refused, match="needs arch=sparc; the value is lx-amd64"):
        scenario.submit(wants={"arch": "sparc"})


def test_wishes_and_named_hosts_steer_a_job(scenario):
    scenario.configure(FIXED)
    scenario.add_host("one", cpus=9), scenario.add_host("two", cpus=3)
    options = [{"hosts": ("two",)}, {"excluded_hosts": ("o*",)}, {"prefers": {"ssd": True}}]
    options.append({"prefers": {"hostname": "two"}})
    assert [scenario.show(scenario.submit(**each)).hosts for each in options] == [["two"]] * 3 + [
        ["one"]
    ]


@pytest.mark.parametrize(
    ("level", "started"),
    [
        ("cluster: 5", 2),
        ("hosts: {'*': 5}", 4),
        ("queues: {all.q@a: 5}", 2),
        ("cluster: 7, hosts: {a: 2, b: 9}", 3),
    ],
)
def test_a_consumable_is_counted_at_every_level_that_has_it(scenario, level, started):
    scenario.configure(f"resources: {{licence: {{consumable: true, {level}}}}}")
    scenario.add_host("a", cpus=99), scenario.add_host("b", cpus=8)
    scenario.submit(wants={"licence": 2}, cpus=2, array="1-9")
    assert (len(scenario.running), scenario.reason(1).code) == (started, "resource")
    scenario.finish("1.1")
    assert len(scenario.running) == started


@pytest.mark.parametrize(("per", "used"), [("job", 0.5), ("host", 1), ("slot", 3)])
def test_a_consumable_counts_for_each_job_host_or_slot(scenario, per, used):
    scenario.configure(
        f"resources: {{licence: {{consumable: true, cluster: 9, per: {per}, default: 0.5}}}}"
    )
    scenario.add_host("a", cpus=3), scenario.add_host("b", cpus=3)
    scenario.submit(cpus=3, host_count=2)
    assert [each.used for each in listings.resources(scenario.state.tables, scenario.now)] == [used]


def test_a_forced_resource_keeps_other_jobs_off(scenario):
    scenario.configure("resources: {big: {type: flag, forced: true, hosts: {a: true}}}")
    scenario.add_host("a", cpus=9), scenario.add_host("b")
    scenario.submit(array="1-2"), scenario.submit(wants={"big": True})
    assert (scenario.running, scenario.where(2)) == (["2", "1.1"], {"all.q@a": 1})


def test_an_exclusive_job_has_its_host_to_itself_and_does_not_starve(scenario):
    scenario.configure("resources: {alone: {exclusive: true, hosts: {'*': true}}}")
    scenario.add_host(cpus=4)
    scenario.submit(), scenario.submit(wants={"alone": True}), scenario.submit()
    assert (scenario.running, scenario.reason(2).code) == (["1"], "exclusive")
    scenario.finish(1)
    assert scenario.running == ["2"]
    assert scenario.reason(3).message == "another job has the host to itself"


def test_shrinking_or_removing_a_resource_loses_no_job(scenario):
    scenario.configure("resources: {licence: {consumable: true, cluster: 3}}")
    scenario.add_host(cpus=9)
    scenario.submit(wants={"licence": 1}, array="1-5")
    scenario.configure("resources: {licence: {consumable: true, cluster: 1}}")
    scenario.finish("1.1"), scenario.finish("1.2")
    assert scenario.running == ["1.3"]
    scenario.finish("1.3")
    scenario.configure("")
    assert (scenario.running, scenario.reason(1).code) == (["1.4"], "resource")
    scenario.alter(1, request={"wants": ()})
    scenario.finish_all()
    assert scenario.states(1) == ["succeeded"]


def test_a_cap_of_two_for_each_user_lets_another_user_start_at_once(scenario):
    scenario.configure('quotas: [{name: per-user, users: ["*"], each: true, limit: {cpus: 2}}]')
    scenario.add_host(cpus=4)
    scenario.submit(array="1-100"), scenario.submit(user="bob")
    assert scenario.running == ["1.1", "1.2", "2"]
    told = 'needs 1 CPU; the quota "per-user" for user ada allows 2, with 2 in use'
    assert scenario.reason(1).message == told
    with pytest.raises(Refused, match=r"could ever run.*allows 2"):
        scenario.submit(cpus=3)


@pytest.mark.parametrize(
    ("quotas", "started"),
    [
        ("{users: [ada, bob], limit: {cpus: 3}}", [3, 0, 4, 4]),
        ("{users: ['!ada'], each: true, limit: {tasks: 1}}", [4, 1, 1, 0]),
        ("{projects: '*', limit: {memory: 1G}}", [4, 1, 4, 4]),
        ("{projects: '!*', limit: {slots: 5}}", [4, 4, 1, 0]),
        ("{queues: other, limit: {cpus: 2}}", [4, 4, 2, 4]),
        ("{parallel_environments: smp, limit: {cpus: 1}}", [4, 4, 4, 1]),
        ("{hosts: '*', users: ada, each: hosts, limit: {licence: 1}}", [2, 4, 4, 4]),
        ("{rules: [{users: ada}, {users: '*', limit: {cpus: 5}}]}", [4, 4, 1, 0]),
        ("{users: ada, limit: {cpus: 3}}, {limit: {cpus: 4}}", [3, 1, 0, 0]),
        ("{enabled: false, limit: {cpus: 1}}", [4, 4, 4, 4]),
    ],
)
def test_quotas_go_by_user_project_queue_host_and_environment(scenario, quotas, started):
    scenario.configure(f"""
        queues: {{all.q: , other: }}
        resources: {{licence: {{consumable: true, cluster: 99}}}}
        quotas: [{quotas}]
    """)
    scenario.add_host("a", cpus=9, memory=9 * GIB), scenario.add_host("b", cpus=9, memory=9 * GIB)
    jobs = [
        scenario.submit(array="1-4", wants={"licence": 1}),
        scenario.submit(array="1-4", user="bob", project="physics", memory=GIB),
        scenario.submit(array="1-4", user="cy", queue="other"),
        scenario.submit(array="1-4", user="cy", parallel_environment="smp"),
    ]
    assert [scenario.show(job).tasks["running"] for job in jobs] == started


def test_look_ahead_counts_against_quotas_and_consumables(scenario):
    scenario.configure("resources: {licence: {consumable: true, cluster: 3}}")
    scenario.add_host()
    scenario.submit(array="0-99", wants={"licence": 1})
    scenario.finish("1.0", after=0.01)
    assert scenario.running + scenario.ahead == ["1.1", "1.2", "1.3"]
