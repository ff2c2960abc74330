"""The time that it takes to place a task among hosts with GPUs.

The hosts and requests are made up. Tasks never end, so the cluster fills until it has no room.
"""

import math
import random
import time
from collections.abc import Iterator
from statistics import mean

from benchmarks.rig import Figure
from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.messages.store_changes import Snapshot
from rota.model.settings.site import Settings
from rota.policies.placement.slot_allocation import charges
from rota.simulator.simulated_cluster import SimulatedCluster

LARGE, SMALL = 1213, 100  # hosts
GIB = 1 << 30
HOST_SIZES = [(96, 384, 8, "A100")] * 3 + [(64, 512, 2, "T4")] * 2 + [(32, 128, 4, "V100")]
GPUS_ASKED = {0: 12, 0.25: 10, 0.5: 10, 0.7: 10, 1: 54, 2: 2, 4: 1, 8: 1}  # percent of the tasks


class Rig:
    def __init__(self, hosts: int) -> None:
        self._chance, settings = random.Random(0), Settings()
        cluster = SimulatedCluster(Snapshot(settings), lambda _: math.inf, 0)
        self._gpus = self._asked = 0.0
        for number in range(hosts):
            cpus, memory, count, model = self._chance.choice(HOST_SIZES)
            gpus = dict.fromkeys(map(str, range(count)), model)
            cluster.connect(HostInfo(f"node{number}", cpus, memory * GIB, gpus), 0)
            self._gpus += count
        cluster.state.advance(0)
        self._hosts, (self._queue,) = cluster.state.tables.hosts, settings.queues
        self.placed: list[float] = []  # the CPU time of each placement
        self.refused: list[float] = []

    def fill(self, part: float) -> None:
        """Places tasks until they have asked for this part of all GPUs."""
        hosts = self._hosts
        while self._asked < part * self._gpus:
            request = ResourceRequest(self._request(), queue=self._queue)
            hosts.note_request(spec := JobSpec("ada", "job", b"", request))
            self._asked += request.resources.gpus
            category = hosts.categories.of(spec)

            began = time.process_time()
            allocation = hosts.placer.place(category, 0)
            (self.placed if allocation else self.refused).append(time.process_time() - began)
            if allocation:
                for pool, amount in charges(allocation):
                    pool.take(amount, math.inf)
                hosts.index.update(allocation[0].host, has_gained=False)

    def _request(self) -> Resources:
        chance = self._chance
        (gpus,) = chance.choices(list(GPUS_ASKED), list(GPUS_ASKED.values()))
        cpus = chance.choice((4, 8, 12, 16)) * (gpus or 1)
        model = chance.choice(("T4", "V100")) if gpus == 1 and chance.random() < 0.2 else None
        return Resources(cpus, round(cpus * chance.choice((2, 4)) * GIB), gpus, model)


def measure() -> Iterator[Figure]:
    large, small = Rig(LARGE), Rig(SMALL)
    for tenths in range(1, 14):  # They take turns, so that noise affects both alike.
        large.fill(tenths / 10)
        small.fill(tenths / 10)

    placed, refused, baseline = mean(large.placed), mean(large.refused), mean(small.placed)
    yield Figure(
        f"placement, {LARGE:,} GPU hosts : {SMALL}",
        placed / baseline,
        f"{placed * 1e3:.2f} ms against {baseline * 1e3:.2f} ms",
        at_most=2,
    )
    yield Figure(
        "finding no room : a placement", refused / placed, f"{refused * 1e3:.2f} ms", at_most=1
    )
