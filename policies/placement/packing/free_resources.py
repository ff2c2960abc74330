"""Copies what is free on the hosts with GPUs into arrays, so that all can be scored at once.

Hosts in the same state share a row of the arrays, so a thousand idle hosts cost as much as one.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.request import Resources
from rota.model.units import MILLI, Bytes
from rota.policies.placement import gpu_selection
from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.host_index import Host

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class GpuState(NamedTuple):
    model: int  # the number of its type and size
    free: int  # in thousandths


class _HostState(NamedTuple):
    all_millicpus: int
    millicpus: int
    memory: Bytes
    gpus: tuple[GpuState, ...]  # sorted


class FreeResources:
    def __init__(self, hosts: list[Host]) -> None:
        numbers: dict[tuple[str, Bytes], int] = {}
        self._models = {
            host: {
                device: numbers.setdefault(
                    (name, host.info.gpu_memory.get(device, 0)), len(numbers)
                )
                for device, name in host.info.gpus.items()
            }
            for host in hosts
        }
        self._host_with_each_model = HostInfo(
            "",
            cpus=0,
            memory=0,
            gpus={str(model): name for (name, _), model in numbers.items()},
            gpu_memory={str(model): size for (_, size), model in numbers.items()},
        )
        models = [model for on_host in self._models.values() for model in on_host.values()]
        self.gpus_by_model = np.bincount(models)
        self.free_by_model = np.zeros(len(numbers), np.int64)  # in thousandths

        self._states: dict[Host, _HostState] = {}
        self._rows: dict[_HostState, int] = {}
        self._unused_rows = list(reversed(range(rows := len(hosts))))
        self.hosts = [0] * rows  # the set of hosts in each row
        self.host_count = np.zeros(rows)
        self.all_millicpus = np.zeros(rows)
        self.cpus_and_memory = np.zeros((2, rows))  # in thousandths and in bytes
        self.most_on_one_gpu = np.zeros(rows, np.int64)
        self.whole_gpus = np.zeros((len(numbers), rows))  # the idle ones, by model
        self.idle_host_gpus = np.zeros(rows)  # 0 unless all are idle

        # A group is the GPUs of a host that are in the same state. Spare columns have the size 0.
        width = max(len(host.info.gpus) for host in hosts)
        self._groups = np.zeros((3, rows, width), np.int64)
        self.group_model, self.group_free, self.group_size = self._groups
        for host in hosts:
            self.update(host)

    def update(self, host: Host) -> None:
        """Moves a host to the row of its present state."""
        if (state := self._states.get(host)) is not None:
            self._count(host, state, -1)
            if not self.hosts[self._rows[state]]:
                self._unused_rows.append(self._rows.pop(state))

        state = self._states[host] = _HostState(
            host.cpus.capacity,
            max(host.cpus.free, 0),
            max(host.pools["memory"].free, 0),
            tuple(sorted(self.gpu_state(host, device) for device in host.info.gpus)),
        )
        if state not in self._rows:
            self._rows[state] = row = self._unused_rows.pop()
            self._fill_row(row, state)
        self._count(host, state, 1)

    def _count(self, host: Host, state: _HostState, sign: int) -> None:
        row = self._rows[state]
        self.hosts[row] ^= host.bit
        self.host_count[row] += sign
        for model, free in state.gpus:
            self.free_by_model[model] += sign * free

    def _fill_row(self, row: int, state: _HostState) -> None:
        self.all_millicpus[row] = state.all_millicpus
        self.cpus_and_memory[:, row] = state.millicpus, state.memory
        amounts = [gpu.free for gpu in state.gpus]
        self.most_on_one_gpu[row] = max(amounts)
        self.idle_host_gpus[row] = len(amounts) if min(amounts) == WHOLE else 0
        self.whole_gpus[:, row] = self._groups[:, row] = 0
        for column, ((model, free), size) in enumerate(Counter(state.gpus).items()):
            self._groups[:, row, column] = model, free, size
            if free == WHOLE:
                self.whole_gpus[model, row] = size

    def row_of(self, host: Host) -> int:
        return self._rows[self._states[host]]

    def rows_with(self, share: int) -> Integers:
        """Returns the rows in use whose hosts have so many thousandths free on some GPU."""
        return ((self.most_on_one_gpu >= share) & (self.host_count > 0)).nonzero()[0]

    def gpu_state(self, host: Host, device: str) -> GpuState:
        return GpuState(self._models[host][device], max(host.gpus[device].free, 0))

    def shares(self, need: Resources) -> list[int]:
        """Returns what a task takes of one GPU of each model, or 0 if it cannot use that model."""
        host = self._host_with_each_model
        shares = gpu_selection.eligible_shares(need, host)
        return [shares.get(model, 0) for model in host.gpus]

    def average_task(self) -> Resources:
        """Returns a task for one GPU, with as many CPUs and bytes as the hosts have for each."""
        infos, gpus = [host.info for host in self._states], int(self.gpus_by_model.sum())
        millicpus = sum(info.cpus for info in infos) * MILLI // gpus
        return Resources(millicpus / MILLI, sum(info.memory for info in infos) // gpus, gpus=1)
