"""Two busy tasks with tickets 3:1 on one core, with each method of weighting that this user has."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, closing
from pathlib import Path

from benchmarks.rig import Figure
from tests.support.keeper import KeeperRig

SECONDS = 30


def measure() -> Iterator[Figure]:
    seen = set()
    for cgroups in (True, False):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            keeper = KeeperRig(Path(folder, "cluster"), cgroups=cgroups, reprioritize=True)
            with closing(keeper):
                if (means := keeper.arrange().cpu_steering) not in seen:
                    seen.add(means)
                    yield _split(keeper, means)


def _split(keeper: KeeperRig, means: str) -> Figure:
    core = str(max(os.sched_getaffinity(0)))
    busy = ["taskset", "-c", core, "sh", "-c", "while :; do :; done"]
    attempts = [keeper.start(busy, tickets=tickets) for tickets in (3, 1)]
    time.sleep(SECONDS)
    more, less = (keeper.stop(attempt).usage.cpu_seconds for attempt in attempts)
    detail = f"{more:.1f} s against {less:.1f} s"
    return Figure(f"CPU split by {means}", more / less, detail, at_least=2.7, at_most=3.3)
