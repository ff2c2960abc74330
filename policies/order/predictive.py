"""The predictive order starts short and narrow jobs first, unless another has waited too long.

Its constants were tuned with those of `runtime_forecast`, by the method in docs/performance.md.
"""

import math
from enum import IntEnum

from rota.model.jobs.job import Job, ResourceRequest
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.policies.backfill.runtime_forecast import Forecast, Forecaster

_EXPRESS_LIMIT: Seconds = 4500.0
_LIKELY_SHORT: Seconds = 600.0
_OVERDUE = 1.75  # times the `order.patience` setting
_PADDING = 2.0
_HEADROOM = 0.03  # of the cluster
_LONG: Seconds = 36_000.0  # A job that is forecast to be this long leaves half the headroom.


class Tier(IntEnum):
    OVERDUE = 0  # It goes before everything, even fair share, and nothing passes it on a forecast.
    EXPRESS = 1  # It has a short time limit. It starts if there is room, but reserves none.
    STARVING = 2
    ORDINARY = 3

    @property
    def is_starved(self) -> bool:
        return self in (Tier.OVERDUE, Tier.STARVING)


class Predictor:
    def __init__(self, settings: Settings, forecasts: Forecaster) -> None:
        self._max_wait, self._backfill = settings.order.patience, settings.backfill
        self._forecasts = forecasts
        self.slots = 1  # of the cluster

    def tier_and_cost(self, job: Job, now: Moment) -> tuple[Tier, float]:
        """Returns the job's tier, and its cost within that tier. The lowest goes first."""
        request, waited = job.spec.request, max(now - job.progress.waiting_since, 0.0)
        slots = request.slots
        # A wide job takes longer to make room for, so its turn comes sooner.
        max_wait = self._max_wait * (1 - min(slots / self.slots, 1) / 2)
        if waited > max_wait:
            tier = Tier.OVERDUE if waited > _OVERDUE * max_wait else Tier.STARVING
            return tier, max_wait - waited

        mean, harmonic = self._forecast(job.spec.user, request)
        cost = harmonic * max(mean, 1e-3) * math.sqrt(slots)
        is_express = request.time_limit is not None and request.time_limit <= _EXPRESS_LIMIT
        return Tier.EXPRESS if is_express else Tier.ORDINARY, cost

    def may_reserve(self, job: Job, now: Moment) -> bool:
        """Keeping room idle is worth it only for a job that starves or is likely to be short."""
        tier = self.tier_and_cost(job, now)[0]
        if tier is Tier.ORDINARY:
            return self._forecast(job.spec.user, job.spec.request).harmonic < _LIKELY_SHORT
        return tier is not Tier.EXPRESS

    def headroom(self, user: str, request: ResourceRequest) -> int:
        """Returns how many CPUs such a job must leave free for shorter ones, unless it starves."""
        likely = self._forecast(user, request).harmonic
        wanted = int(_HEADROOM * self.slots * likely / (likely + _LONG))
        return max(min(wanted, self.slots - request.slots), 0)

    def length(self, job: Job) -> Seconds:
        """Returns the length of the shortest backfill gap that the job is trusted to fit."""
        request = job.next_spec.request
        forecast = self._forecasts.forecast(job.spec.user, request)
        padded = max(_PADDING * forecast.mean, 1.0) if forecast else math.inf
        return min(padded, request.time_limit or math.inf) + self._backfill.offset

    def _forecast(self, user: str, request: ResourceRequest) -> Forecast:
        unknown = self._backfill.default_duration
        return self._forecasts.forecast(user, request) or Forecast(unknown, unknown)
