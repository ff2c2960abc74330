"""The predictive order starts short and narrow jobs first, unless another has waited too long.

docs/performance.md says on which logs its constants were tuned, and on which it is judged.
"""

import math
from enum import IntEnum

from rota.model.jobs.job import Job
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.policies.backfill.runtime_forecast import Forecast, Forecaster

_HOUR: Seconds = 3600.0
_DAY = 24 * _HOUR

_EXPRESS_LIMIT = 1.5 * _HOUR
_LIKELY_SHORT = _HOUR
_WIDTH_EXPONENT = 0.75
_PADDING = 1.5
_HEADROOM = 0.01  # of the cluster
_LONG = 3 * _HOUR  # A job that is forecast to be this long leaves half the headroom.

_OVERDUE = 1.75  # times the patience
_LEAST_PATIENCE, _MOST_PATIENCE = _DAY, 7 * _DAY
# Keep this below 1 / _OVERDUE. Otherwise patience and the waits that it allows drive each other up.
_PART_OF_LONGEST_WAIT = 0.5
_WAIT_HALF_LIFE = 21 * _DAY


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
        self._fixed_patience, self._backfill = settings.order.patience, settings.backfill
        self._forecasts = forecasts
        self._slots = 1  # of the cluster
        self._patience = self._fixed_patience or _LEAST_PATIENCE
        self._longest_wait: Seconds = 0.0  # of the jobs that have started, decayed
        self._updated_at: Moment = 0.0

    def update(self, slots: int, now: Moment) -> None:
        """Follows the cluster's size and its waits. Call this before the jobs are ranked.

        On a busy cluster, a short patience would have every job starve, and they would then start
        in order of arrival. On a quiet one, a long patience would hold back long jobs for nothing.
        """
        self._slots = max(slots, 1)
        self._longest_wait *= 0.5 ** (max(now - self._updated_at, 0.0) / _WAIT_HALF_LIFE)
        self._updated_at = now
        adapted = _LEAST_PATIENCE + _PART_OF_LONGEST_WAIT * self._longest_wait
        self._patience = self._fixed_patience or min(adapted, _MOST_PATIENCE)

    def note_start(self, job: Job, now: Moment) -> None:
        self._longest_wait = max(self._longest_wait, now - job.progress.waiting_since)

    def tier_and_cost(self, job: Job, now: Moment) -> tuple[Tier, float]:
        """Returns the job's tier, and its cost within that tier. The lowest goes first."""
        request, waited = job.spec.request, max(now - job.progress.waiting_since, 0.0)
        slots = request.slots
        # A wide job takes longer to make room for, so its turn comes sooner.
        max_wait = self._patience * (1 - min(slots / self._slots, 1) / 2)
        if waited > max_wait:
            tier = Tier.OVERDUE if waited > _OVERDUE * max_wait else Tier.STARVING
            return tier, max_wait - waited

        mean, harmonic = self._forecast(job.spec.user, request)
        cost = harmonic * max(mean, 1e-3) * math.pow(slots, _WIDTH_EXPONENT)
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
        wanted = int(_HEADROOM * self._slots * likely / (likely + _LONG))
        return max(min(wanted, self._slots - request.slots), 0)

    def length(self, job: Job) -> Seconds:
        """Returns the length of the shortest backfill gap that the job is trusted to fit."""
        request = job.next_spec.request
        forecast = self._forecasts.forecast(job.spec.user, request)
        padded = max(_PADDING * forecast.mean, 1.0) if forecast else math.inf
        return min(padded, request.time_limit or math.inf) + self._backfill.offset

    def _forecast(self, user: str, request: ResourceRequest) -> Forecast:
        unknown = self._backfill.default_duration
        return self._forecasts.forecast(user, request) or Forecast(unknown, unknown)
