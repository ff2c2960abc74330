"""Works out from the mix of requests what the tasks to come will ask of the free GPUs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rota.model.jobs.job import Resources
from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.packing.free_resources import Flags, Floats, FreeResources

STEP = 10  # The tables have a column for each hundredth of a GPU.
_STEPS = WHOLE // STEP
_SHAPES_KEPT = 4  # for each number of whole GPUs
_NO_TASK_COMES = 0.05  # Its weight, where all the tasks for a fraction together weigh 1.


class _Shape(NamedTuple):
    """What some tasks of the mix ask for."""

    tasks: float
    gpu_count: int
    share: int  # of each GPU
    cpus_and_memory: tuple[int, int]
    accepts: Flags  # by model

    @property
    def gpus(self) -> float:
        return self.tasks * self.gpu_count * self.share / WHOLE


class ExpectedDemand:
    """A `demand` here is a part of all the GPUs that the mix asks for, from 0 to 1."""

    def __init__(self, mix: Mapping[Resources, int], free: FreeResources) -> None:
        shapes = _shapes(mix, free) or _shapes({free.average_task(): 1}, free)
        asked = sum(shape.gpus for shape in shapes)
        models = len(free.gpus_by_model)

        # If a GPU with so many steps free is filled with tasks from the mix, this much of it is
        # left over, and those tasks need CPUs and memory with this mean and this variance.
        cluster_fills = free.gpus_by_model.sum() / asked
        self.left_over, self.mean_need, self.need_variance = _fill_one_gpu(shapes, cluster_fills)

        # The requests that only some models of GPU can serve, with a row for each set of models.
        by_models: defaultdict[tuple[bool, ...], float] = defaultdict(float)
        for shape in shapes:
            if not shape.accepts.all():
                by_models[tuple(shape.accepts)] += shape.gpus / asked
        self.model_sets = np.array(list(by_models), np.float64).reshape(-1, models)
        self.model_set_demand = np.array(list(by_models.values()))

        # The commonest requests for whole GPUs, with a row for each.
        whole = _commonest_whole(shapes)
        self.whole_demand = np.array([shape.gpus / asked for shape in whole])
        self.whole_count = np.array([shape.gpu_count for shape in whole], np.float64)
        self.whole_need = np.array([shape.cpus_and_memory for shape in whole]).reshape(-1, 2)
        accepts = [shape.accepts for shape in whole]
        self.whole_accepts = np.array(accepts, np.float64).reshape(-1, models)


def _shapes(mix: Mapping[Resources, int], free: FreeResources) -> list[_Shape]:
    """Leaves out what no GPU can serve. GPU memory counts as a share of the commonest model."""
    shapes = []
    for need, tasks in mix.items():
        shares = free.shares(need)
        accepts = shares > 0
        if share := int(shares[(free.gpus_by_model * accepts).argmax()]):
            amounts = need.millicpus, need.memory
            shapes.append(_Shape(tasks, need.gpu_count, share, amounts, accepts))
    return shapes


def _commonest_whole(shapes: list[_Shape]) -> list[_Shape]:
    """For each number of GPUs, a few common shapes stand in for all."""
    by_count = defaultdict(list)
    for shape in sorted(shapes, key=lambda shape: -shape.tasks):
        if shape.share == WHOLE:
            by_count[shape.gpu_count].append(shape)

    commonest = []
    for alike in by_count.values():
        kept = alike[:_SHAPES_KEPT]
        scale = sum(shape.tasks for shape in alike) / sum(shape.tasks for shape in kept)
        commonest += [shape._replace(tasks=shape.tasks * scale) for shape in kept]
    return commonest


def _fill_one_gpu(shapes: list[_Shape], cluster_fills: float) -> tuple[Floats, Floats, Floats]:
    """Draws tasks that fit a GPU until none comes, and returns three tables by its free steps.

    A task of `size` steps leaves a GPU with `free - size`, so each column follows from those
    before it. The cluster has room for the mix `cluster_fills` times.
    """
    sizes = np.array([max(shape.share // STEP, 1) for shape in shapes])
    weights = np.array([shape.tasks * shape.gpu_count for shape in shapes], np.float64)
    needs = np.array([np.divide(shape.cpus_and_memory, shape.gpu_count) for shape in shapes]).T

    def sum_by_size(values: Floats) -> Floats:
        return np.array([np.bincount(sizes, row * weights, _STEPS + 1) for row in values])

    tasks = np.bincount(sizes, weights, _STEPS + 1)
    need, need_squared = sum_by_size(needs), sum_by_size(needs**2)
    # The fewer tasks a cluster holds, the likelier it is that none of them fills a given gap.
    no_task = _NO_TASK_COMES * tasks[:_STEPS].sum() + 1 / cluster_fills

    left_over = np.zeros(_STEPS + 1)
    mean, mean_square = np.zeros((2, _STEPS + 1)), np.zeros((2, _STEPS + 1))
    for free in range(1, _STEPS + 1):
        fitting, rest = slice(1, free + 1), slice(free - 1, None, -1)
        drawn = tasks[fitting]
        total = drawn.sum() + (no_task if free < _STEPS else 0)  # An idle GPU is never given up.
        if free < _STEPS:
            left_over[free] = (no_task * free / _STEPS + left_over[rest] @ drawn) / total
        mean[:, free] = (need[:, fitting].sum(axis=1) + mean[:, rest] @ drawn) / total
        squares = need_squared[:, fitting] + 2 * need[:, fitting] * mean[:, rest]
        mean_square[:, free] = (squares.sum(axis=1) + mean_square[:, rest] @ drawn) / total
    return left_over, mean, np.maximum(mean_square - mean**2, 0)
