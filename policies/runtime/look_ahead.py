"""Decides which tasks are short enough to be sent to a host before it has a free slot.

A round trip to the scheduler takes longer than a trivial task, so without look-ahead such tasks
would leave their slots mostly idle.
"""

from rota.model.jobs.job import JobSpec
from rota.model.units import Seconds

_SHORTEST: Seconds = 0.001  # This bounds how many tasks are sent for one slot.
_NEW_WEIGHT = 0.2
_MOST_KEPT = 10_000


class RunTimes:
    """A moving average of the run time of each user's tasks of each name."""

    def __init__(self) -> None:
        self._averages: dict[tuple[str, str], Seconds] = {}

    def observe(self, spec: JobSpec, run_time: Seconds) -> None:
        key = spec.user, spec.name
        average = self._averages.pop(key, run_time)
        self._averages[key] = max(average + _NEW_WEIGHT * (run_time - average), _SHORTEST)
        if len(self._averages) > _MOST_KEPT:
            del self._averages[next(iter(self._averages))]  # the one seen longest ago

    def expected(self, spec: JobSpec) -> Seconds | None:
        return self._averages.get((spec.user, spec.name))


def is_short(spec: JobSpec, expected: Seconds, horizon: Seconds) -> bool:
    """A task counts as short only if it can also take over another task's slot unchanged."""
    if expected > horizon or spec.request.preemptible:  # Preemption must free the task's slot.
        return False
    request = spec.request
    has_own_place = request.is_parallel or request.whole_hosts or request.reservation
    return not (request.resources.gpu_count or has_own_place or spec.kinds)


def return_timeout(horizon: Seconds) -> Seconds:
    """Returns how long a look-ahead task waits for a slot before the host gives it back."""
    return max(5 * horizon, 0.5)
