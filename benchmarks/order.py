"""What it costs to start one job among 1,000 users, with 100,000 pending beside 1,000."""

import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import mean

from benchmarks.rig import Figure
from rota.model.jobs.job import JobSpec, ResourceRequest
from rota.model.messages.events import Submit
from rota.model.users import Caller
from tests.support.scenario import Scenario

USERS = 1000
SLOTS = 16
ROUNDS, STARTS = 20, 300
CONFIGS = {
    "the default order": "",
    "Grid Engine's": "{order: {weights: {}}, shares: {rule: gridengine}, urgency: {cpus: 1000}}",
}


def measure() -> Iterator[Figure]:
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
