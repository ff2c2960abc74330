"""An array of one-line scripts on two slots, beside `xargs -P2`."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import rota
from benchmarks.rig import Figure, marks_of, new_script, throw_away_cluster, timed

TASKS = 10_000
ROUNDS = 3
LINE = 'echo "${1:-$ROTA_TASK_ID}" >>"MARKS"'


def measure() -> Iterator[Figure]:
    with throw_away_cluster(slots=2) as cluster:
        rounds = [(xargs_rate(), rota_rate(cluster)) for _ in range(ROUNDS)]
        (usage,) = cluster.usage()
        if usage["attempts"] != TASKS * ROUNDS:
            raise SystemExit(f"{usage['attempts']} records for {TASKS * ROUNDS} tasks")

    ratio = median(ours / theirs for theirs, ours in rounds)
    detail = "; ".join(f"{ours:,.0f}/s against {theirs:,.0f}/s" for theirs, ours in rounds)
    yield Figure("array rate / xargs", ratio, detail, at_least=0.4)


def xargs_rate(tasks: int = TASKS) -> float:
    script = new_script(LINE)
    ids = "".join(f"{task}\n" for task in range(tasks)).encode()
    command = ["xargs", "-P2", "-n1", "sh", str(script)]
    return rate_by_marks(
        script, timed(lambda: subprocess.run(command, input=ids, check=True)), tasks
    )


def rota_rate(cluster: rota.Cluster) -> float:
    script = new_script(LINE)
    seconds = timed(lambda: cluster.submit(script, array=range(TASKS), cwd=script.parent).wait())
    return rate_by_marks(script, seconds)


def rate_by_marks(script: Path, seconds: float, tasks: int = TASKS) -> float:
    if sorted(map(int, marks_of(script).read_text().split())) != list(range(tasks)):
        raise SystemExit("the tasks did not each run exactly once")
    return tasks / seconds
