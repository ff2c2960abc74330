import pytest

from rota.model.errors import NotFound, Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.limits import Limits
from rota.model.messages.host_orders import QueueScripts
from rota.model.users import Caller
from rota.state.explain import listings

GIB = 1 << 30


def states(scenario):
    views = listings.instances(scenario.state.tables, scenario.now)
    return {f"{each.queue}@{each.host}": [cause.code for cause in each.states] for each in views}


def test_a_queue_has_its_hosts_its_slots_and_overrides(scenario):
    scenario.configure("""
        host_groups: {big: ["b*"], most: ["@big", a]}
        queues:
          all.q: {hosts: ["@most"], slots: 1, overrides: {b2: {slots: 3}, "@big": {slots: 2}}}
    """)
    for name in ("a", "b1", "b2", "c"):
        scenario.add_host(name, cpus=8)
    scenario.submit(array="1-99")
    assert [len(host.running) for host in scenario.hosts.values()] == [1, 2, 3, 0]
    assert 'free in the queue "all.q"' in scenario.reason(1).message


def test_a_job_gets_the_limits_of_overrides_only_if_it_could_not_run_otherwise(scenario):
    scenario.configure("""
        queues:
          all.q: {overrides: {"big*": {max_time: 1h}, big2: {max_time: 2h}, "*2": {max_memory: 1G}}}
    """)
    scenario.add_host("big1", cpus=8)
    assert scenario.show(scenario.submit()).time_limit == 3600
    scenario.add_host("big2", cpus=8, memory=4 * GIB)
    job = scenario.show(scenario.submit())
    assert (job.time_limit, job.memory, job.state) == (7200, GIB, "running")

    scenario.add_host("small", cpus=1)
    assert scenario.show(scenario.submit()).time_limit is None
    assert scenario.show(scenario.submit(cpus=2)).time_limit == 7200
    assert scenario.show(scenario.submit(hosts=("big1",))).time_limit == 3600
    with pytest.raises(Refused, match="allows at most --time"):
        scenario.submit(time=9000, hosts=("big1",))


def test_queues_on_one_host_share_its_cpus(scenario):
    scenario.configure("queues: {a: {slots: 2}, b: {slots: 2}}")
    scenario.add_host(cpus=3)
    scenario.submit(queue="a", array="1-9"), scenario.submit(queue="b", array="1-9")
    assert scenario.running == ["1.1", "1.2", "2.1"]


def test_a_job_that_names_no_queue_goes_to_the_first_that_takes_it(scenario):
    scenario.configure("""
        load: {sort: sequence}
        queues:
          long: {sequence: 2, max_time: 7d, default_time: 1d}
          short: {sequence: 1, max_time: 1h, slots: 1}
    """)
    scenario.add_host(cpus=8)
    jobs = [scenario.submit(time=time) for time in (60, 60, 7200, None)]
    assert [scenario.show(job).queue for job in jobs] == ["short", "long", "long", "long"]
    assert scenario.show(jobs[3]).time_limit == 86400
    with pytest.raises(Refused, match='"long" allows at most --time 7d; the queue "short"'):
        scenario.submit(time=8 * 86400)


def test_a_request_may_name_queues_by_pattern_and_on_some_hosts(scenario):
    scenario.configure("queues: {all.q: , gpu1: , gpu2: {hosts: b}}")
    scenario.add_host("a", cpus=9), scenario.add_host("b", cpus=2)
    assert scenario.where(scenario.submit(queue="gpu*&!gpu1")) == {"gpu2@b": 1}
    assert scenario.where(scenario.submit(queue="all.q@b,gpu2")) == {"all.q@b": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": 3601}, "--time 1h"),
        ({"memory": 3 * GIB}, "--memory 2G"),
        ({"limits": Limits(cpu_time=999)}, "--cpu-time 10m"),
        ({"cpus": 3}, "2 CPUs"),
    ],
)
def test_the_largest_limits_refuse_and_serve_as_defaults(scenario, options, message):
    scenario.configure(
        "queues: {all.q: {max_time: 1h, max_memory: 2G, max_cpu_time: 10m, max_cpus: 2}}"
    )
    scenario.add_host(cpus=8, memory=8 * GIB)
    with pytest.raises(Refused, match=f"allows at most {message}"):
        scenario.submit(hold=True, **options)
    job = scenario.show(scenario.submit())
    assert (job.time_limit, job.memory, job.state) == (3600, 2 * GIB, "running")


