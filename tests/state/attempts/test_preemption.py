import pytest


def fill(scenario, config, count=4, **options):
    """A host of 4 CPUs with one task of all.q after another."""
    scenario.configure(config)
    host = scenario.add_host(cpus=4, memory=8, gpus="0")
    for _ in range(count):
        scenario.submit(**options), scenario.pass_time(1)
    return host


AS_NEEDED = "queues: {all.q: , urgent: {subordinates: [all.q]}}"


def test_a_superior_takes_the_cpus_it_needs_and_they_go_back_first(scenario):
    host = fill(scenario, AS_NEEDED, count=5)
    urgent = scenario.submit(queue="urgent", cpus=2)
    assert (scenario.states(urgent), host.suspended) == (["running"], {3, 4})
    assert scenario.show(4).message == 'gives way to the queue "urgent" on node'
    scenario.finish(1)
    assert (host.suspended, scenario.states(5)) == ({4}, ["pending"])
    scenario.restart(), scenario.connect()
    assert host.suspended == {4}
    scenario.finish(urgent)
    assert (host.suspended, scenario.states(4, 5)) == (set(), ["running"] * 2)


def test_no_task_stops_while_there_is_room(scenario):
    host = fill(scenario, AS_NEEDED, count=2)
    scenario.submit(queue="urgent", cpus=2)
    assert (len(host.running), host.suspended) == (3, set())


@pytest.mark.parametrize(("need", "code"), [({"memory": 8}, "memory"), ({"gpus": 1}, "gpus")])
def test_a_suspended_task_keeps_its_memory_and_gpus(scenario, need, code):
    fill(scenario, AS_NEEDED, count=1, cpus=4, **need)
    scenario.submit(queue="urgent")
    assert scenario.states(1) == ["suspended"]
    assert scenario.reason(scenario.submit(queue="urgent", **need)).code == code


def test_a_task_suspended_by_hand_keeps_its_slots_too(scenario):
    fill(scenario, AS_NEEDED, count=1, cpus=4)
    scenario.control("suspend", 1)
    assert scenario.states(scenario.submit(queue="urgent")) == ["pending"]
    scenario.control("resume", 1)
    assert scenario.states(1, 2) == ["suspended", "running"]


@pytest.mark.parametrize(
    "terms",
    [
        "slots: 2, subordinates: [{queue: all.q, threshold: full}]",
        "subordinates: [{queue: all.q, threshold: 2}]",
    ],
)
def test_queue_wise_the_whole_instance_stops_at_the_threshold(scenario, terms):
    host = fill(scenario, f"queues: {{all.q: , urgent: {{{terms}}}}}", count=1)
    scenario.submit(queue="urgent")
    assert host.suspended == set()
    scenario.submit(queue="urgent")
    assert (host.suspended, scenario.reason(scenario.submit()).code) == ({1}, "subordinate")
    scenario.finish(2)
    assert scenario.states(1, 4) == ["running", "running"]


@pytest.mark.parametrize(("victim", "stopped"), [("shortest", {3}), ("longest", {1})])
def test_slot_wise_one_task_stops_for_each_slot_over_the_bound(scenario, victim, stopped):
    terms = f"subordinate_slots: 3, subordinates: [{{queue: all.q, victim: {victim}}}]"
    host = fill(scenario, f"queues: {{all.q: , urgent: {{{terms}}}}}")
    assert scenario.running == ["1", "2", "3"]
    scenario.submit(queue="urgent")
    assert host.suspended == stopped


def test_the_deepest_queue_gives_way_first_and_then_the_highest_sequence(scenario):
    scenario.configure("""
        queues:
          top: {subordinates: [{queue: left, sequence: 2}, {queue: right, sequence: 1}]}
          left:
          right: {subordinates: deep}
          deep:
    """)
    host = scenario.add_host(cpus=3)
    for queue in ("deep", "left", "right"):
        scenario.submit(queue=queue), scenario.pass_time(1)
    for stopped in ({1}, {1, 2}, {1, 2, 3}):
        scenario.submit(queue="top")
        assert host.suspended == stopped
    assert scenario.states(scenario.submit(queue="top")) == ["pending"]


def test_a_victim_can_be_requeued_instead(scenario):
    fill(scenario, "queues: {all.q: , urgent: {subordinates: [{queue: all.q, action: requeue}]}}")
    scenario.submit(queue="urgent")
    assert scenario.running == ["1", "2", "3", "5"]
    assert scenario.query("SELECT job, message FROM records") == [
        (4, "it was requeued for a superior queue")
    ]
    scenario.finish_all()
    assert (scenario.show(4).state, scenario.show(4).attempts) == ("succeeded", 2)


def test_a_parallel_victim_stops_for_a_superior_on_any_of_its_hosts(scenario):
    scenario.configure(AS_NEEDED)
    scenario.add_host("a"), scenario.add_host("b")
    scenario.submit(host_count=2)
    scenario.submit(queue="urgent", hosts=("b",)), scenario.submit(queue="urgent")
    scenario.finish(3)
    assert scenario.hosts["a"].suspended == {1}
    scenario.finish(2)
    assert scenario.states(1) == ["running"]


def test_a_task_that_gave_way_waits_for_room_even_if_the_hierarchy_is_removed(scenario):
    host = fill(scenario, AS_NEEDED, count=1, cpus=4)
    scenario.submit(queue="urgent")
    scenario.configure("")
    assert host.suspended == {1}
    scenario.finish(2)
    assert host.suspended == set()


@pytest.mark.parametrize("terms", ["all.q", "{queue: all.q, threshold: 1}"])
def test_preemption_takes_nothing_from_an_advance_reservation(scenario, terms):
    fill(
        scenario,
        f"queues: {{all.q: , urgent: {{subordinates: [{terms}]}}}}",
        count=1,
        cpus=4,
        time=300,
    )
    inside = scenario.submit(reservation=scenario.reserve(after=400, time=999, cpus=3), cpus=3)
    scenario.finish(scenario.submit(queue="urgent", time=300), after=290)
    scenario.submit(queue="urgent", time=999)
    scenario.pass_time(110)
    assert scenario.states(1, inside) == ["suspended", "running"]
    scenario.finish(4)
    assert scenario.states(1, inside) == ["suspended", "running"]
