"""Ranks the hosts with GPUs, and the GPUs on each, by what it costs to place a task there.

A ranking only orders the hosts, and leaves out those that have too little free. Whether a task
really fits, with all bookings and quotas, is still for `host_fit` to say.
"""

import math
from collections.abc import Container, Iterator, Mapping
from functools import cached_property

import numpy as np

from rota.model.jobs.job import Resources
from rota.model.units import to_milli
from rota.policies.placement.host_index import Host, HostIndex
from rota.policies.placement.packing.expected_demand import ExpectedDemand
from rota.policies.placement.packing.free_resources import Floats, FreeResources, GpuGroups
from rota.policies.placement.packing.placement_cost import Options, PlacementCost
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
        free, costs = self._free, self._host_costs
        rows = (free.rows_in(hosts) & (costs < math.inf)).nonzero()[0]
        rows = rows[costs[rows].argsort()]
        costs, start = costs[rows], 0
        while start < len(rows):
            end = int(costs.searchsorted(costs[start], "right"))
            yield sum(1 << position for position in free.positions[rows[start:end]].tolist())
            start = end

    def cost(self, host: Host) -> float:
        return float(self._host_costs[self._free.positions.searchsorted(host.position)])

    def best_gpus(self, host: Host, usable: Container[str]) -> tuple[str, ...]:
        """Chooses among GPUs that have room. A task gets GPUs of one model if there are enough."""
        count = self._resolved.gpu_count
        groups = {
            first: devices
            for first, members in self._free.groups_on(host).items()
            if (devices := [device for device in members if device in usable])
        }

        def preference(first: int) -> tuple[bool, float]:
            options, costs = self._group_costs
            return len(groups[first]) < count, costs[options.first.searchsorted(first)]

        order = sorted(groups, key=preference) if len(groups) > 1 else groups
        return tuple([device for first in order for device in groups[first]][:count])

    @cached_property
    def _free(self) -> FreeResources:
        return self._packer.free_resources()

    @cached_property
    def _left(self) -> Floats:
        """Returns the CPUs and memory that the task leaves on each host, or lacks there."""
        free, request, cpus = self._free, self._resolved.request, self._resolved.cpus_per_host
        left = free.cpus_and_memory.copy()
        left[0] -= free.capacity[0] if request.whole_hosts else to_milli(cpus)
        left[1] -= request.memory_with(cpus)
        return left

    @cached_property
    def _host_costs(self) -> Floats:
        """Returns the cost of each host, which is infinite if the host has too little free."""
        free = self._free
        costs = np.full(len(free.positions), math.inf)
        has_room = self._left.min(axis=0) >= 0
        if self._resolved.gpu_count:
            groups, group_costs = self._group_costs
            np.minimum.at(costs, groups.row, group_costs)
            costs[~has_room] = math.inf
        elif len(rows := has_room.nonzero()[0]):
            cost = PlacementCost(free, free.groups(), self._packer.expected_demand())
            costs[rows] = cost.of(Options(rows, self._left.take(rows, axis=1)))
        return costs

    @cached_property
    def _group_costs(self) -> tuple[GpuGroups, Floats]:
        """Returns the groups of GPUs that could take the task, and the cost of each."""
        free, resolved = self._free, self._resolved
        groups, shares = free.groups(), free.shares(resolved.request.resources)
        share = shares[groups.model]
        fits = (share > 0) & (share <= groups.free)
        fitting_gpus = np.bincount(groups.row, groups.size * fits, len(free.positions))
        has_room = fitting_gpus >= resolved.gpu_count
        if not resolved.takes_busy_cpus:
            has_room &= self._left.min(axis=0) >= 0
        usable = groups.select(fits & has_room[groups.row])
        if not len(usable.row):
            return usable, np.zeros(0)

        left = np.maximum(self._left.take(usable.row, axis=1), 0)
        after = usable.free - shares[usable.model]
        options = Options(usable.row, left, resolved.gpu_count, usable.model, usable.free, after)
        return usable, PlacementCost(free, groups, self._packer.expected_demand()).of(options)
