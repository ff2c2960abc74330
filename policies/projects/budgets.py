"""Counts the GPU-hours and CPU-hours that each budget has spent, and closes one that runs out."""

import math
from typing import NamedTuple

from rota.model.periods import period_around
from rota.model.units import Moment
from rota.policies.backfill.timeline import Pool
from rota.policies.projects.project_tree import GPUS, UNLIMITED, ProjectNode

_HOUR = 3600.0


class Holding(NamedTuple):
    """What a task holds, and when. `end` is None while it runs."""

    cpus: float
    gpus: float
    start: Moment
    end: Moment | None = None


class BudgetMeter:
    """One budget in its current period. Running tasks count as they go."""

    def __init__(self, node: ProjectNode, measure: str, now: Moment) -> None:
        assert node.budget is not None
        self.path, self.measure, self.period = node.path, measure, node.budget.per
        self.hours = (node.budget.gpu_hours if measure == GPUS else node.budget.cpu_hours) or 0.0
        self.start, self.end = period_around(now, self.period)
        self.ended_seconds = 0.0
        # The running tasks have spent `_rate * t - _offset` by `t` seconds into the period.
        self._rate = self._offset = 0.0

    def add(self, holding: Holding, sign: int = 1) -> None:
        amount = sign * (holding.gpus if self.measure == GPUS else holding.cpus)
        start = max(holding.start, self.start)
        if holding.end is None:
            self._rate += amount
            self._offset += amount * (start - self.start)
        else:
            self.ended_seconds += amount * max(holding.end - start, 0.0)

    def spent_hours(self, now: Moment) -> float:
        running = self._rate * (now - self.start) - self._offset
        return max(round(self.ended_seconds + running, 3), 0.0) / _HOUR

    def open_or_close(self, pool: Pool, now: Moment) -> Moment:
        """Returns when the budget's pool opens again, or infinity if it is open."""
        is_spent = self.spent_hours(now) >= self.hours
        if is_spent != bool(pool.external):
            pool.resize(UNLIMITED, UNLIMITED if is_spent else 0)
        return self.end if is_spent else math.inf
