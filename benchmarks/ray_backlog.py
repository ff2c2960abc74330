"""How long a job waits on a shared Ray cluster whose own tasks never run out."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, closing
from pathlib import Path
from statistics import median

from benchmarks.rig import Figure
from tests.support.cluster import LiveCluster
from tests.support.plain_ray import PlainRay
from tests.support.waiting import lines, until

TASK_SECONDS = 1.0
SAMPLES = 5
GIVE_UP_AFTER = 120.0
JOBS = {"1 CPU": {"cpus": 1}, "the only GPU": {"gpus": 1}, "all 4 CPUs": {"cpus": 4}}


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), closing(PlainRay()) as ray:
        ray.start("--num-cpus=4", "--num-gpus=1")
        ray.start_endless_backlog(TASK_SECONDS)
        with closing(LiveCluster(Path(folder, "cluster"))) as cluster:
            cluster.env = ray.env | cluster.env
            Path("rota.yaml").write_text("ray: {idle_timeout: 1s}")
            cluster.rota("start", "--address", ray.address, "--config", "rota.yaml")
            for name, options in JOBS.items():
                waits = sorted(_wait(cluster, options) for _ in range(SAMPLES))
                detail = f"from {waits[0]:.1f} to {waits[-1]:.1f} s"
                yield Figure(f"wait for {name} / Ray task", median(waits) / TASK_SECONDS, detail)

            Path("rota.yaml").write_text("ray: {guarantee: {cpus: 0}}")
            cluster.rota("config", "apply", "rota.yaml")
            wait = _wait(cluster, JOBS["1 CPU"])
            detail = "it did not start" if wait == GIVE_UP_AFTER else ""
            yield Figure("wait with no guarantee / Ray task", wait / TASK_SECONDS, detail)


def _wait(cluster: LiveCluster, options: dict[str, int]) -> float:
    until(lambda: not any(h["cpus_leased"] or h["gpus_leased"] for h in cluster.api.hosts()))
    for kind in ("cpu", "gpu"):  # Ray's tasks have taken everything back.
        enough = len(lines(kind)) + 3
        until(lambda kind=kind, enough=enough: len(lines(kind)) > enough)
    began = time.time()
    job = cluster.api.submit("true", **options)
    try:
        return job.wait(timeout=GIVE_UP_AFTER).started_at - began
    except TimeoutError:
        job.cancel()
        return GIVE_UP_AFTER
