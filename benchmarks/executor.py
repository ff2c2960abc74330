"""Small calls through the executor, beside starting Python for each."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.rig import Figure, throw_away_cluster, timed

CALLS = 50_000
STARTS = 50


def measure() -> Iterator[Figure]:
    with throw_away_cluster(slots=2) as cluster, cluster.executor() as pool:
        squares: list[int] = []
        ours = CALLS / timed(lambda: squares.extend(pool.map(lambda x: x * x, range(CALLS))))
    if squares != [x * x for x in range(CALLS)]:
        raise SystemExit("the executor gave wrong results")

    command = ["xargs", "-P2", "-n1", sys.executable, "-c"]
    theirs = STARTS / timed(lambda: subprocess.run(command, input=b"pass\n" * STARTS, check=True))
    detail = f"{ours:,.0f}/s against {theirs:,.0f}/s"
    yield Figure("executor calls / Python starts", ours / theirs, detail, at_least=10)