def test_access_lists_go_by_user_group_project_and_host(scenario):
    scenario.configure("""
        groups: {lab: [ada, "%staff"]}
        queues:
          all.q: {users: ["@lab"], excluded_users: eve, overrides: {a: {users: ada}}}
          paid: {projects: [physics]}
    """)
    scenario.add_host("a", cpus=9), scenario.add_host("b", cpus=2)
    bob, eve = (Caller(name, frozenset({"staff"})) for name in ("bob", "eve"))
    assert scenario.where(scenario.submit(caller=bob)) == {"all.q@b": 1}
    for caller in (eve, Caller("cy")):
        with pytest.raises(Refused, match="not open to its owner"):
            scenario.submit(caller=caller)
    with pytest.raises(Refused, match="takes only the projects physics"):
        scenario.submit(queue="paid")
    assert scenario.states(scenario.submit(queue="paid", project="physics")) == ["running"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queue": "al.q"}, 'no queue "al.q" .did you mean "all.q"'),
        ({"wants": {"license": 1}}, 'no resource "license" .did you mean "licence"'),
        ({"prefers": {"licence": "x"}}, 'licence: "x" is not a number'),
        ({"parallel_environment": "smt"}, 'no parallel environment "smt" .did you mean "smp"'),
        ({"hosts": ("nod",)}, 'no host "nod" .did you mean "node"'),
        ({"excluded_hosts": ("@gpus",)}, 'no host group "gpus" .did you mean "gpu"'),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(scenario, options, message):
    scenario.configure(
        "{resources: {licence: {consumable: true, cluster: 1}}, host_groups: {gpu: x}}"
    )
    scenario.add_host()
    with pytest.raises(Refused, match=message):
        scenario.submit(**options)


def test_a_disabled_queue_starts_nothing_and_stays_so_across_a_restart(scenario):
    scenario.add_host("a")
    first = scenario.submit()
    scenario.operate("disable", "all.q", reason="upgrade")
    scenario.add_host("b")
    scenario.restart()
    scenario.connect("a"), scenario.connect("b")
    second = scenario.submit()
    assert scenario.states(first, second) == ["running", "pending"]
    assert scenario.reason(second).message == 'the queue "all.q" is disabled: upgrade'
    scenario.operate("enable", "all.q@b")
    assert (scenario.where(second), states(scenario)["all.q@a"]) == ({"all.q@b": 1}, ["disabled"])


def test_a_suspended_queue_stops_its_tasks_and_leaves_those_stopped_by_hand(scenario):
    host = scenario.add_host(cpus=3)
    scenario.submit(), scenario.submit()
    scenario.control("suspend", 1)
    scenario.operate("suspend", "*@node")
    assert (host.suspended, scenario.states(scenario.submit())) == ({1, 2}, ["pending"])
    assert "was not suspended by hand" in scenario.control("resume", 2).unaffected[0]
    scenario.operate("resume", "all.q")
    assert scenario.states(1, 2, 3) == ["suspended", "running", "running"]


def test_a_drained_host_finishes_its_tasks_and_takes_no_more(scenario):
    scenario.add_host(cpus=2)
    scenario.submit()
    scenario.operate("drain", "node", reason="bad disk")
    assert scenario.reason(scenario.submit()).message == "the host is drained: bad disk"
    assert scenario.state.hosts()[0].state == "draining"
    scenario.finish(1)
    assert (scenario.state.hosts()[0].state, scenario.running) == ("drained", [])
    scenario.operate("undrain", "node")
    assert scenario.running == ["2"]


def test_draining_takes_look_ahead_back(scenario):
    scenario.add_host()
    scenario.submit(array="0-99")
    scenario.finish("1.0", after=0.01)
    assert scenario.ahead
    scenario.operate("drain", "node")
    assert scenario.running + scenario.ahead == ["1.1"]


def test_only_an_operator_changes_states_and_a_wrong_name_changes_nothing(scenario):
    scenario.add_host()
    with pytest.raises(Refused, match="only an operator"):
        scenario.operate("disable", "all.q", caller=Caller("bob"))
    with pytest.raises(NotFound, match='did you mean "node"'):
        scenario.operate("disable", "all.q", "all.q@nod")
    assert states(scenario) == {"all.q@node": []}
    scenario.disconnect()
    assert states(scenario) == {"all.q@node": ["unknown"]}


def test_a_failed_prolog_puts_the_instance_in_error_and_the_task_elsewhere(scenario):
    scenario.configure("queues: {all.q: {prolog: check, overrides: {b: {epilog: tidy}}}}")
    scenario.add_host("a", cpus=2), scenario.add_host("b")
    scenario.finish(scenario.submit(), None, cause=Cause("prolog_failed", "no"), fault="it failed")
    ((order, _),) = scenario.hosts["b"].running.values()
    assert order.scripts == QueueScripts("check", "tidy", 300)
    assert states(scenario) == {"all.q@a": ["error"], "all.q@b": []}
    scenario.operate("clear", "all.q")
    assert scenario.where(scenario.submit()) == {"all.q@a": 1}


def test_removing_a_queue_loses_no_job(scenario):
    scenario.configure("queues: {all.q: , old: {slots: 1}}")
    scenario.add_host(cpus=2)
    running, waiting = scenario.submit(queue="old"), scenario.submit(queue="old")
    scenario.configure("")
    scenario.restart(), scenario.connect()
    assert scenario.reason(waiting).code == "no_queue"
    assert scenario.states(scenario.submit(cpus=2, time=1)) == ["pending"]
    scenario.alter(waiting, request={"queue": "all.q"})
    scenario.finish_all()
    assert scenario.states(running, waiting, 3) == ["succeeded"] * 3


def test_a_waiting_job_gets_the_limit_that_its_queue_comes_to_need(scenario):
    scenario.add_host()
    scenario.submit(), scenario.submit()
    scenario.configure("queues: {all.q: {max_time: 1h}}")
    scenario.finish(1)
    assert (scenario.show(2).state, scenario.show(2).time_limit) == ("running", 3600)


def test_an_override_raises_no_default_and_slot_memory_counts_in_full(scenario):
    scenario.configure(
        "queues: {all.q: {max_time: 1h, max_memory: 1G, overrides: {b: {max_time: 7d}}}}"
    )
    scenario.add_host("a", cpus=4, memory=9 * GIB), scenario.add_host("b", memory=GIB)
    assert scenario.show(scenario.submit(slot_memory=GIB)).time_limit == 3600
    assert scenario.where(scenario.submit(time=7200)) == {"all.q@b": 1}
    with pytest.raises(Refused, match="at most --memory 1G"):
        scenario.submit(cpus=2, slot_memory=GIB)
