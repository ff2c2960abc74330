"""The jobs that have a task ready to start, in order.

They sit in buckets of jobs that differ only in their arrival, and only the heads compete. A start
makes its owner's rank worse, which a heap can find out lazily. Whatever makes a rank better counts
from the next round, which ranks every head afresh. A round comes once the changes since the last
have paid for it, so a small cluster has one in every cycle, and a large one a bounded cost.
"""

import heapq
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping

from rota.model.jobs import Job, JobSpec, Request
from rota.model.people import Account
from rota.model.priority import Breakdown, OrderFunction, ShareRow
from rota.model.settings import Settings
from rota.model.states import on_hosts
from rota.model.units import Moment, Seconds
from rota.policies.decay import expected_rate
from rota.policies.owners import Owners
from rota.policies.ranking import Rank, Ranking

_HEADS_FOR_EACH_CHANGE = 4
_ALWAYS_AFFORDABLE = 32  # heads
_LONGEST_ROUND: Seconds = 5.0
_UNRANKED: Rank = (), 0  # it comes first, and so is ranked at the next look


class _Bucket:
    __slots__ = ("entry", "jobs", "key")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.jobs: list[tuple[int, int]] = []  # a heap of places and ids, some of them outdated
        self.entry: _Entry | None = None  # the one in its category's heap that counts


_Entry = tuple[Rank, int, _Bucket]


class _Category:
    __slots__ = ("buckets", "heads")

    def __init__(self) -> None:
        self.buckets: dict[Hashable, _Bucket] = {}
        self.heads: list[_Entry] = []


