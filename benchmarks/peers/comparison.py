"""Every peer in turn, and rota's figures as ratios to theirs."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

from benchmarks.peers.schedulers import PEERS
from benchmarks.peers.trials import Figures
from benchmarks.rig import Figure

_ROUNDS = 3
_AT_REST = ("memory", "cpu at rest")

# A name, the peer, its slots and its trials. Those that are compared closely run side by side.
_Run = tuple[str, str, int, str]
_RUNS = [
    ("Ray head", "ray-head", 2, "rest"),
    ("commands", "rota", 2, "rest latency separate commands backlog"),
    ("Grid Engine", "gridengine", 2, "latency backlog"),
    ("Slurm", "slurm", 2, "separate backlog"),
    ("xargs", "xargs", 2, "array"),
    ("Python", "rota-python", 2, "array separate"),
    ("HyperQueue", "hyperqueue", 2, "separate"),
]
_BULK_RUNS = [
    ("Grid Engine", "gridengine", 2, "array"),
    ("Slurm", "slurm", 2, "array"),
    ("Python", "rota-python", 2, "array bulk latency calls"),
    ("HyperQueue", "hyperqueue", 2, "array separate latency"),
    ("Ray tasks", "ray-tasks", 2, "array calls"),
    ("Ray Jobs", "ray-jobs", 2, "array"),
    ("64 slots", "rota-python", 64, "busy array"),
    ("Grid Engine, 64 slots", "gridengine", 64, "array"),
    ("Slurm, 64 slots", "slurm", 64, "array"),
]


class _Ratio(NamedTuple):
    name: str
    ours: tuple[str, str]  # a run and a figure
    theirs: tuple[str, str]
    at_least: float | None = None
    at_most: float | None = None


def _against(name: str, run: str, figure: str, peer: str, **target: float) -> _Ratio:
    return _Ratio(f"{name} / {peer}", (run, figure), (peer, figure), **target)


_COMMANDS = ("rota submit", "qsub", "sbatch", "rota show", "qstat -j", "squeue -j")
_RATIOS = [
    _against("start to first job", "commands", "start", "Ray head", at_most=1.3),
    _against("memory at rest", "commands", "memory", "Ray head", at_most=1.3),
    *(
        _Ratio(f"{name} / python -c pass", ("commands", name), ("commands", "python"), at_most=1.5)
        for name in _COMMANDS
    ),
    _against("jobs by qsub", "commands", "separate", "Slurm", at_least=1),
    _against("qsub to start", "commands", "latency", "Grid Engine", at_most=1),
    _against("jobs from Python", "Python", "separate", "HyperQueue", at_least=1),
    _against("array", "Python", "array", "xargs", at_least=0.8),
    *(
        _Ratio(f"{name} of 10,000 / {peer}", ("commands", figure), (peer, "listing"), at_most=1)
        for name, figure in (("qstat", "listing"), ("squeue", "squeue"), ("rota jobs", "rota jobs"))
        for peer in ("Grid Engine", "Slurm")
    ),
    _Ratio(
        "qsub behind 10,000 / behind none",
        ("commands", "submit behind many"),
        ("commands", "submit behind none"),
        at_most=1.2,
    ),
    _against("CPU at rest", "commands", "cpu at rest", "Ray head"),
]
_BULK_RATIOS = [
    _against("array", "Python", "array", "HyperQueue", at_least=1.5),
    _against("array", "Python", "array", "Ray tasks", at_least=1.5),
    _against("array", "Python", "array", "Slurm", at_least=20),
    _against("array", "Python", "array", "Grid Engine", at_least=20),
    _against("array", "Python", "array", "Ray Jobs"),
    _against("array", "64 slots", "array", "Slurm, 64 slots"),
    _against("array", "64 slots", "array", "Grid Engine, 64 slots"),
    _Ratio("jobs in bulk / HyperQueue", ("Python", "bulk"), ("HyperQueue", "separate"), at_least=1),
    _against("Python to start", "Python", "latency", "HyperQueue", at_most=2),
    _against("executor calls", "Python", "calls", "Ray tasks", at_least=0.5),
]


def measure() -> Iterator[Figure]:
    """Measures what a user waits for."""
    rounds = [_run_all(_RUNS) for _ in range(_ROUNDS)]
    yield from (_median_of(ratio, rounds) for ratio in _RATIOS)
    memory, cpu = (median(each["commands"][key] for each in rounds) for key in _AT_REST)
    yield Figure("memory at rest, MB", memory, "", at_most=450)
    yield Figure("percent of a core at rest", cpu, "", at_most=1)


def measure_bulk() -> Iterator[Figure]:
    """Measures the ways to run many tasks at once."""
    rounds = [_run_all(_BULK_RUNS) for _ in range(_ROUNDS)]
    yield from (_median_of(ratio, rounds) for ratio in _BULK_RATIOS)
    busy = median(each["64 slots"]["busy"] for each in rounds)
    yield Figure("percent of 64 slots busy, 1 s tasks", busy, "", at_least=98)


def _median_of(ratio: _Ratio, rounds: list[dict[str, Figures]]) -> Figure:
    """Each ratio is taken within one round, and the detail shows the figures of the median one."""
    pairs = [[runs[run][figure] for run, figure in (ratio.ours, ratio.theirs)] for runs in rounds]
    pairs.sort(key=lambda pair: pair[0] / pair[1])
    ours, theirs = pairs[len(pairs) // 2]
    every = " ".join(f"{pair[0] / pair[1]:.2f}" for pair in pairs)
    detail = f"{ours:,.1f} against {theirs:,.1f} ({every})"
    return Figure(ratio.name, ours / theirs, detail, ratio.at_least, ratio.at_most)


def _run_all(runs: list[_Run]) -> dict[str, Figures]:
    for peer in PEERS.values():
        if (need := peer.needs) and not (os.path.exists(need) if "/" in need else find_spec(need)):
            raise SystemExit(f"{need} is missing; docs/performance.md says how to get the peers")
    return {name: _run(name, *rest) for name, *rest in runs}


def _run(name: str, peer: str, slots: int, trials: str) -> Figures:
    command = [sys.executable, "-m", "benchmarks.peers", peer, *trials.split(), f"--slots={slots}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr}")
    figures: Figures = json.loads(done.stdout)
    print(f"{name}: " + ", ".join(f"{k} {v:,.1f}" for k, v in figures.items()), file=sys.stderr)
    return figures
