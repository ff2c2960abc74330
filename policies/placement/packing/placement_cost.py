"""Estimates how many GPUs a placement takes away from the tasks to come, beyond its own.

The cost is a weighted sum of five terms. docs/gpu-packing.md explains each with an example.
"""

from typing import NamedTuple

import numpy as np

from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.packing.expected_demand import STEP, ExpectedDemand
from rota.policies.placement.packing.free_resources import (
    Floats,
    FreeResources,
    GpuGroups,
    Integers,
)

# The weights are relative to one GPU that is expected to lack CPUs or memory.
_FRAGMENT = 3.0
_SCARCE_MODEL = 2.0
_LOST_ROOM = 0.05
_IDLE_HOST = 0.005

# These only break ties. A GPU task takes the fullest host and GPU, and any other the emptiest host.
_FREE_GPU_ON_HOST = 1e-4
_FREE_ON_GPU = 1e-5
_FREE_MILLICPU = -1e-10


class Options(NamedTuple):
    """Ways to place one task. The arrays have a column for each."""

    row: Integers  # of the host
    cpus_and_memory: Floats  # what the task leaves free there
    gpu_count: int = 0
    model: Integers = np.zeros(0, np.int64)
    before: Integers = np.zeros(0, np.int64)  # what is free on each GPU that the task takes
    after: Integers = np.zeros(0, np.int64)


class PlacementCost:
    """It holds for one state of the cluster."""

    def __init__(self, free: FreeResources, groups: GpuGroups, demand: ExpectedDemand) -> None:
        self._free, self._groups, self._demand = free, groups, demand
        self._free_in_group = groups.free * groups.size / WHOLE
        self._free_on_host = self._sum_by_host(self._free_in_group)
        self._all_free = float(self._free_in_group.sum())

    def of(self, options: Options) -> Floats:
        cost = self._shortage(options) + _LOST_ROOM * self._lost_room(options)
        if not options.gpu_count:
            cost += _FREE_MILLICPU * options.cpus_and_memory[0]
            return cost

        cost += _FRAGMENT * self._fragment(options)
        cost += _SCARCE_MODEL * self._scarce_model(options)
        cost += _IDLE_HOST * self._idle_host(options)
        cost += _FREE_GPU_ON_HOST * self._free_on_host[options.row]
        return cost + _FREE_ON_GPU / WHOLE * options.before

    def _shortage(self, options: Options) -> Floats:
        """Returns how many more of the host's GPUs are expected to lack CPUs or memory."""
        tables = np.concatenate((self._demand.mean_need, self._demand.need_variance))
        of_groups = tables.take(self._groups.free // STEP, axis=1) * self._groups.size
        need = np.array([self._sum_by_host(row) for row in of_groups])
        before = self._gpus_short(need, self._free.cpus_and_memory)

        need = need.take(options.row, axis=1)
        if options.gpu_count:
            need += options.gpu_count * (
                tables.take(options.after // STEP, axis=1)
                - tables.take(options.before // STEP, axis=1)
            )
        return self._gpus_short(need, options.cpus_and_memory) - before[options.row]

    def _gpus_short(self, need: Floats, free: Floats) -> Floats:
        """Uses Scarf's bound on the expected shortfall, which needs only a mean and a variance."""
        mean, variance = need[:2], np.abs(need[2:])  # Rounding can leave it just below 0.
        excess = mean - free
        shortfall = (excess + np.sqrt(excess * excess + variance)) / 2
        need_of_gpu = self._demand.mean_need[:, -1]
        short: Floats = np.divide(1, need_of_gpu, np.zeros(2), where=need_of_gpu > 0) @ shortfall
        return short

    def _fragment(self, options: Options) -> Floats:
        """Returns how much more of the GPU is expected to be left over, too small for any task."""
        left_over = self._demand.left_over
        return left_over[options.after // STEP] - left_over[options.before // STEP]

    def _scarce_model(self, options: Options) -> Floats:
        """Returns the GPUs that the task takes, each weighted by how much others depend on it."""
        demand, models = self._demand, len(self._free.gpus_by_model)
        by_model = np.bincount(self._groups.model, self._free_in_group, models)
        pressures = self._pressure(demand.model_set_demand, demand.model_sets @ by_model)
        price: Floats = np.minimum(pressures @ demand.model_sets, 1) ** 2
        taken = (options.before - options.after) * (options.gpu_count / WHOLE)
        return price.take(options.model) * taken

    def _lost_room(self, options: Options) -> Floats:
        """Returns the room for requests of whole GPUs that is lost, weighted by its pressure."""
        demand, free = self._demand, self._free
        tasks_per_gpu = demand.whole_accepts / demand.whole_count[:, None]
        by_gpus = tasks_per_gpu @ free.whole_gpus
        before = self._room(by_gpus, free.cpus_and_memory)
        pressures = self._pressure(demand.whole_demand, before.sum(axis=1) * demand.whole_count)
        prices = pressures * demand.whole_count

        by_gpus = by_gpus.take(options.row, axis=1)
        if options.gpu_count:
            whole_taken = (options.before == WHOLE) * float(options.gpu_count)
            by_gpus -= tasks_per_gpu.take(options.model, axis=1) * whole_taken
        after = self._room(by_gpus, options.cpus_and_memory)
        lost: Floats = (prices @ before)[options.row] - prices @ after
        return lost

    def _room(self, by_gpus: Floats, cpus_and_memory: Floats) -> Floats:
        """Returns how many tasks of each shape fit, given how many the GPUs alone would hold."""
        room = np.maximum(by_gpus, 0)
        for need, free in zip(self._demand.whole_need.T, cpus_and_memory, strict=True):
            # With these offsets, a need of 0 is no limit even where nothing is free.
            np.minimum(room, np.multiply.outer(1 / (need + 1e-6), free + 0.5), out=room)
        room += 1e-6  # Three thirds make a task, however they were rounded.
        return np.floor(room, out=room)

    def _idle_host(self, options: Options) -> Floats:
        """Returns the GPUs of the host if all are idle, since a larger job than any may come."""
        free = self._free_on_host[options.row]
        return np.where(free == self._free.gpu_counts[options.row], free, 0)

    def _pressure(self, demand: Floats, room: Floats) -> Floats:
        """Returns what part of their room some requests would take if the mix filled all GPUs."""
        return np.minimum(demand * self._all_free / np.maximum(room, 1 / WHOLE), 1)

    def _sum_by_host(self, of_groups: Floats) -> Floats:
        sums = np.bincount(self._groups.row, of_groups, len(self._free.positions))
        return sums.astype(np.float64, copy=False)