class Backlog:
    def __init__(self, settings: Settings, plug_in: OrderFunction | None = None) -> None:
        self._settings = settings
        self._cap = settings.caps.running_per_user
        self.owners = Owners(settings)
        self.ranking = Ranking(settings, self.owners, plug_in)
        self._categories: dict[Request, _Category] = {}
        self._ready: OrderedDict[int, Job] = OrderedDict()  # the longest waiter first
        self._parked: dict[str, list[tuple[_Category, _Bucket]]] = {}  # of users at their cap
        self._newcomers: set[int] = set()
        self._entries = 0
        self._round_size = 0
        self._changes = 1

    def __iter__(self) -> Iterator[Request]:
        return iter(list(self._categories))

    def longest_waiting(self) -> Iterator[Job]:
        return iter(self._ready.values())

    def is_capped(self, user: str) -> bool:
        return self._cap is not None and self.owners.user_running(user) >= self._cap

    def update(self, job: Job, *, is_newcomer: bool = False) -> None:
        """Call this whenever a task of the job has changed its state."""
        self._set_running(job, on_hosts(job.tasks.counts), job.slots)
        if not job.ready:
            self._discard(job)
            return
        if is_newcomer:
            self._newcomers.add(job.id)
        if job.id not in self._ready:
            self._ready[job.id] = job
            self._file(job)

    def respecify(self, job: Job, spec: JobSpec) -> None:
        """Change a job's spec. It has waited no less for that."""
        self._set_running(job, 0, 0)
        if job.id in self._ready:
            self.owners.step_out(job)
        job.spec = spec
        self.ranking.forget_answers()
        if job.id in self._ready:
            self._file(job)
        self.update(job, is_newcomer=True)

    def _set_running(self, job: Job, tasks: int, slots: int) -> None:
        if not self.owners.set_running(job, tasks, slots):
            return
        self._changes += 1
        if job.spec.user in self._parked and not self.is_capped(job.spec.user):
            for category, bucket in self._parked.pop(job.spec.user):
                if category.buckets.get(bucket.key) is bucket and bucket.entry is None:
                    self._enter(category, bucket, _UNRANKED)

    def _file(self, job: Job) -> None:
        self._changes += 1
        self.owners.line_up(job)
        if (category := self._categories.get(job.spec.request)) is None:
            category = self._categories[job.spec.request] = _Category()
        if (bucket := category.buckets.get(key := self.ranking.bucket(job))) is None:
            bucket = category.buckets[key] = _Bucket(key)
        heapq.heappush(bucket.jobs, (job.place, job.id))
        if bucket.jobs[0][1] == job.id:
            self._enter(category, bucket, _UNRANKED)

    def _discard(self, job: Job) -> None:
        if self._ready.pop(job.id, None) is not None:
            self._changes += 1
            self.owners.step_out(job)
            self._newcomers.discard(job.id)

    def _enter(self, category: _Category, bucket: _Bucket, rank: Rank) -> None:
        self._entries += 1
        bucket.entry = rank, self._entries, bucket
        heapq.heappush(category.heads, bucket.entry)

    def take_newcomer(self, job: Job) -> bool:
        """True once for each time that it was updated as a newcomer."""
        is_new = job.id in self._newcomers
        self._newcomers.discard(job.id)
        return is_new

    def head(self, request: Request) -> tuple[Rank, Job] | None:
        """The first job of a category whose user is not at their cap."""
        category = self._categories.get(request)
        while category is not None and category.heads:
            entered, _, bucket = entry = category.heads[0]
            job = self._first_in(bucket, request) if bucket.entry is entry else None
            if job is not None and not self.is_capped(job.spec.user):
                if (rank := self.ranking.rank(job)) <= entered:
                    return rank, job
                heapq.heappop(category.heads)
                self._enter(category, bucket, rank)
                continue

            heapq.heappop(category.heads)
            if bucket.entry is entry:
                bucket.entry = None
                if job is None:
                    del category.buckets[bucket.key]
                else:
                    self._parked.setdefault(job.spec.user, []).append((category, bucket))

        if category is not None and not category.buckets:
            del self._categories[request]
        return None

    def _first_in(self, bucket: _Bucket, request: Request) -> Job | None:
        while bucket.jobs:
            place, job_id = bucket.jobs[0]
            job = self._ready.get(job_id)
            is_current = job is not None and job.place == place and job.spec.request == request
            if job is not None and is_current and self.ranking.bucket(job) == bucket.key:
                return job
            heapq.heappop(bucket.jobs)
        return None

    def note_start(self, job: Job, expected: Seconds, now: Moment) -> None:
        """Charge a task until the share tree has seen it, so that no owner takes a whole cycle."""
        self.ranking.note_start(job)
        job.progress.waiting_since = now
        if job.id in self._ready:
            self._ready.move_to_end(job.id)
        if self._settings.shares.rule != "gridengine":  # that rule counts running tasks instead
            need = job.spec.request.resources
            rate = expected_rate(need.cpus, need.gpus, need.memory, self._settings.shares.usage)
            for node in self.owners.of(job).leaf.line:
                node.usage += rate * expected

    def set_usage(self, usage: Mapping[Account, float]) -> None:
        self.owners.tree.set_usage(usage)
        self._changes += self._round_size + 1

    def refresh(self, slots: int, now: Moment) -> None:
        """Begin a new round if one is due. `slots` is the size of the cluster."""
        paid_for = (
            _ALWAYS_AFFORDABLE + self._changes * _HEADS_FOR_EACH_CHANGE if self._changes else -1
        )
        if paid_for < self._round_size and abs(now - self.ranking.now) < _LONGEST_ROUND:
            return

        heads = []
        for request, category in self._categories.items():
            for bucket in list(category.buckets.values()):
                if (job := self._first_in(bucket, request)) is None:
                    del category.buckets[bucket.key]
                else:
                    heads.append((category, bucket, job))
        self.ranking.begin_round([job for _, _, job in heads], slots, now)
        self._rank_all(heads)
        if self.ranking.failure is not None:
            self._rank_all(heads)  # those before the failure are in the plug-in's order
        self._changes = 0
        self._round_size = len(heads) + len(self.owners.running) + len(self.owners.sharing)

    def _rank_all(self, heads: list[tuple[_Category, _Bucket, Job]]) -> None:
        self._parked.clear()
        for category in self._categories.values():
            category.heads.clear()
        for category, bucket, job in heads:
            self._enter(category, bucket, self.ranking.rank(job))

    def breakdown(self, job: Job) -> Breakdown:
        return self.ranking.breakdown(job, job.id in self._ready)

    def share_rows(self) -> list[ShareRow]:
        heads = (
            self._first_in(bucket, request)
            for request, category in self._categories.items()
            for bucket in category.buckets.values()
        )
        jobs = [*filter(None, heads), *(job for job, _ in self.owners.running.values())]
        return self.owners.tree.rows([self.owners.of(job).leaf for job in jobs])
