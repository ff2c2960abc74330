"""What it costs to watch 200 tasks of 5 processes, sampled every 5 s."""

import time
from collections.abc import Iterator

import psutil

import rota
from benchmarks.rig import Figure, throw_away_cluster

TASKS = 200
SECONDS = 30
# One process of each task is new at every sample, so no task's last reading can be used again.
LINE = "sleep 600 & sleep 600 & sleep 600 & while :; do sleep 4; done"


def measure() -> Iterator[Figure]:
    with throw_away_cluster(slots=TASKS) as cluster:
        time.sleep(5)
        _, actors_at_rest = _percent_of_a_core(cluster)
        job = cluster.submit(LINE, array=range(TASKS), memory="64M")
        time.sleep(15)
        node, actors = _percent_of_a_core(cluster)
        record = job.record()
        if (record.tasks["running"], record.usage["max_processes"]) != (TASKS, 5):
            raise SystemExit(f"the tasks did not run as they should: {record}")

    added = max(actors - actors_at_rest, 0)
    detail = f"keeper and shepherds {node:.2f}; the actors {added:.2f} more than at rest"
    yield Figure("watching, in % of a core", node + added, detail, at_most=3)


def _percent_of_a_core(cluster: rota.Cluster) -> tuple[float, float]:
    """Of the keeper with its shepherds, and of the actors."""
    pids = {each["role"]: psutil.Process(each["pid"]) for each in cluster.status()["processes"]}
    node = [pids["keeper"], *pids["keeper"].children()]
    actors = [pids[role] for role in ("host", "scheduler", "share_tree", "gateway")]

    def used() -> tuple[float, float]:
        # An actor's first thread is Ray's: it polls all the time, and only adds noise.
        threads = [each for actor in actors for each in actor.threads() if each.id != actor.pid]
        of_node = sum(sum(process.cpu_times()[:2]) for process in node)
        return of_node, sum(thread.user_time + thread.system_time for thread in threads)

    before = used()
    time.sleep(SECONDS)
    after = used()
    return 100 * (after[0] - before[0]) / SECONDS, 100 * (after[1] - before[1]) / SECONDS
