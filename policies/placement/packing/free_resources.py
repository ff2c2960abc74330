"""Copies what is free on the hosts with GPUs into arrays, so that all can be scored at once."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import Resources
from rota.model.units import MILLI, Bytes
from rota.policies.placement import gpu_selection
from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.host_index import Host

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


class GpuGroups(NamedTuple):
    """A group is the GPUs of one host that are of one model and have the same amount free."""

    first: Integers  # the number of its first GPU
    row: Integers  # of its host
    model: Integers
    free: Integers  # on each of its GPUs, in thousandths
    size: Integers

    def select(self, which: Flags) -> "GpuGroups":
        indices = which.nonzero()[0]
        return GpuGroups(*(column[indices] for column in self))


class FreeResources:
    """Each host has a row, and each GPU has a number. A model is a type and size of GPU."""

    def __init__(self, hosts: list[Host]) -> None:
        self._rows = {host: row for row, host in enumerate(hosts)}
        self.positions = np.array([host.position for host in hosts])
        self.capacity = np.array(
            [[host.info.cpus * MILLI for host in hosts], [host.info.memory for host in hosts]],
            np.float64,
        )
        self.cpus_and_memory = np.zeros_like(self.capacity)
        self.gpu_counts = np.array([len(host.info.gpus) for host in hosts])

        models: dict[tuple[str, Bytes], int] = {}
        self._models = [
            models.setdefault((name, host.info.gpu_memory.get(device, 0)), len(models))
            for host in hosts
            for device, name in host.info.gpus.items()
        ]
        self.gpus_by_model = np.bincount(self._models)
        self.whole_gpus = np.zeros((len(models), len(hosts)))  # the idle ones, by model and row
        self._host_with_each_model = HostInfo(
            "",
            cpus=0,
            memory=0,
            gpus={str(model): name for (name, _), model in models.items()},
            gpu_memory={str(model): size for (_, size), model in models.items()},
        )

        self._starts = list(accumulate(self.gpu_counts.tolist(), initial=0))
        numbers = np.arange(len(self._models))
        rows = np.repeat(np.arange(len(hosts)), self.gpu_counts)
        free, size = np.zeros_like(numbers), np.zeros_like(numbers)
        # Only the first GPU of each group has a size here.
        self._gpus = GpuGroups(numbers, rows, np.array(self._models), free, size)
        for host in hosts:
            self.update(host)

    def update(self, host: Host) -> None:
        row, gpus = self._rows[host], self._gpus
        self.cpus_and_memory[:, row] = max(host.cpus.free, 0), max(host.pools["memory"].free, 0)
        self.whole_gpus[:, row] = 0
        gpus.size[self._starts[row] : self._starts[row + 1]] = 0
        for first, devices in self.groups_on(host).items():
            gpus.free[first] = free = host.gpus[devices[0]].free
            gpus.size[first] = len(devices)
            if free == WHOLE:
                self.whole_gpus[self._models[first], row] = len(devices)

    def groups(self) -> GpuGroups:
        """Returns the groups of all hosts, in the order of their rows, without the full GPUs."""
        return self._gpus.select(self._gpus.size > 0)

    def groups_on(self, host: Host) -> dict[int, list[str]]:
        """Returns the ids of the GPUs in each of a host's groups, by the number of the first."""
        firsts: dict[tuple[int, int], int] = {}
        groups: dict[int, list[str]] = {}
        for number, device in enumerate(host.info.gpus, self._starts[self._rows[host]]):
            if (free := host.gpus[device].free) > 0:
                first = firsts.setdefault((self._models[number], free), number)
                groups.setdefault(first, []).append(device)
        return groups

    def shares(self, need: Resources) -> Integers:
        """Returns what a task takes of one GPU of each model, or 0 if it cannot use that model."""
        host = self._host_with_each_model
        shares = gpu_selection.eligible_shares(need, host) if need.gpu_count else {}
        return np.array([shares.get(model, 0) for model in host.gpus])

    def average_task(self) -> Resources:
        """Returns a task for one GPU, with as many CPUs and bytes as the hosts have for each."""
        millicpus, memory = self.capacity.sum(axis=1) / self.gpu_counts.sum()
        return Resources(float(millicpus / MILLI), int(memory), gpus=1)

    def rows_in(self, hosts: int) -> Flags:
        """Says of each row whether its host is in a set of hosts, all of which have GPUs."""
        packed = hosts.to_bytes(int(self.positions[-1]) // 8 + 1, "little")
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        return bits.take(self.positions).astype(np.bool_)
