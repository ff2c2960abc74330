"""Forecasts run times from each user's finished tasks. No task is ever ended on a forecast."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from rota.model.jobs.attempts import PastRun
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Seconds

_RUNS_KEPT = 32
_ALIKE = 16  # A past run weighs this much more for an equal time limit, and for equal slots.
_PRIOR = 0.1  # the weight of the time limit itself
_SHORTEST: Seconds = 10.0  # Without this floor, one instant failure decides the harmonic mean.
_MOST_KEPT = 1000  # forecasts for one user


class Forecast(NamedTuple):
    mean: Seconds
    harmonic: Seconds  # low if there is a fair chance of a short run


class Forecaster:
    def __init__(self, past: Iterable[PastRun] = ()) -> None:
        self._runs: dict[str, deque[PastRun]] = {}  # the latest first
        self._forecasts: dict[str, dict[tuple[Seconds | None, int], Forecast | None]] = {}
        for run in past:
            self.observe(run)

    def observe(self, run: PastRun) -> None:
        if run.user not in self._runs:
            self._runs[run.user] = deque(maxlen=_RUNS_KEPT)
        self._runs[run.user].appendleft(run)
        self._forecasts.pop(run.user, None)

    def forecast(self, user: str, request: ResourceRequest) -> Forecast | None:
        """Returns None if the request has no time limit and the user has no finished tasks."""
        known, key = self._forecasts.setdefault(user, {}), (request.time_limit, request.slots)
        if key not in known:
            if len(known) >= _MOST_KEPT:
                known.clear()
            known[key] = _forecast(self._runs.get(user, ()), *key)
        return known[key]


def _forecast(runs: Iterable[PastRun], limit: Seconds | None, slots: int) -> Forecast | None:
    """Computes weighted means, in which the k-th latest run has the weight 1/k."""
    weights = seconds = inverses = 0.0
    if limit is not None:
        weights, seconds, inverses = _PRIOR, _PRIOR * limit, _PRIOR / max(limit, _SHORTEST)
    for age, (_, past_limit, past_slots, run) in enumerate(runs, 1):
        limit_weight = _ALIKE if past_limit == limit else 1
        weight = limit_weight * (_ALIKE if past_slots == slots else 1) / age
        if limit is not None and run > limit:
            run = limit
        weights += weight
        seconds += weight * run
        inverses += weight / (run if run > _SHORTEST else _SHORTEST)
    return Forecast(seconds / weights, weights / inverses) if weights else None
