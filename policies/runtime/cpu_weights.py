"""Computes CPU weights for a host's tasks, so that their CPU use follows their tickets.

The kernel divides a busy CPU in proportion to weights. A task's weight is therefore its tickets,
times a correction for the CPU time that it has had too much or too little of. Grid Engine's formula
has no such proportional term, and settles far from the ratio of the tickets.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rota.model.units import Seconds

WORST_NICE = 19
_WEIGHT_PER_NICE = 1.25  # the kernel's ratio between neighbouring nice values
_CATCH_UP: Seconds = 10.0  # A task that is owed its share for this long gets twice the weight.
_MOST_DOUBLINGS = 2.0
_HALF_LIFE: Seconds = 120.0  # of the CPU time that a task is owed
_FEWEST_TICKETS = 1e-3  # as a fraction of the most that any task has


class TaskSample(NamedTuple):
    tickets: float
    used: Seconds  # CPU time since the weights were last computed
    is_runnable: bool  # whether it has a thread that is ready to run


class WeightController:
    def __init__(self) -> None:
        self._owed: dict[int, Seconds] = {}

    def weights(
        self, tasks: Mapping[int, TaskSample], elapsed: Seconds, *, correct: bool = True
    ) -> dict[int, float]:
        """Returns weights, of which the largest is 1. An idle task is owed no CPU time."""
        most = max(task.tickets for task in tasks.values()) or 1.0
        tickets = {key: max(each.tickets / most, _FEWEST_TICKETS) for key, each in tasks.items()}
        runnable = [key for key, task in tasks.items() if task.is_runnable]
        used, all_tickets = sum(tasks[k].used for k in runnable), sum(tickets[k] for k in runnable)

        fading = math.exp2(-elapsed / _HALF_LIFE)
        self._owed = {key: self._owed.get(key, 0.0) * fading for key in tasks}
        weights = dict(tickets)
        for key in runnable if correct and used > 0 and elapsed > 0 else ():
            share = used * tickets[key] / all_tickets
            doubling = share / elapsed * _CATCH_UP
            bound = _MOST_DOUBLINGS * doubling
            self._owed[key] = min(max(self._owed[key] + share - tasks[key].used, -bound), bound)
            weights[key] *= math.exp2(self._owed[key] / doubling)

        heaviest = max(weights.values())
        return {key: weight / heaviest for key, weight in weights.items()}


def nice_for(weight: float) -> int:
    """Returns the nice value whose weight is this fraction of the weight of nice 0."""
    return min(round(-math.log(weight, _WEIGHT_PER_NICE)), WORST_NICE)
