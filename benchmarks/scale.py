"""A million waiting jobs on 10,000 simulated hosts, through the real state machine and store."""

import random
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import count, product
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

import psutil

from benchmarks.array import xargs_rate
from benchmarks.rig import Figure
from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.job import JobSpec
from rota.model.jobs.launch import digest
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.messages.events import DecayedUsage, Submit
from rota.model.messages.store_changes import Snapshot
from rota.model.settings.queues import BackfillSettings
from rota.model.settings.site import Settings
from rota.model.users import Caller
from rota.simulator.simulated_cluster import SimulatedCluster
from rota.store import schema
from rota.store.maintenance import compact_copy
from rota.store.writer import Store

HOSTS, PENDING, USERS = 10_000, 1_000_000, 1000
CPUS, GIB = 16, 1 << 30
# On a clock of real hours, each end on the small cluster would bring a new round of ranking just
# because time had passed. That would flatter the large one.
HOUR = 0.1
SETTINGS = Settings(backfill=BackfillSettings(offset=HOUR / 60))
CATEGORIES = list(product((1, 2, 4, 8, 16), (1, 2, 3, 4), [n * HOUR for n in range(1, 26)]))
ROUNDS, SINGLE_ENDS, BATCHES, BATCH = 10, 200, 20, 100


class Rig:
    """Every end is followed by a submit, so the backlog keeps its size."""

    def __init__(self, path: str, hosts: int) -> None:
        schema.create(path := str(Path(path).resolve()))
        self.store = Store(path)
        self.now, self.started, self.longest_pause = 1e3, 0, 0.0
        self._chance, self._numbers = random.Random(0), count(1)
        self.machine = SimulatedCluster(
            Snapshot(SETTINGS),
            lambda order: (order.time_limit or 0) * self._chance.uniform(0.1, 1),
            self.now,
            self.store,
        )
        self.state = self.machine.state
        for number in range(hosts):
            self.machine.connect(HostInfo(f"node{number}", CPUS, 4 * CPUS * GIB), self.now)
        self._usage = {(f"user{n}", ""): 1e4 * self._chance.random() for n in range(USERS)}
        self.tell_usage()

    def tell_usage(self) -> None:
        """As the share tree does each second. What starts was charged meanwhile is kept."""
        tree = self.state.tables.jobs.backlog.owners.tree
        usage = {key: tree.leaf(key).usage or first for key, first in self._usage.items()}
        self.state.notify(DecayedUsage(next(self._numbers), usage), self.now)

    def submit(self, jobs: int) -> None:
        """Each has a name and a launch of its own, and its own copy of all else."""
        for _ in range(jobs):
            number, user = next(self._numbers), f"user{self._chance.randrange(USERS)}"
            cpus, memory, limit = self._chance.choice(CATEGORIES)
            request = ResourceRequest(Resources(cpus, cpus * memory * GIB), float(limit))
            spec = JobSpec(user, f"job-{number}", digest(b"%d" % number), request)
            self.state.command(Submit(Caller(user, frozenset({"staff"})), spec), self.now)

    def fill(self, pending: int) -> None:
        while (lacking := pending - len(self.state.tables.jobs.backlog)) > 0:
            self.submit(min(lacking, 1000))
            self.now += HOUR / 1e5
            self.settle()

    def settle(self) -> None:
        while True:
            began = time.perf_counter()
            changes = self.state.advance(self.now)
            self.store.commit(changes, {}, self.now)
            self.state.committed()
            self.longest_pause = max(self.longest_pause, time.perf_counter() - began)
            self.started += sum(attempt is not None for attempt in changes.attempts.values())
            self.machine.apply_orders(changes, self.now)
            if self.state.next_deadline != 0:
                return

    def turn_over(self, ends: int, cycles: int) -> tuple[float, float, int]:
        """CPU seconds, seconds and starts, for so many cycles with so many ends each."""
        cpu = wall = 0.0
        starts, backlog = 0, self.state.tables.jobs.backlog
        pending = len(backlog)
        self.tell_usage()
        for _ in range(cycles):
            before = self.started
            began = time.process_time(), time.perf_counter()
            for _ in range(ends):
                self.now = max(self.now, self.machine.next_end)
                self.machine.report_ends(self.now)
            self.settle()
            cpu, wall = cpu + time.process_time() - began[0], wall + time.perf_counter() - began[1]
            starts += self.started - before
            self.submit(pending - len(backlog))
            self.settle()
        return cpu, wall, starts


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        small, large = Rig("small.db", 100), Rig("large.db", HOSTS)
        small.fill(1000), small.turn_over(1, 2000)
        large.fill(PENDING // 4)
        quarter, used_at_quarter = _reload_time(large), _memory()
        large.fill(PENDING)
        each = (_memory() - used_at_quarter) / (PENDING * 3 / 4)
        yield Figure("KB of memory for a pending job", each / 1000, "", at_most=1)

        whole = _reload_time(large)
        detail = f"{1e6 * whole:.1f} us against {1e6 * quarter:.1f} us"
        yield Figure(
            "reload, each of 1,000,000 / 250,000 jobs", whole / quarter, detail, at_most=1.25
        )

        large.turn_over(BATCH, 200)  # until starts and ends are mixed as they stay
        large.longest_pause = 0.0
        rounds = [
            [rig.turn_over(1, SINGLE_ENDS)[0] for rig in (small, large)] for _ in range(ROUNDS)
        ]
        few, many = (1e6 * mean(costs) / SINGLE_ENDS for costs in zip(*rounds, strict=True))
        yield Figure(
            "an end and its starts, large / small",
            many / few,
            f"{many:.0f} us against {few:.0f} us",
            at_most=3,
        )

        rates = []
        for _ in range(3):
            _, seconds, starts = large.turn_over(BATCH, BATCHES)
            rates.append((starts / seconds, xargs_rate(3000)))
        detail = "; ".join(f"{ours:,.0f}/s against {theirs:,.0f}/s" for ours, theirs in rates)
        yield Figure("jobs placed / xargs", median(a / b for a, b in rates), detail, at_least=1)
        busy = 1 - large.state.tables.hosts.index.free_cpus / (HOSTS * CPUS)
        yield Figure("longest pause, in seconds", large.longest_pause, f"{busy:.1%} of CPUs busy")
        small.store.close(), large.store.close()


def _memory() -> int:
    return psutil.Process().memory_info().rss


def _reload_time(rig: Rig) -> float:
    """For each unfinished job, in a new process, from a copy of the store."""
    copy = Path("copy.db").resolve()
    copy.unlink(missing_ok=True)
    compact_copy.write(rig.store._database, str(copy))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_reload, str(copy), rig.now).result()


def _reload(path: str, now: float) -> float:
    began, store = time.process_time(), Store(path)
    snapshot = store.load()
    SimulatedCluster(snapshot, lambda _: 0.0, now, store).state.advance(now)
    seconds = time.process_time() - began
    store.close()
    return seconds / len(snapshot.jobs)
