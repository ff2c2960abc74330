"""Random requests for parts of CPUs and GPUs. The sums are done afresh, in exact fractions."""

import json
import random
from collections import Counter
from contextlib import suppress
from fractions import Fraction

from rota.model.errors import Refused
from tests.support import soak

GIB = 1 << 30
# The CPUs of each host, and the type and gigabytes of each of its GPUs. 0 is an unknown size.
HOSTS = {
    "a": (4, [("A100", 80), ("A10", 24)]),
    "b": (2, [("V100M16", 16), ("V100M32", 32), ("A100", 0)]),
    "c": (1, []),
}
QUEUE_SLOTS, CPU_QUOTA, GPU_QUOTA = 3, 4, 2


def random_job(chance):
    pick = chance.choice
    options = {"user": pick("uv"), "time": pick([None, 20, 200]), "array": pick([None, "1-3"])}
    options["cpus"] = pick([1, 2, 0.1, 0.5, chance.randint(1, 2500) / 1000])
    size = chance.randint(1, 40) * GIB
    gpus = pick(
        [{}, {"gpus": 1}, {"gpus": 0.3}, {"gpu_memory": size}, {"gpu_memory": size},
         {"gpus": pick([1, 2]), "gpu_memory": size}]
    )  # fmt: skip
    if gpus:
        gpus["gpu_type"] = pick([None, None, "A100", "A10,V100M16", "V100M32,A100"])
    return options | gpus | {"host_count": pick([1, 1, 1, 2])}


def exact(amount):
    return Fraction(str(amount))


def held_and_limits(scenario):
    """Returns what is held of each thing, by its name and limit."""
    tables, held = scenario.state.tables, Counter()
    for attempt in tables.attempts:
        asked, user = attempt.request.resources, tables.jobs[attempt.job].spec.user
        for grant in attempt.grants:
            cpus, gpus = exact(grant.resources.cpus), exact(grant.resources.gpus)
            assert cpus == exact(asked.cpus)
            assert len(set(grant.gpus)) == asked.gpu_count
            held[f"CPUs of {grant.host}", min(HOSTS[grant.host][0], QUEUE_SLOTS)] += cpus
            held[f"CPUs of {user}", CPU_QUOTA] += cpus
            held[f"GPUs of {user}", GPU_QUOTA] += gpus
            for device in grant.gpus:
                kind, size = HOSTS[grant.host][1][int(device)]
                assert asked.gpu_type is None or kind in asked.gpu_type.split(",")
                assert min(gpus, 1) * size * GIB >= asked.gpu_memory
                if not asked.gpus:
                    assert (gpus - Fraction(1, 1000)) * size * GIB < asked.gpu_memory
                held[f"GPU {device} of {grant.host}", 1] += min(gpus, 1)
    return held


@soak.seeds(6, full=40)
def test_no_host_gpu_or_quota_is_overbooked_and_every_job_runs_in_the_end(scenario, seed):
    chance = random.Random(seed)
    site = {
        "scheduler": {"look_ahead": "0s"},
        "queues": {"all.q": {"slots": QUEUE_SLOTS}},
        "quotas": [{"users": ["*"], "each": True, "limit": {"cpus": CPU_QUOTA, "gpus": GPU_QUOTA}}],
    }
    scenario.configure(json.dumps(site))
    for name, (cpus, gpus) in HOSTS.items():
        kinds = {str(number): kind for number, (kind, _) in enumerate(gpus)}
        sizes = {str(number): size * GIB for number, (_, size) in enumerate(gpus) if size}
        scenario.add_host(name, cpus, gpus=kinds, gpu_memory=sizes)

    def check():
        held = held_and_limits(scenario)
        assert {key: amount for key, amount in held.items() if amount > key[1]} == {}
        assert all(map(scenario.reason, scenario.pending_order()[:4]))

    for _ in range(100):
        if (roll := chance.random()) < 0.4:
            with suppress(Refused):
                scenario.submit(**random_job(chance))
        elif roll < 0.95 and scenario.running:
            scenario.finish(chance.choice(scenario.running), after=chance.randint(0, 9))
        else:
            scenario.restart()
            for name in HOSTS:
                scenario.connect(name)
        check()
    while scenario.running:
        scenario.finish(scenario.running[0])
        check()
    assert len(scenario.started) > 20
    assert not scenario.pending_order()
