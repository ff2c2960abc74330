"""Which tasks are short enough to be sent to a host before it has a free slot.

A round trip to the scheduler takes longer than a trivial task, so without look-ahead such tasks
would leave their slots mostly idle.
"""

from rota.model.jobs.job import JobSpec
from rota.model.units import Seconds

_SHORTEST: Seconds = 0.001  # bounds how many tasks one slot is sent
_NEW_WEIGHT = 0.2
_MOST_KINDS = 10_000


class RunTimes:
    """A moving average of the run time of each user's tasks of each name."""

    def __init__(self) -> None:
        self._averages: dict[tuple[str, str], Seconds] = {}

    def observe(self, spec: JobSpec, run_time: Seconds) -> None:
        kind = spec.user, spec.name
        average = self._averages.pop(kind, run_time)
        self._averages[kind] = max(average + _NEW_WEIGHT * (run_time - average), _SHORTEST)
        if len(self._averages) > _MOST_KINDS:
            del self._averages[next(iter(self._averages))]  # the one seen longest ago

    def expected(self, spec: JobSpec) -> Seconds | None:
        return self._averages.get((spec.user, spec.name))


def is_short(spec: JobSpec, expected: Seconds, horizon: Seconds) -> bool:
    """Only a task that can take over another's slot just as it is counts as short."""
    if expected > horizon:
        return False
    request = spec.request
    is_parallel = request.environment is not None or request.host_count > 1
    return not (request.resources.gpus or is_parallel or request.reservation or spec.kinds)


def patience(horizon: Seconds) -> Seconds:
    """How long look-ahead waits for a slot before the task in that slot counts as long."""
    return max(5 * horizon, 0.5)
