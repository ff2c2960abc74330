"""Benchmarks of the order: what one start costs, and how well the predictive order does on logs."""

import gc
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import geometric_mean, mean
from typing import NamedTuple

from benchmarks.resampling import resample
from benchmarks.rig import Figure
from rota.config.site_file import read_settings
from rota.model.errors import RotaError
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.messages.events import Submit
from rota.model.users import Caller
from rota.simulator import schedule_metrics
from rota.simulator.replay import replay
from rota.simulator.trace_files import read_log
from rota.simulator.workload import Workload
from tests.support.scenario import Scenario

USERS = 1000
SLOTS = 16
ROUNDS, STARTS = 20, 300
CONFIGS = {
    "the default order": "",
    "Grid Engine's": "{order: {weights: {}}, shares: {rule: gridengine}, urgency: {cpus: 1000}}",
}

# The predictive order was tuned on SDSC-SP2, HPC2N and CEA-Curie. Never tune it on these.
HELD_OUT_LOGS = ("KTH-SP2", "CTC-SP2", "SDSC-BLUE")
SEEDS = (1, 2, 3)


class Ratios(NamedTuple):
    """Each is the figure under the predictive order, divided by that under EASY backfill."""

    mean_bounded_slowdown: float
    max_wait: float
    p99_wait: float
    mean_wait: float
    utilization: float


def measure() -> Iterator[Figure]:
    """Measures one start among 1,000 users, with 100,000 jobs pending beside 1,000."""
    for name, config in CONFIGS.items():
        with _backlog(1000, config) as short, _backlog(100_000, config) as long:
            rounds = [(_cost_of_a_start(short), _cost_of_a_start(long)) for _ in range(ROUNDS)]
        few, many = (1e6 * mean(costs) for costs in zip(*rounds, strict=True))
        detail = f"{many:.0f} us against {few:.0f} us"
        yield Figure(f"start, 100,000 / 1,000, {name}", many / few, detail, at_most=2)


@contextmanager
def _backlog(pending: int, config: str) -> Iterator[Scenario]:
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(Path(folder))
        with closing(scenario.store):
            scenario.configure(config)
            scenario.add_host(cpus=SLOTS)
            chance = random.Random(0)
            scenario.set_usage(**{f"user{n}": 1000 * chance.random() for n in range(USERS)})
            for number in range(pending + SLOTS):
                _queue(scenario, f"user{number % USERS}")
            scenario.commit()
            yield scenario


def _cost_of_a_start(scenario: Scenario) -> float:
    """An end, the cycle that follows and their commit, through the real state machine and store."""
    seconds = 0.0
    for _ in range(STARTS):
        task = scenario.running[0]
        user = scenario.state.tables.jobs[int(task)].spec.user
        start = time.process_time()
        scenario.finish(task, after=0.01)
        seconds += time.process_time() - start
        _queue(scenario, user)
        scenario.commit()
    return seconds / STARTS


def _queue(scenario: Scenario, user: str) -> None:
    spec = JobSpec(user, "job", b"", ResourceRequest())
    scenario.state.command(Submit(Caller(user), spec), scenario.now)


def measure_on_logs(folder: Path, seeds: Sequence[int]) -> Iterator[Figure]:
    """Replays each held-out log as it was recorded, and one resampled copy of it for each seed."""
    paths = {name: _find_log(folder, name) for name in HELD_OUT_LOGS}
    gc.set_threshold(50_000)  # A replay makes millions of objects, and hardly any reference cycles.
    recorded, resampled = [], []
    for name, path in paths.items():
        log = read_log(str(path), cpus=None)
        recorded.append(_compare(log))
        yield from _figures(f"{name}, recorded", recorded[-1])
        copies = []
        for seed in seeds:
            copies.append(_compare(resample(log, seed)))
            yield from _figures(f"{name}, seed {seed}", copies[-1])
        resampled.append(_combine(copies))
        yield from _figures(f"{name}, resampled", resampled[-1])
    yield from _figures("all, recorded", _combine(recorded), most_slowdown=0.45)
    yield from _figures("all, resampled", _combine(resampled), most_slowdown=0.45)


def _find_log(folder: Path, name: str) -> Path:
    found = list(folder.glob(f"{name}*.swf*"))
    if len(found) != 1:
        raise RotaError(f"{folder} must have one file named {name}*.swf*, but has {len(found)}")
    return found[0]


def _compare(workload: Workload) -> Ratios:
    easy, predictive = _simulate(workload, "easy"), _simulate(workload, "predictive")
    return Ratios(*(predictive[name] / easy[name] for name in Ratios._fields))


def _simulate(workload: Workload, preset: str) -> dict[str, float]:
    schedule = replay(workload, read_settings(f"preset: {preset}".encode(), preset))
    if schedule.unplaced:
        raise RotaError(f"the preset {preset} left out jobs: {dict(schedule.unplaced)}")
    return schedule_metrics.measure(schedule.placed, workload.cpus)


def _combine(several: list[Ratios]) -> Ratios:
    return Ratios(*map(geometric_mean, zip(*several, strict=True)))


def _figures(name: str, ratios: Ratios, most_slowdown: float | None = None) -> Iterator[Figure]:
    detail = f"mean wait {ratios.mean_wait:.2f}, utilization {ratios.utilization:.3f}"
    yield Figure(f"{name}: slowdown", ratios.mean_bounded_slowdown, detail, at_most=most_slowdown)
    detail = f"99th percentile {ratios.p99_wait:.2f}"
    yield Figure(f"{name}: longest wait", ratios.max_wait, detail, at_most=1.5)
