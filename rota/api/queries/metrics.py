"""Builds rota's metrics in Prometheus's text format, each time that the head's gateway is scraped.

They do not go through Ray's metrics agent, which cannot start a series at 0, and which shows every
series to whoever may read any.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from rota.api.queries.dashboard import DashboardQueries
from rota.api.queries.store_reader import StoreReader
from rota.model.jobs.states import ENDED, LABELS, State
from rota.model.views.cluster import ClusterSummary
from rota.model.views.trends import WAIT_BOUNDS
from rota.store.queries import accounting, cluster_state
from rota.store.queries import metrics as queries

_PREFIX = "ray_rota_"

_OTHER = "other"
_BY_RESOURCE = ("path", "resource")
_UNFINISHED = [label for label in LABELS if label not in {state.label for state in ENDED}]
_OUTCOMES = [state.label for state in (*ENDED, State.ERROR)]
_HOST_STATES = ("up", "down", "draining", "drained", "cleaning", "failing")

_GAUGES = {
    "up": ("Whether the scheduler answers", ()),
    "jobs": ("Unfinished jobs", ("queue", "state")),
    "tasks": ("Unfinished tasks", ("queue", "state")),
    "hosts": ("Hosts", ("state",)),
    "cpus": ("CPUs of hosts that are not down", ()),
    "cpus_used": ("CPUs that jobs hold", ()),
    "gpus": ("GPUs of hosts that are not down", ()),
    "gpus_used": ("GPUs that jobs hold", ()),
    "slots": ("Slots of a queue", ("queue",)),
    "slots_used": ("Slots of a queue that are in use", ("queue",)),
    "share_target": ("Fraction of the cluster that a node of the share tree is due", ("path",)),
    "share_actual": ("Fraction of recent usage that a node of the share tree has had", ("path",)),
    "share_guaranteed": ("What a node of the share tree is guaranteed", _BY_RESOURCE),
    "share_used": ("What its running tasks hold", _BY_RESOURCE),
    "share_borrowed": ("What it holds beyond its guarantee", _BY_RESOURCE),
    "share_lent": ("What others hold of its guarantee", _BY_RESOURCE),
    "budget_hours": ("The hours that it may use in each period", _BY_RESOURCE),
    "budget_spent_hours": ("The hours that it has used in this period", _BY_RESOURCE),
}
_COUNTERS = {
    "starts": ("Tasks that have started", ()),
    "ends": ("Tasks that have ended", ("queue", "state")),
    "slot_seconds": ("CPUs times run time, of tasks that have ended", ("queue",)),
    "cpu_seconds": ("CPU time of tasks that have ended", ("queue",)),
    "cycles": ("Scheduling cycles, each with its commit", ()),
    "cycle_seconds": ("Time spent in cycles", ()),
    "commit_seconds": ("Time spent in commits", ()),
}

Labels = tuple[str, ...]
Series = Mapping[Labels, float]


class Metrics:
    def __init__(self, store_reader: StoreReader, dashboard: DashboardQueries) -> None:
        self._store_reader, self._dashboard = store_reader, dashboard
        self._reading = asyncio.Lock()
        self._record = 0  # the number of the last accounting record that has been counted
        self._totals: dict[str, float] = {}  # the scheduler's, as they were last seen
        self._counters: dict[str, dict[Labels, float]] = {
            name: {} if labels else {(): 0.0} for name, (_, labels) in _COUNTERS.items()
        }
        self._wait_bands: dict[str, list[int]] = {}  # by queue
        self._wait_seconds: dict[str, float] = defaultdict(float)

    async def start(self) -> None:
        """Makes the counters count the tasks that end from now on."""
        self._record = await self._store_reader.read(accounting.last_record)

    async def text(self, *, with_shares: bool) -> bytes:
        """The paths of the share tree are the only labels that name users and projects."""
        async with self._reading:
            summary = await self._dashboard.summary()
            queues = [*(await self._store_reader.read(cluster_state.settings)).queues, _OTHER]
            self._start_at_zero(queues)
            await self._count_ends(queues)
            gauges: dict[str, Series] = {"up": {(): summary is not None}}
            if summary is not None:
                self._follow_totals(summary)
                gauges |= _cluster_gauges(summary) | await self._job_gauges(queues)
                if with_shares:
                    gauges |= _share_gauges(summary)
            return generate_latest(_Families(list(self._families(gauges))))

    def _start_at_zero(self, queues: list[str]) -> None:
        """Prometheus misses the first rise of a series that it has not seen at 0."""
        for queue in queues:
            self._wait_bands.setdefault(queue, [0] * (len(WAIT_BOUNDS) + 1))
            for name in ("slot_seconds", "cpu_seconds"):
                self._add(name, (queue,), 0)
            for state in _OUTCOMES:
                self._add("ends", (queue, state), 0)

    async def _count_ends(self, queues: list[str]) -> None:
        ends, self._record = await self._store_reader.read(queries.ends_after, self._record)
        for each in ends:
            queue = each.queue if each.queue in queues else _OTHER
            self._add("ends", (queue, each.state), each.attempts)
            self._add("slot_seconds", (queue,), each.slot_seconds)
            self._add("cpu_seconds", (queue,), each.cpu_seconds)
            if each.wait_band is not None:
                self._wait_bands[queue][each.wait_band] += each.attempts
                self._wait_seconds[queue] += each.wait_seconds

    def _follow_totals(self, summary: ClusterSummary) -> None:
        """Adds the rise of the scheduler's counters, which start again at 0 when it restarts."""
        for name, total in summary.totals.items():
            before = self._totals.get(name, 0.0)
            self._add(name, (), total - before if total >= before else total)
        self._totals = summary.totals

    def _add(self, name: str, labels: Labels, amount: float) -> None:
        series = self._counters[name]
        series[labels] = series.get(labels, 0.0) + amount

    async def _job_gauges(self, queues: list[str]) -> dict[str, Series]:
        jobs: dict[Labels, float] = {(queue, state): 0 for queue in queues for state in _UNFINISHED}
        tasks = dict(jobs)
        for wanted, state, count, counts in await self._dashboard.cached_read(queries.queued):
            queue = wanted if wanted in queues else _OTHER
            jobs[queue, state] += count
            for each in (each for each in State if each not in ENDED):
                tasks[queue, each.label] += count * counts[each]
        return {"jobs": jobs, "tasks": tasks}

    def _families(self, gauges: dict[str, Series]) -> Iterator[Metric]:
        for kind, table, found in (
            (GaugeMetricFamily, _GAUGES, gauges),
            (CounterMetricFamily, _COUNTERS, self._counters),
        ):
            for name, series in found.items():
                description, label_names = table[name]
                family = kind(_PREFIX + name, description, labels=label_names)
                for labels, value in series.items():
                    family.add_metric(labels, float(value))
                yield family

        waits = HistogramMetricFamily(
            f"{_PREFIX}wait_seconds", "From submission to the first start", labels=["queue"]
        )
        bounds = [*(str(float(bound)) for bound in WAIT_BOUNDS), "+Inf"]
        for queue, bands in self._wait_bands.items():
            buckets = list(zip(bounds, accumulate(bands), strict=True))
            waits.add_metric([queue], buckets, self._wait_seconds[queue])
        yield waits


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _cluster_gauges(summary: ClusterSummary) -> dict[str, Series]:
    states = Counter(host["state"] for host in summary.hosts)
    gauges: dict[str, Series] = {}
    gauges["hosts"] = {(state,): states[state] for state in (*_HOST_STATES, *states)}
    for name in ("cpus", "cpus_used", "gpus", "gpus_used"):
        gauges[name] = {(): sum(host[name] for host in summary.hosts if host["state"] != "down")}
    gauges["slots"] = {(queue.name,): queue.slots for queue in summary.queues}
    gauges["slots_used"] = {(queue.name,): queue.slots_used for queue in summary.queues}
    return gauges


def _share_gauges(summary: ClusterSummary) -> dict[str, Series]:
    rows = summary.shares
    budgets = {(row.path, name): each for row in rows for name, each in row.budget.items()}
    # Only the resources that somebody is guaranteed have series, since each user adds to them.
    guaranteed = [(row, name) for row in rows for name in row.borrowed]
    return {
        "share_guaranteed": {
            (row.path, name): row.guarantee.get(name, 0) for row, name in guaranteed
        },
        "share_used": {(row.path, name): row.used[name] for row, name in guaranteed},
        "share_borrowed": {(row.path, name): row.borrowed[name] for row, name in guaranteed},
        "share_lent": {(row.path, name): row.lent[name] for row, name in guaranteed},
        "budget_hours": {labels: each.hours for labels, each in budgets.items()},
        "budget_spent_hours": {labels: each.spent for labels, each in budgets.items()},
        "share_target": {(row.path,): row.target for row in summary.shares},
        "share_actual": {(row.path,): row.actual for row in summary.shares},
    }
