"""Half a million tasks on one cluster: does anything grow, and does it slow down?"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import rota
from benchmarks.array import LINE, rate_by_marks, xargs_rate
from benchmarks.rig import Figure, new_script, throw_away_cluster
from rota.protocol.cluster_folder import ClusterFolder, this_host

TASKS = 500_000
TASKS_FOR_EACH_SEPARATE_JOB = 20
ARRAYS = 10  # in each tenth
SUBMITTERS = 4
BASELINE_TASKS = 4000
MB = 1 << 20


class Tenth(NamedTuple):
    rate: float
    xargs_rate: float
    memory: dict[str, float]  # MB, by daemon
    descriptors: dict[str, int]
    disk: dict[str, float]  # MB, by folder


def measure(tasks: int = TASKS) -> Iterator[Figure]:
    size, tenths = tasks // 10, []
    with throw_away_cluster(slots=2) as cluster:
        for number in range(1, 11):
            rate = _rate(cluster, size)
            tenths.append(Tenth(rate, xargs_rate(BASELINE_TASKS), *_held(cluster), _disk(cluster)))
            print(f"{number * size:,} tasks, at {rate:,.0f}/s", file=sys.stderr, flush=True)
        (usage,) = cluster.usage()
        if usage["attempts"] != 10 * size:
            raise SystemExit(f"{usage['attempts']} records for {10 * size} tasks")
    yield from figures(tenths)


def figures(tenths: list[Tenth]) -> Iterator[Figure]:
    """Caches may fill in the first half. What still grows in the second has not levelled off."""
    first, half, last = tenths[0], tenths[4], tenths[-1]
    rates = [each.rate for each in tenths]
    yield Figure("rate, last tenth / first", last.rate / first.rate, _row(rates), at_least=0.8)
    ratios = [each.rate / each.xargs_rate for each in tenths]
    yield Figure("the same, each to xargs", ratios[-1] / ratios[0], _row(ratios, 2), at_least=0.8)

    for name in last.memory:
        growth = last.memory[name] / half.memory[name]
        detail = _row([each.memory[name] for each in tenths]) + " MB"
        yield Figure(f"{name}: memory, end / half", growth, detail, at_most=1.05)
    for name in last.descriptors:
        counts = [each.descriptors[name] for each in tenths]
        yield Figure(
            f"{name}: descriptors, end - half",
            counts[-1] - max(counts[:5]),
            _row(counts),
            at_most=2,
        )
    for name in last.disk:
        detail = _row([each.disk[name] for each in tenths], 1) + " MB"
        yield Figure(f"{name}: MB on disk, end - half", last.disk[name] - half.disk[name], detail)


def _row(values: list[float], digits: int = 0) -> str:
    return " ".join(f"{value:.{digits}f}" for value in values)


def _rate(cluster: rota.Cluster, tasks: int) -> float:
    """Each separate job has an argument of its own, so no two share a launch."""
    script, separate = new_script(LINE), tasks // TASKS_FOR_EACH_SEPARATE_JOB
    options = {"cwd": script.parent, "stdout": os.devnull}
    start = time.perf_counter()
    with ThreadPoolExecutor(SUBMITTERS) as pool:
        jobs = list(pool.map(lambda n: cluster.submit([script, n], **options), range(separate)))
    for first in range(separate, min(separate + ARRAYS, tasks)):
        jobs.append(cluster.submit(script, array=range(first, tasks, ARRAYS), **options))
    for job in jobs[-ARRAYS:]:
        job.wait()
    cluster.wait(cluster.jobs() or jobs[-1:])
    return rate_by_marks(script, time.perf_counter() - start, tasks)


def _held(cluster: rota.Cluster) -> tuple[dict[str, float], dict[str, int]]:
    """Of several shepherds, the largest; of Ray's many Python daemons, the sum."""
    memory: dict[str, float] = defaultdict(float)
    descriptors: dict[str, int] = defaultdict(int)
    for name, process in _daemons(cluster):
        combine = max if name == "shepherd" else sum
        with suppress(psutil.NoSuchProcess):
            memory[name] = combine([memory[name], process.memory_info().rss / MB])
            descriptors[name] = combine([descriptors[name], process.num_fds()])
    return memory, descriptors


def _daemons(cluster: rota.Cluster) -> Iterator[tuple[str, psutil.Process]]:
    listed = cluster.status()["processes"]
    own = {each["role"]: psutil.Process(each["pid"]) for each in listed if each["role"] != "ray"}
    yield from own.items()
    yield from (("shepherd", each) for each in own["keeper"].children())
    for process in own["supervisor"].children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process not in own.values() and not process.name().startswith("ray::IDLE"):
                is_core = process.name() in ("gcs_server", "raylet")
                yield process.name() if is_core else "rest of Ray", process


def _disk(cluster: rota.Cluster) -> dict[str, float]:
    home = ClusterFolder(cluster.home)
    folders = {
        "logs": home.logs,
        "spool": home.spool(this_host()),
        "runtime folder": os.readlink(home.runtime_link(this_host())),
    }
    sizes = {name: _size(folder) for name, folder in folders.items()}
    return sizes | {"store": sum(e.stat().st_size for e in Path(home.path).glob("rota.db*")) / MB}


def _size(folder: str) -> float:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total / MB
