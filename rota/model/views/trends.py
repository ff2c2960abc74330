"""Use and waits over a period, from the store or from a simulation."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from rota.model.units import Moment, Seconds

STEPS = 96
WAIT_BOUNDS: tuple[Seconds, ...] = (1, 10, 60, 600, 3600, 6 * 3600, 86400)
_MOST_SERIES = 6


class Stretch(NamedTuple):
    """Runs that began in one step and ended in one. Times are in steps since the period began."""

    name: str
    first: int
    last: int
    cpus: float
    starts: float  # the sum of each one's CPUs times its start
    ends: float

    @classmethod
    def of(cls, name: str, cpus: float, start: float, end: float) -> "Stretch":
        start, end = (min(max(each, 0.0), STEPS) for each in (start, end))
        return cls(name, int(start), int(end), cpus, cpus * start, cpus * end)


def use(stretches: Iterable[Stretch], since: Moment, until: Moment) -> dict[str, Any]:
    """The mean CPUs held in each step, for the heaviest users and for the rest together."""
    series: dict[str, list[float]] = {}
    for name, first, last, cpus, starts, ends in stretches:
        values = series.setdefault(name, [0.0] * (STEPS + 1))
        for step in range(first, last):
            values[step] += cpus
        values[first] -= starts - cpus * first
        values[last] += ends - cpus * last

    ranked = sorted(series, key=lambda name: -math.fsum(series[name]))
    shown = {name: series[name] for name in ranked[:_MOST_SERIES]}
    if rest := [series[name] for name in ranked[_MOST_SERIES:]]:
        shown[f"{len(rest):,} more"] = list(map(math.fsum, zip(*rest, strict=True)))
    rounded = {name: [round(each, 9) for each in values[:STEPS]] for name, values in shown.items()}
    return {"since": since, "until": until, "series": rounded, "users_left_out": len(rest)}
