"""Requests for one of several types of GPU, and for an amount of GPU memory."""

import pytest
from msgspec.structs import replace

from rota.model.errors import Refused

GIB = 1 << 30


def add_host(scenario, name, *sizes, kind="A100"):
    """A size of 0 is unknown."""
    known = {str(number): size * GIB for number, size in enumerate(sizes) if size}
    gpus = {str(number): kind for number in range(len(sizes))}
    scenario.add_host(name, 64, gpus=gpus, gpu_memory=known)


def granted(scenario):
    grants = (grant for attempt in scenario.state.tables.attempts for grant in attempt.grants)
    return [(grant.host, "".join(grant.gpus), grant.resources.gpus) for grant in grants]


def test_any_of_several_types_will_do_and_each_is_a_whole_word(scenario):
    for kind in ("V100M16", "V100M32", "A10", "A100"):
        add_host(scenario, kind, 16, kind=kind)
    scenario.submit(gpus=1, gpu_type="v100m16,A10", array="1-3")
    assert sorted(host for host, _, _ in granted(scenario)) == ["A10", "V100M16"]
    assert "needs 1 GPU of type v100m16 or A10" in scenario.reason(1).message


def test_a_type_that_no_host_has_is_noted_among_others(scenario):
    add_host(scenario, "a", 80)
    answer = scenario.command(scenario.job(gpus=1, gpu_type="A100,H10O"))
    assert answer.notes == ['no host has a GPU of type "H10O"']
    with pytest.raises(Refused, match="type T4 or L4, but the hosts have only A100"):
        scenario.submit(gpus=1, gpu_type="T4,L4")


def test_gpu_memory_becomes_the_fraction_of_the_gpu_that_the_task_gets(scenario):
    add_host(scenario, "a", 80, 16, 0, 30)
    scenario.submit(gpu_memory=20 * GIB, array="1-6")
    assert sorted(granted(scenario)) == [("a", "0", 0.25)] * 4 + [("a", "3", 0.667)]
    assert "needs 20G of a GPU, which is 0.25 of one there; none free" in scenario.reason(1).message


def test_a_gpu_that_is_too_small_or_of_unknown_size_is_not_eligible(scenario):
    add_host(scenario, "unknown", 0)
    with pytest.raises(Refused, match="no driver reports how much memory the GPUs have"):
        scenario.submit(gpu_memory=20 * GIB)
    add_host(scenario, "small", 16)
    with pytest.raises(Refused, match="largest GPU has 16G, and the size of some is unknown"):
        scenario.submit(gpu_memory=20 * GIB)
    add_host(scenario, "large", 20)
    scenario.submit(gpu_memory=20 * GIB), scenario.submit(gpu_memory=20 * GIB)
    assert granted(scenario) == [("large", "0", 1)]
    why = [each.message for each in scenario.state.why(2, scenario.now).reasons]
    assert any("small" in each and "the largest GPU has 16G" in each for each in why)
    assert any("unknown" in each and "no driver reports" in each for each in why)


def test_with_a_number_of_gpus_it_is_the_least_size_of_each(scenario):
    add_host(scenario, "a", 16, 40, 80)
    scenario.submit(gpus=2, gpu_memory=20 * GIB)
    assert granted(scenario) == [("a", "12", 2)]
    with pytest.raises(Refused, match=r"3 GPUs with at least 20G, but .* 3 GPUs \(2 suitable\)"):
        scenario.submit(gpus=3, gpu_memory=20 * GIB)
    with pytest.raises(Refused, match=r"--gpu-memory and --gpus 0\.5 both ask for part of a GPU"):
        scenario.submit(gpus=0.5, gpu_memory=20 * GIB)


def test_a_quota_counts_the_real_fraction(scenario):
    scenario.configure("quotas: [{name: q, users: [ada], limit: {gpus: 0.8}}]")
    add_host(scenario, "a", 40), add_host(scenario, "b", 80)
    scenario.submit(gpu_memory=20 * GIB, host_count=2), scenario.submit(gpu_memory=20 * GIB)
    assert granted(scenario) == [("a", "0", 0.5), ("b", "0", 0.25)]
    assert 'the quota "q" allows 0.8, with 0.75 in use' in scenario.why(2)["quota"]
    scenario.finish(1)
    assert scenario.running == ["2"]


def test_listings_and_accounting_have_the_real_fraction(scenario):
    add_host(scenario, "a", 80)
    job = scenario.submit(gpu_memory=20 * GIB, hold=True)
    assert (scenario.show(job).gpus, scenario.show(job).gpu_memory) == (0, 20 * GIB)
    scenario.alter(job, resources={"gpu_memory": 10 * GIB})
    scenario.control("release", job)
    scenario.finish(job)
    assert scenario.show(job).gpus == 0.125
    assert scenario.query("SELECT gpus FROM records") == [(0.125,)]


def test_a_running_task_keeps_its_fraction_when_the_size_is_no_longer_known(scenario):
    add_host(scenario, "a", 80)
    scenario.submit(gpu_memory=60 * GIB)
    host = scenario.hosts["a"]
    host.info = replace(host.info, gpu_memory={})
    scenario.connect("a")
    scenario.restart()
    scenario.connect("a")
    scenario.submit(gpus=0.25, array="1-2")
    assert scenario.running == ["1", "2.1"]


def test_smaller_requests_do_not_delay_one_that_has_reserved(scenario):
    add_host(scenario, "a", 80)
    for size, time in ((40, 100), (60, 100), (21, 500), (20, 500)):
        scenario.submit(gpu_memory=size * GIB, time=time)
    assert scenario.running == ["1", "4"]
