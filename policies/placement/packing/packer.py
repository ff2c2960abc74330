"""Ranks the hosts with GPUs, and the GPUs on each, by what it costs to place a task there.

A ranking only orders the hosts, and leaves out those that have too little free. Whether a task
really fits, with all bookings and quotas, is still for `host_fit` to say.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from itertools import groupby
from operator import itemgetter, or_

import numpy as np

from rota.model.jobs.request import Resources
from rota.model.units import to_milli
from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.host_index import Host, HostIndex
from rota.policies.placement.packing.expected_demand import ExpectedDemand
from rota.policies.placement.packing.free_resources import Floats, FreeResources, GpuState, Integers
from rota.policies.placement.packing.placement_cost import Options, cost_of
from rota.policies.placement.packing.request_mix import RequestMix
from rota.policies.placement.resolved_request import ResolvedRequest


class Packer:
    """Keeps the arrays and tables that rankings need, and updates them when they are asked for."""

    def __init__(self, index: HostIndex, mix: RequestMix) -> None:
        self._index, self._mix = index, mix
        self._free: FreeResources | None = None
        self._size_version = -1
        self._demand: tuple[Mapping[Resources, int], ExpectedDemand] | None = None

    def free_resources(self) -> FreeResources:
        index = self._index
        if self._free is None or self._size_version != index.size_version:
            self._free = FreeResources(list(index.members(index.with_gpus)))
            self._size_version, self._demand = index.size_version, None
        else:
            for host in index.changed_gpu_hosts:
                self._free.update(host)
        index.changed_gpu_hosts.clear()
        return self._free

    def expected_demand(self) -> ExpectedDemand:
        free, tasks = self.free_resources(), self._mix.tasks
        if self._demand is None or self._demand[0] is not tasks:
            self._demand = tasks, ExpectedDemand(tasks, free)
        return self._demand[1]


class HostRanking:
    """It holds for one task until a pool changes, and computes nothing until it is asked."""

    def __init__(self, packer: Packer, resolved: ResolvedRequest) -> None:
        self._packer, self._resolved = packer, resolved

    def levels(self, hosts: int) -> Iterator[int]:
        """Divides a set of hosts with GPUs into sets of equal cost, and yields the lowest first."""
        if hosts.bit_count() <= 1:
            yield hosts
            return
        options, costs = self._scored
        order = costs.argsort()
        ranked = zip(costs[order].tolist(), options.row[order].tolist(), strict=True)
        for _, equals in groupby(ranked, itemgetter(0)):
            if level := hosts & reduce(or_, (self._free.hosts[row] for _, row in equals)):
                yield level
                hosts ^= level

    def cost(self, host: Host) -> float:
        """Returns the cost of the host's best option, or infinity if it has too little free."""
        return self._cost_by_row.get(self._free.row_of(host), math.inf)

    def best_gpus(self, host: Host, usable: Iterable[str]) -> tuple[str, ...]:
        """Chooses among GPUs that have room. A task gets GPUs of one model if there are enough."""
        count = self._resolved.gpu_count
        groups = defaultdict(list)
        for device in usable:
            groups[self._free.gpu_state(host, device)].append(device)

        def preference(state: GpuState) -> tuple[bool, float]:
            options, costs = self._scored
            is_host = options.row == self._free.row_of(host)
            is_group = is_host & (options.model == state.model) & (options.before == state.free)
            return len(groups[state]) < count, costs[is_group].item()

        order = sorted(groups, key=preference) if len(groups) > 1 else groups
        return tuple([device for state in order for device in groups[state]][:count])

    @cached_property
    def _free(self) -> FreeResources:
        return self._packer.free_resources()

    @cached_property
    def _scored(self) -> tuple[Options, Floats]:
        options = self._gpu_options() if self._resolved.gpu_count else Options(*self._with_room(0))
        if not len(options.row):
            return options, np.zeros(0)
        return options, cost_of(options, self._free, self._packer.expected_demand())

    @cached_property
    def _cost_by_row(self) -> dict[int, float]:
        options, costs = self._scored
        lowest_last = costs.argsort()[::-1]
        rows = options.row[lowest_last].tolist()
        return dict(zip(rows, costs[lowest_last].tolist(), strict=True))

    def _with_room(self, share: int) -> tuple[Integers, Floats]:
        """Returns the rows with enough free, and the CPUs and memory that the task leaves there."""
        free, request, cpus = self._free, self._resolved.request, self._resolved.cpus_per_host
        rows = free.rows_with(share)
        left = free.cpus_and_memory.take(rows, axis=1)
        left[0] -= free.all_millicpus[rows] if request.whole_hosts else to_milli(cpus)
        left[1] -= request.memory_with(cpus)
        if self._resolved.takes_busy_cpus:
            left[0] = np.maximum(left[0], 0)
        enough = (np.minimum(*left) >= 0).nonzero()[0]
        return rows[enough], left.take(enough, axis=1)

    def _gpu_options(self) -> Options:
        """Returns an option for each group of GPUs that could take the task."""
        free, count = self._free, self._resolved.gpu_count
        by_model = free.shares(self._resolved.request.resources)
        shares = [share or WHOLE + 1 for share in by_model]  # No GPU has room for that.
        rows, left = self._with_room(min(shares))

        models, before = free.group_model[rows], free.group_free[rows]
        after = before - np.take(shares, models)
        fits = after >= 0
        if count > 1:
            fits &= (free.group_size[rows] * fits).sum(axis=1, keepdims=True) >= count
        which = fits.nonzero()[0]
        left = left.take(which, axis=1)
        return Options(rows[which], left, count, models[fits], before[fits], after[fits])
