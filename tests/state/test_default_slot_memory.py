import pytest

from rota.model.errors import Invalid

GIB = 1 << 30


def memory_of(scenario, job):
    request = scenario.state.tables.jobs[job].spec.request
    return request.resources.memory, request.slot_memory


def test_a_job_that_asks_for_no_memory_gets_the_default_for_each_slot(scenario):
    scenario.configure("queues: {all.q: {default_slot_memory: 2G, max_memory: 8G}}")
    scenario.add_host(cpus=8, memory=8 * GIB)
    jobs = [scenario.submit(cpus=3), scenario.submit(cpus=2), scenario.submit(memory=GIB)]

    assert scenario.states(*jobs) == ["running", "pending", "running"]
    assert memory_of(scenario, jobs[2]) == (GIB, 0)
    scenario.alter(jobs[1], resources={"memory": GIB})
    assert memory_of(scenario, jobs[1]) == (GIB, 0)


def test_a_queue_has_only_one_default_for_memory(scenario):
    with pytest.raises(Invalid, match="either this or default_memory"):
        scenario.configure("queues: {all.q: {default_slot_memory: 2G, default_memory: 8G}}")
