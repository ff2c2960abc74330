"""Who goes next: the highest priority, then the least decayed usage, then the first to arrive.

Ready jobs sit in one bucket for each category and user. Only the heads of the buckets compete, so
finding the next job does not depend on how many wait behind them.
"""

import heapq
from collections.abc import Iterator

from rota.model.jobs import Job, Request

Rank = tuple[int, float, int]  # lower goes first


class _Category:
    """The ready jobs with one request. Both kinds of heap drop outdated entries lazily."""

    __slots__ = ("buckets", "entered", "heads")

    def __init__(self) -> None:
        self.buckets: dict[str, list[tuple[int, int]]] = {}  # by user: (-priority, job id)
        self.heads: list[tuple[Rank, str]] = []
        self.entered: dict[str, Rank] = {}  # by user: the entry of `heads` that counts

    def enter(self, user: str, rank: Rank) -> None:
        self.entered[user] = rank
        heapq.heappush(self.heads, (rank, user))


class Backlog:
    """The jobs that have a task ready to start."""

    def __init__(self) -> None:
        self._categories: dict[Request, _Category] = {}
        self._ready: dict[int, Job] = {}
        self._newcomers: set[int] = set()
        self._usage: dict[str, float] = {}

    def __iter__(self) -> Iterator[Request]:
        return iter(list(self._categories))

    def rank(self, job: Job) -> Rank:
        return -job.spec.priority, self._usage.get(job.spec.user, 0.0), job.id

    def add(self, job: Job, *, is_newcomer: bool = False) -> None:
        if is_newcomer:
            self._newcomers.add(job.id)
        if job.id in self._ready:
            return
        self._ready[job.id] = job
        spec = job.spec
        category = self._categories.get(spec.request)
        if category is None:
            category = self._categories[spec.request] = _Category()
        heapq.heappush(category.buckets.setdefault(spec.user, []), (-spec.priority, job.id))

        rank = self.rank(job)
        if spec.user not in category.entered or rank < category.entered[spec.user]:
            category.enter(spec.user, rank)

    def discard(self, job: Job) -> None:
        self._ready.pop(job.id, None)
        self._newcomers.discard(job.id)

    def take_newcomer(self, job: Job) -> bool:
        """True once for each time that it was added as a newcomer."""
        is_new = job.id in self._newcomers
        self._newcomers.discard(job.id)
        return is_new

    def head(self, request: Request) -> Job | None:
        """The first job of a category."""
        category = self._categories.get(request)
        if category is None:
            return None

        # An entry's rank is never worse than the true one, so one that is true is the best.
        while category.heads:
            rank, user = category.heads[0]
            if category.entered.get(user) is not rank:
                heapq.heappop(category.heads)
                continue
            job = self._first_in(category.buckets[user], request)
            if job is not None and self.rank(job) == rank:
                return job
            heapq.heappop(category.heads)
            if job is None:
                del category.buckets[user], category.entered[user]
            else:
                category.enter(user, self.rank(job))

        del self._categories[request]
        return None

    def _first_in(self, bucket: list[tuple[int, int]], request: Request) -> Job | None:
        while bucket:
            urgency, job_id = bucket[0]
            job = self._ready.get(job_id)
            if job is not None and job.spec.priority == -urgency and job.spec.request == request:
                return job
            heapq.heappop(bucket)
        return None

    def charge(self, user: str, amount: float) -> None:
        """Add usage that the share tree has not seen yet."""
        self._usage[user] = self._usage.get(user, 0.0) + amount

    def set_usage(self, usage: dict[str, float]) -> None:
        self._usage = dict(usage)
        for category in self._categories.values():
            category.heads.clear()
            for user, (urgency, _, job_id) in list(category.entered.items()):
                category.enter(user, (urgency, usage.get(user, 0.0), job_id))
