"""Sums up the CPUs held over a period, for the charts of a cluster or of a simulation."""

import math
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

from rota.model.units import Moment, Seconds

STEPS = 96  # A chart divides its period into this many.
WAIT_BOUNDS: tuple[Seconds, ...] = (1, 10, 60, 600, 3600, 6 * 3600, 86400)
_MOST_SERIES = 6


class CpuUse(TypedDict):
    since: Moment
    until: Moment
    series: dict[str, list[float]]  # the mean CPUs held in each step, by user
    users_left_out: int  # how many users the last series adds up


class RunTotals(NamedTuple):
    """The sum of a user's runs that share a first and a last step. Times are counted in steps."""

    name: str
    first: int
    last: int
    cpus: float
    starts: float  # the sum of each run's CPUs times its start
    ends: float

    @classmethod
    def of(cls, name: str, cpus: float, start: float, end: float) -> "RunTotals":
        start, end = (min(max(each, 0.0), STEPS) for each in (start, end))
        return cls(name, int(start), int(end), cpus, cpus * start, cpus * end)


def cpu_use(runs: Iterable[RunTotals], since: Moment, until: Moment) -> CpuUse:
    """Returns a series for each of the heaviest users, and one for all the others together."""
    series: dict[str, list[float]] = {}
    for name, first, last, cpus, starts, ends in runs:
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
