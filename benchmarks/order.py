"""What it costs to start one job among 1,000 users, with 100,000 pending beside 1,000."""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.rig import Figure
from rota.model.events import Submit
from rota.model.jobs import JobSpec, Request
from rota.model.people import Caller
from tests.support.scenario import Scenario

USERS = 1000
STARTS = 3000
CONFIGS = {
    "the default order": "",
    "Grid Engine's": "{order: {weights: {}}, shares: {rule: gridengine}, urgency: {cpus: 1000}}",
}


def measure() -> Iterator[Figure]:
    for name, config in CONFIGS.items():
        few, many = (1e6 * _cost_of_a_start(pending, config) for pending in (1000, 100_000))
        detail = f"{many:.0f} us against {few:.0f} us"
        yield Figure(f"start, 100,000 / 1,000, {name}", many / few, detail, at_most=2)


def _cost_of_a_start(pending: int, config: str) -> float:
    """An end, the cycle that follows and their commit, through the real state machine and store."""
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(Path(folder))
        with closing(scenario.store):
            scenario.configure(config)
            scenario.add_host(cpus=16)
            chance = random.Random(0)
            scenario.set_usage(**{f"user{n}": 1000 * chance.random() for n in range(USERS)})
            for number in range(pending + 16):
                _queue(scenario, f"user{number % USERS}")
            scenario.commit()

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
    spec = JobSpec(user, "job", b"", Request())
    scenario.state.command(Submit(Caller(user), spec), scenario.now)
