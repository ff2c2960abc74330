"""Three projects with shares 5:2:1 and a standing backlog on 8 slots, for under a minute."""

import time
from collections.abc import Iterator

from benchmarks.rig import Figure, throw_away_cluster

CONFIG = "shares: {tree: {a: {shares: 5}, b: {shares: 2}, c: {shares: 1}}}"
TASK_SECONDS = {"a": "0.7", "b": "0.25", "c": "2"}
SECONDS = 45


def measure() -> Iterator[Figure]:
    for submitted in ("abc", "cba"):
        with throw_away_cluster(slots=8, config=CONFIG) as cluster:
            jobs = []
            for project in submitted:
                command = ["sleep", TASK_SECONDS[project]]
                jobs.append(
                    cluster.submit(command, project=project, name=project, array=range(9999))
                )
                time.sleep(1)
            time.sleep(SECONDS)
            for job in jobs:
                job.cancel()
            cluster.wait(jobs)
            used = {row["name"]: row["slot_seconds"] for row in cluster.usage("project")}

        parts = [100 * used[project] / sum(used.values()) for project in "abc"]
        worst = max(
            abs(part - 100 * share / 8) for part, share in zip(parts, (5, 2, 1), strict=True)
        )
        detail = " : ".join(f"{part:.1f}" for part in parts)
        yield Figure(f"points off the shares, {submitted[0]} first", worst, detail, at_most=3)
