"""Works out from the mix of requests what the tasks to come will ask of the free GPUs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rota.model.jobs.request import Resources
from rota.policies.placement.gpu_selection import WHOLE
from rota.policies.placement.packing.free_resources import Floats, FreeResources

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
    accepts: tuple[bool, ...]  # by model

    @property
    def gpus(self) -> float:
        return self.tasks * self.gpu_count * self.share / WHOLE


class ExpectedDemand:
    """A `demand` here is a part of all the GPUs that the mix asks for, from 0 to 1."""

    def __init__(self, mix: Mapping[Resources, int], free: FreeResources) -> None:
        seen = _shapes(mix, free)
        shapes = seen or _shapes({free.average_task(): 1}, free)
        asked = sum(shape.gpus for shape in shapes)
        models = len(free.gpus_by_model)

        # If tasks from the mix fill a GPU that has so many steps free, this much of it is left
        # over. The rows of `need` are the means of their CPUs and memory, and then the variances.
        self.left_over, self.need = _fill_one_gpu(shapes, free.gpus_by_model.sum() / asked)
        need_of_gpu = self.need[:2, _STEPS]
        self.gpus_per_unit = np.divide(1, need_of_gpu, out=np.zeros(2), where=need_of_gpu > 0)

        # The requests that only some models of GPU can serve, with a row for each set of models.
        by_models: defaultdict[tuple[bool, ...], float] = defaultdict(float)
        for shape in shapes:
            if not all(shape.accepts):
                by_models[shape.accepts] += shape.gpus / asked
        self.model_sets = np.array(list(by_models), np.float64).reshape(-1, models)
        self.model_set_demand = np.array(list(by_models.values()))

        # The commonest requests for whole GPUs, with a row for each shape.
        whole = _commonest_whole(seen)
        self.whole_demand = np.array([shape.gpus / asked for shape in whole])
        self.whole_count = np.array([shape.gpu_count for shape in whole], np.float64)
        self.whole_need = np.array([shape.cpus_and_memory for shape in whole]).reshape(-1, 2).T
        accepts = [shape.accepts for shape in whole]
        self.whole_accepts = np.array(accepts, np.float64).reshape(-1, models)


def _shapes(mix: Mapping[Resources, int], free: FreeResources) -> list[_Shape]:
    """Leaves out what no GPU can serve. GPU memory counts as a share of the commonest model."""
    commonest_first = np.argsort(-free.gpus_by_model, kind="stable").tolist()
    shapes = []
    for need, tasks in mix.items():
        shares = free.shares(need)
        if share := next((shares[model] for model in commonest_first if shares[model]), 0):
            amounts, accepts = (need.millicpus, need.memory), tuple(map(bool, shares))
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


def _fill_one_gpu(shapes: list[_Shape], mixes_held: float) -> tuple[Floats, Floats]:
    """Draws tasks that fit a GPU until none comes, and returns `left_over` and `need`.

    This is a Markov chain whose state is the GPU's free steps. The cluster could hold all the
    tasks of the mix `mixes_held` times.
    """
    sizes = np.array([max(shape.share // STEP, 1) for shape in shapes])
    counts = np.array([shape.gpu_count for shape in shapes])
    weights = np.array([shape.tasks for shape in shapes]) * counts
    needs = np.array([shape.cpus_and_memory for shape in shapes], np.float64).T / counts
    steps = np.arange(_STEPS + 1)

    def by_move(values: Floats) -> Floats:
        """Sums the values of the tasks that lead from each state (row) to each other (column)."""
        by_size = np.bincount(sizes, values * weights, _STEPS + 1)
        sums: Floats = by_size.astype(np.float64)[np.maximum(steps[:, None] - steps, 0)]
        return sums

    # The fewer tasks a cluster holds, the likelier it is that none of them fills a given gap.
    no_task = np.full(_STEPS + 1, _NO_TASK_COMES * weights[sizes < _STEPS].sum() + 1 / mixes_held)
    no_task[_STEPS] = 0  # An idle GPU is no gap.
    moves = by_move(np.ones(len(shapes)))
    total = (moves.sum(axis=1) + no_task)[:, None]
    chances = moves / total

    def sum_until_full(of_one_draw: Floats) -> Floats:
        """Takes and returns expected values, with a row for each state."""
        sums = of_one_draw.copy()
        for state in steps:  # A move leads only to lower states, which are done by then.
            sums[state] += chances[state] @ sums
        return sums

    need_by_move = [by_move(need) / total for need in needs]
    of_one_draw = [each.sum(axis=1) for each in need_by_move]
    of_one_draw.append(no_task / total[:, 0] * steps / _STEPS)
    *means, left_over = sum_until_full(np.transpose(of_one_draw)).T
    left_over[_STEPS] = 0

    # The square of a first need and the rest is first² + 2 · first · rest + rest².
    squares = [
        (by_move(need**2) / total).sum(axis=1) + 2 * first @ rest
        for need, first, rest in zip(needs, need_by_move, means, strict=True)
    ]
    variances = sum_until_full(np.transpose(squares)).T - np.square(means)
    return left_over, np.vstack((means, np.maximum(variances, 0)))
