"""Every peer in turn, and rota's figures as ratios to theirs."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from benchmarks.peers.schedulers import PEERS
from benchmarks.peers.trials import Figures
from benchmarks.rig import Figure

# A name, the peer, its slots and its trials. Those that are compared closely run side by side.
_RUNS = [
    ("Ray head", "ray-head", 2, "rest"),
    ("qsub", "rota", 2, "rest latency separate commands backlog"),
    ("Grid Engine", "gridengine", 2, "latency array separate backlog"),
    ("Slurm", "slurm", 2, "latency array separate"),
    ("xargs", "xargs", 2, "latency separate array"),
    ("Python", "rota-python", 2, "array separate bulk latency calls"),
    ("HyperQueue", "hyperqueue", 2, "array separate latency"),
    ("Ray tasks", "ray-tasks", 2, "array separate latency calls"),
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


_RATIOS = [
    _against("array", "Python", "array", "xargs", at_least=0.6),
    _against("array", "Python", "array", "HyperQueue", at_least=1.5),
    _against("array", "Python", "array", "Ray tasks", at_least=1.5),
    _against("array", "Python", "array", "Slurm", at_least=20),
    _against("array", "Python", "array", "Grid Engine", at_least=20),
    _against("array", "Python", "array", "Ray Jobs"),
    _against("array", "64 slots", "array", "Slurm, 64 slots"),
    _against("array", "64 slots", "array", "Grid Engine, 64 slots"),
    _against("jobs from Python", "Python", "separate", "HyperQueue"),
    _Ratio("jobs in bulk / HyperQueue", ("Python", "bulk"), ("HyperQueue", "separate"), at_least=1),
    _against("jobs by qsub", "qsub", "separate", "Slurm", at_least=1),
    _against("jobs by qsub", "qsub", "separate", "Grid Engine", at_least=1),
    _against("qsub to start", "qsub", "latency", "Grid Engine", at_most=1),
    _against("qsub to start", "qsub", "latency", "Slurm", at_most=0.1),
    _against("Python to start", "Python", "latency", "HyperQueue", at_most=2),
    *(
        _Ratio(f"{command} / python -c pass", ("qsub", command), ("qsub", "python"), at_most=3)
        for command in ("qsub", "rota submit", "qstat -j")
    ),
    _Ratio(
        "qsub behind 10,000 / behind none",
        ("qsub", "submit behind many"),
        ("qsub", "submit behind none"),
        at_most=1.2,
    ),
    _against("listing 10,000", "qsub", "listing", "Grid Engine", at_most=1),
    _against("executor calls", "Python", "calls", "Ray tasks", at_least=0.5),
    _against("start to first job", "qsub", "start", "Ray head", at_most=1.5),
    _against("memory at rest", "qsub", "memory", "Ray head", at_most=1.5),
]


def measure() -> Iterator[Figure]:
    for peer in PEERS.values():
        if (need := peer.needs) and not (os.path.exists(need) if "/" in need else find_spec(need)):
            raise SystemExit(f"{need} is missing; docs/performance.md says how to get the peers")
    runs = {name: _run(name, *rest) for name, *rest in _RUNS}
    for ratio in _RATIOS:
        ours, theirs = (runs[run][figure] for run, figure in (ratio.ours, ratio.theirs))
        detail = f"{ours:,.1f} against {theirs:,.1f}"
        yield Figure(ratio.name, ours / theirs, detail, ratio.at_least, ratio.at_most)
    yield Figure("percent of 64 slots busy, 1 s tasks", runs["64 slots"]["busy"], "", at_least=98)
    ours, theirs = runs["qsub"]["cpu at rest"], runs["Ray head"]["cpu at rest"]
    detail = f"{ours:.1f} against {theirs:.1f}"
    yield Figure("percent of a core at rest, above Ray's", ours - theirs, detail, at_most=1)


def _run(name: str, peer: str, slots: int, trials: str) -> Figures:
    command = [sys.executable, "-m", "benchmarks.peers", peer, *trials.split(), f"--slots={slots}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr}")
    figures: Figures = json.loads(done.stdout)
    print(f"{name}: " + ", ".join(f"{k} {v:,.1f}" for k, v in figures.items()), file=sys.stderr)
    return figures
