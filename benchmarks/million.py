"""Submitting, listing and cancelling an array of a million tasks, beside one of ten."""

from collections.abc import Iterator
from statistics import median

import rota
from benchmarks.rig import Figure, throw_away_cluster, timed

ROUNDS = 30


def measure() -> Iterator[Figure]:
    with throw_away_cluster(slots=2) as cluster:
        rounds = [(_steps(cluster, 10), _steps(cluster, 1_000_000)) for _ in range(ROUNDS)]

    for step in ("submit", "list", "cancel"):
        small, large = (1000 * median(each[size][step] for each in rounds) for size in (0, 1))
        detail = f"{large:.1f} ms against {small:.1f} ms"
        yield Figure(f"{step} a million / ten", large / small, detail, at_most=2)


def _steps(cluster: rota.Cluster, size: int) -> dict[str, float]:
    jobs: list[rota.Job] = []
    return {
        "submit": timed(lambda: jobs.append(cluster.submit(["sleep", "60"], array=range(size)))),
        "list": timed(cluster.records),
        "cancel": timed(lambda: (jobs[0].cancel(), jobs[0].wait())),
    }
