import random
from collections import Counter
from statistics import fmean, pvariance

import pytest

from rota.config.site_file import read_settings
from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.messages.store_changes import Snapshot
from rota.model.settings.site import Settings
from rota.policies.placement.packing.expected_demand import ExpectedDemand
from rota.policies.placement.packing.free_resources import FreeResources
from rota.policies.placement.packing.request_mix import JOBS_KEPT, RequestMix
from rota.policies.placement.slot_allocation import charges
from rota.simulator.simulated_cluster import SimulatedCluster

GIB = 1 << 30


def host_table(infos, settings=None):
    cluster = SimulatedCluster(Snapshot(settings or Settings()), lambda _: 1, 0)
    for info in infos:
        cluster.connect(info, 0)
    cluster.state.advance(0)
    return cluster.state.tables.hosts


def gpus(count, name="A100"):
    return dict.fromkeys(map(str, range(count)), name)


def test_equal_jobs_in_a_row_count_as_one_array():
    as_array, as_loop = RequestMix(), RequestMix()
    for mix in (as_array, as_loop):
        mix.add(Resources(gpus=8), 1)
    as_array.add(Resources(gpus=1), 1_000_000)
    for _ in range(2 * JOBS_KEPT):
        as_loop.add(Resources(gpus=1), 1)
    assert as_array.tasks == as_loop.tasks == {Resources(gpus=8): 1, Resources(gpus=1): 20}


def test_old_jobs_are_forgotten():
    mix = RequestMix()
    mix.add(Resources(gpus=8), 1)
    for number in range(2 * JOBS_KEPT):
        mix.add(Resources(1 + number % 2, gpus=1), 1)
    assert mix.tasks == {Resources(cpus, gpus=1): JOBS_KEPT / 2 for cpus in (1, 2)}


def test_the_need_of_a_gpu_is_that_of_tasks_drawn_until_it_is_full():
    mix = {Resources(2, gpus=0.2): 300, Resources(9, gpus=0.5): 200, Resources(6, gpus=1): 500}
    free = FreeResources(list(host_table([HostInfo("a", 8, 0, gpus(800))])))
    demand, chance = ExpectedDemand(mix, free), random.Random(0)

    def fill():
        left, cpus, nothing = 100, 0, 0
        while fitting := {need: n for need, n in mix.items() if need.gpus * 100 <= left}:
            (need,) = chance.choices([*fitting, None], [*fitting.values(), nothing])
            if need is None:
                break
            left, cpus, nothing = left - round(need.gpus * 100), cpus + need.cpus, 26
        return cpus * 1000

    drawn = [fill() for _ in range(5000)]
    mean_cpus, mean_memory, cpu_variance, _ = demand.need[:, -1]
    assert mean_cpus == pytest.approx(fmean(drawn), rel=0.02)
    assert mean_memory == 0
    assert cpu_variance == pytest.approx(pvariance(drawn), rel=0.05)
    assert demand.left_over[15] == pytest.approx(0.15)
    assert demand.left_over[20] < 0.02


def test_gpu_memory_counts_as_a_share_of_the_models_that_have_so_much():
    sizes = {"0": 16 * GIB, "1": 80 * GIB}
    free = FreeResources(list(host_table([HostInfo("a", 8, 0, gpus(2), gpu_memory=sizes)])))
    mix = {
        Resources(gpu_memory=40 * GIB): 2,
        Resources(gpus=1): 3,
        Resources(gpus=1, gpu_type="x"): 9,
    }
    demand = ExpectedDemand(mix, free)
    assert (demand.model_sets.tolist(), demand.model_set_demand.tolist()) == ([[0, 1]], [0.25])


def idle_gpus(seed, settings):
    """Offers a random cluster random tasks for as many GPUs as it has."""
    chance = random.Random(seed)
    sizes = [(96, gpus(8)), (96, gpus(8)), (64, gpus(2, "T4")), (32, gpus(4, "V100"))]
    infos = [HostInfo(str(n), cpus, 4 * cpus * GIB, own) for n, (cpus, own) in enumerate(sizes * 6)]
    shapes = [
        Resources(cpus := chance.randint(2, 14) * max(int(count), 1), 3 * cpus * GIB, count, name)
        for count, name in [
            *[(1, None)] * 12, (0, None), (0, None), (1, "V100"), (4, None),
            *((chance.randint(1, 8) / 10, None) for _ in range(5)),
        ]
    ]  # fmt: skip
    hosts, total = host_table(infos, settings), Counter()
    while total["asked"] < (capacity := sum(len(info.gpus) for info in infos)):
        need = chance.choice(shapes)
        hosts.note_request(spec := JobSpec("ada", "job", b"", ResourceRequest(need, queue="all.q")))
        total["asked"] += need.gpus
        if allocation := hosts.placer.place(hosts.categories.of(spec), 0):
            for pool, amount in charges(allocation):
                pool.take(amount, 1)
            hosts.index.update(allocation[0].host, has_gained=False)
            total["granted"] += need.gpus
    return capacity - total["granted"]


def test_packing_strands_fewer_gpus_than_the_emptiest_or_the_fullest_host():
    def stranded(config):
        return sum(idle_gpus(seed, read_settings(config, "rota.yaml")) for seed in range(6))

    packed = stranded(b"{}")
    assert packed < stranded(b"load: {formula: 0 - cpus_free}") * 0.7
    assert packed < stranded(b"load: {formula: cpus_free}") * 0.7
