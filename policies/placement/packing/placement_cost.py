"""Estimates how many GPUs a placement takes away from the tasks to come, beyond its own.

The cost is a weighted sum of five terms, which docs/gpu-packing.md explains with examples.
"""

from typing import NamedTuple

import numpy as np

from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.packing.expected_demand import STEP, ExpectedDemand
from rota.policies.placement.packing.free_resources import Floats, FreeResources, Integers

# The weights are relative to one GPU that is expected to lack CPUs or memory.
_FRAGMENT = 3.0
_SCARCE_MODEL = 2.0
_LOST_ROOM = 0.05
_IDLE_HOST = 0.005

# These only break ties. A GPU task takes the fullest host and GPU, and any other the emptiest host.
_FREE_ON_HOST = 1e-4 / WHOLE
_FREE_ON_GPU = 1e-5 / WHOLE
_FREE_MILLICPU = -1e-10


class Options(NamedTuple):
    """Ways to place one task. The arrays have a column for each."""

    row: Integers  # of the host
    cpus_and_memory: Floats  # what the task leaves free there
    gpu_count: int = 0
    model: Integers = np.zeros(0, np.int64)  # of the GPUs that it takes
    before: Integers = np.zeros(0, np.int64)  # what is free on each of them
    after: Integers = np.zeros(0, np.int64)


def cost_of(options: Options, free: FreeResources, demand: ExpectedDemand) -> Floats:
    cost = _shortage(options, free, demand) + _LOST_ROOM * _lost_room(options, free, demand)
    if not options.gpu_count:
        cost += _FREE_MILLICPU * options.cpus_and_memory[0]
        return cost

    cost += _FRAGMENT * _fragment(options, demand)
    cost += _SCARCE_MODEL * _scarce_model(options, free, demand)
    cost += _IDLE_HOST * free.idle_host_gpus[options.row]  # A larger job than any so far may come.
    free_on_host = (free.group_free[options.row] * free.group_size[options.row]).sum(axis=1)
    cost += _FREE_ON_HOST * free_on_host + _FREE_ON_GPU * options.before
    return cost


def _shortage(options: Options, free: FreeResources, demand: ExpectedDemand) -> Floats:
    """Returns how many more of the host's GPUs are expected to lack CPUs or memory."""
    steps = free.group_free.take(options.row, axis=0) // STEP
    sizes = free.group_size.take(options.row, axis=0).astype(np.float64)
    need = np.einsum("nog,og->no", demand.need.take(steps, axis=1), sizes)  # the sum over groups
    before = _gpus_short(need, free.cpus_and_memory.take(options.row, axis=1), demand)
    if options.gpu_count:
        need += options.gpu_count * (
            demand.need.take(options.after // STEP, axis=1)
            - demand.need.take(options.before // STEP, axis=1)
        )
    return _gpus_short(need, options.cpus_and_memory, demand) - before


def _gpus_short(need: Floats, cpus_and_memory: Floats, demand: ExpectedDemand) -> Floats:
    """Uses Scarf's bound on the expected shortfall, which needs only a mean and a variance."""
    mean, variance = need[:2], np.abs(need[2:])  # Rounding can leave it just below 0.
    excess = mean - cpus_and_memory
    shortfall = (excess + np.sqrt(excess * excess + variance)) / 2
    short: Floats = demand.gpus_per_unit @ shortfall
    return short


def _fragment(options: Options, demand: ExpectedDemand) -> Floats:
    """Returns how much more of the GPU is expected to be left over, too small for any task."""
    return demand.left_over[options.after // STEP] - demand.left_over[options.before // STEP]


def _scarce_model(options: Options, free: FreeResources, demand: ExpectedDemand) -> Floats:
    """Returns the GPUs that the task takes, weighted by how much other tasks depend on them."""
    room = demand.model_sets @ free.free_by_model / WHOLE
    pressure = _pressure(demand.model_set_demand, room, free) @ demand.model_sets
    price = np.minimum(pressure, 1) ** 2 * (options.gpu_count / WHOLE)
    cost: Floats = price[options.model] * (options.before - options.after)
    return cost


def _lost_room(options: Options, free: FreeResources, demand: ExpectedDemand) -> Floats:
    """Returns the room that requests for whole GPUs lose, weighted by their pressure on it."""
    lost = np.zeros(len(options.row))
    affected = (free.most_on_one_gpu[options.row] == WHOLE).nonzero()[0]
    if not len(affected):
        return lost

    rows = free.rows_with(WHOLE)
    idle = demand.whole_accepts @ free.whole_gpus.take(rows, axis=1)
    before = _room(idle, free.cpus_and_memory.take(rows, axis=1), demand)
    pressure = _pressure(demand.whole_demand, before @ free.host_count[rows], free)

    columns = rows.searchsorted(options.row[affected])
    idle = idle.take(columns, axis=1)
    if options.gpu_count:
        taken = (options.before[affected] == WHOLE) * options.gpu_count
        idle = np.maximum(idle - demand.whole_accepts[:, options.model[affected]] * taken, 0)
    after = _room(idle, options.cpus_and_memory.take(affected, axis=1), demand)
    lost[affected] = pressure @ (before.take(columns, axis=1) - after)
    return lost


def _room(idle: Floats, cpus_and_memory: Floats, demand: ExpectedDemand) -> Floats:
    """Returns how many of its idle GPUs a host could fill with each shape of task alone."""
    # With these offsets, a need of 0 is no limit even where nothing is free.
    by_cpus, by_memory = (cpus_and_memory[:, None] + 0.5) / (demand.whole_need[..., None] + 1e-6)
    count = demand.whole_count[:, None]
    room: Floats = np.floor(np.minimum(idle / count, np.minimum(by_cpus, by_memory))) * count
    return room


def _pressure(demand: Floats, room: Floats, free: FreeResources) -> Floats:
    """Returns what part of their room some requests would take if the mix filled all GPUs."""
    all_free = int(free.free_by_model.sum()) / WHOLE
    return np.minimum(demand * all_free / np.maximum(room, 1 / WHOLE), 1)
