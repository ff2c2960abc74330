"""rota's metrics, set by the head's gateway so that they cost the scheduler next to nothing.

Every label's values come from the settings or from a fixed list, so there are never many series.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from ray.util import metrics

from rota.actors.library import Library
from rota.actors.panorama import Panorama
from rota.model.states import ENDED, LABELS, State
from rota.model.trends import WAIT_BOUNDS
from rota.model.views import Glance
from rota.store import accounting, panorama

_EVERY = 5.0  # Ray drops a gauge that is not set again within some 20 s
_REST = 50  # times as long as counting the jobs took
_MOST_SHARES = 50
_OTHER = "other"
_UNFINISHED = [label for label in LABELS if label not in {state.label for state in ENDED}]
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
    "share_target": ("A part of the share tree's due, of 1", ("path",)),
    "share_actual": ("Its part of recent usage, of 1", ("path",)),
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

log = logging.getLogger(__name__)


class Metrics:
    def __init__(self, library: Library, view: Panorama) -> None:
        self._library, self._view = library, view
        self._gauges = {
            name: metrics.Gauge(f"rota_{name}", *rest) for name, rest in _GAUGES.items()
        }
        self._counters = {
            name: metrics.Counter(f"rota_{name}", *rest) for name, rest in _COUNTERS.items()
        }
        self._waits = metrics.Histogram(
            "rota_wait_seconds", "From submission to start", list(WAIT_BOUNDS), ("queue",)
        )
        self._totals: dict[str, float] = {}
        self._record = 0
        self._queued: list[tuple[str, str, int, list[int]]] = []
        self._count_at = 0.0

    async def publish(self) -> None:
        self._record = await self._library.read(accounting.last_record)
        while True:
            try:
                await self._publish_once()
            except Exception:  # it is no reason to restart the gateway
                log.exception("cannot set the metrics")
            await asyncio.sleep(_EVERY)

    async def _publish_once(self) -> None:
        glance = await self._view.glance()
        self._set("up", {(): glance is not None})
        if glance is not None:
            queues = [each["name"] for each in glance.queues]
            self._set_cluster(glance)
            await self._set_jobs(queues)
            await self._count_ends(queues)
            self._follow_totals(glance)

    def _set_cluster(self, glance: Glance) -> None:
        states = Counter(host["state"] for host in glance.hosts)
        self._set("hosts", {(state,): states[state] for state in {*_HOST_STATES, *states}})
        for name in ("cpus", "cpus_used", "gpus", "gpus_used"):
            self._set(
                name, {(): sum(host[name] for host in glance.hosts if host["state"] != "down")}
            )
        for name in ("slots", "slots_used"):
            self._set(name, {(queue["name"],): queue[name] for queue in glance.queues})
        rows = sorted(glance.shares, key=lambda row: (row.path.count("/"), -row.usage))[
            :_MOST_SHARES
        ]
        self._set("share_target", {(row.path,): row.target for row in rows})
        self._set("share_actual", {(row.path,): row.actual for row in rows})

    async def _set_jobs(self, queues: list[str]) -> None:
        if (began := time.monotonic()) >= self._count_at:
            self._queued = await self._library.read(panorama.queued)
            self._count_at = began + _REST * (time.monotonic() - began)
        jobs: dict[Labels, float] = {
            (queue, state): 0 for queue in (*queues, _OTHER) for state in _UNFINISHED
        }
        tasks = dict(jobs)
        for wanted, state, count, counts in self._queued:
            queue = wanted if wanted in queues else _OTHER
            jobs[queue, state] += count
            for each in (each for each in State if each not in ENDED):
                tasks[queue, each.label] += count * counts[each]
        self._set("jobs", jobs)
        self._set("tasks", tasks)

    async def _count_ends(self, queues: list[str]) -> None:
        while ends := await self._library.read(panorama.ends_after, self._record):
            sums: dict[tuple[str, Labels], float] = defaultdict(float)
            for _, own, state, wait, held, used in ends:
                queue = own if own in queues else _OTHER
                sums["ends", (queue, state)] += 1
                sums["slot_seconds", (queue,)] += held
                sums["cpu_seconds", (queue,)] += used
                self._waits.observe(wait, {"queue": queue})
            for (name, labels), amount in sums.items():
                self._add(name, labels, amount)
            self._record = ends[-1][0]

    def _follow_totals(self, glance: Glance) -> None:
        """The scheduler's own start again from 0 when it restarts."""
        for name, total in glance.totals.items():
            before = self._totals.get(name, 0.0)
            self._add(name, (), total - before if total >= before else total)
        self._totals = glance.totals

    def _set(self, name: str, values: Mapping[Labels, float]) -> None:
        for labels, value in values.items():
            self._gauges[name].set(float(value), dict(zip(_GAUGES[name][1], labels, strict=True)))

    def _add(self, name: str, labels: Labels, amount: float) -> None:
        if amount > 0:
            self._counters[name].inc(amount, dict(zip(_COUNTERS[name][1], labels, strict=True)))
