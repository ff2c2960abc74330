"""Ready queues, and the walk that visits their jobs in order of rank.

A ready queue keeps one bucket of jobs for each category. A walk that has given up on a category can
therefore skip all of its jobs at once.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter

from msgspec import Struct

from rota.model.jobs.job import Job
from rota.policies.order.job_categories import Category
from rota.policies.order.ranking import Rank

Arrival = tuple[int, int]


def arrival(job: Job) -> Arrival:
    return job.spec.arrival_rank or job.id, job.id


class Bucket(Struct, eq=False):
    queue: ReadyQueue
    category: Category
    jobs: list[Job]  # by arrival
    head: Arrival  # that of its first job
    gone: int = 0  # So many jobs at the front have left. They are deleted in batches.

    def after(self, job: Job) -> Job | None:
        if job is self.jobs[-1]:
            return None
        position = bisect_right(self.jobs, arrival(job), self.gone, key=arrival)
        return self.jobs[position] if position < len(self.jobs) else None


_head = attrgetter("head")


class ReadyQueue(Struct, eq=False):
    key: Hashable
    buckets: dict[Category, Bucket] = {}
    ordered: list[Bucket] = []  # by the arrival of their first jobs
    entry: Entry | None = None

    @property
    def first(self) -> Job:
        bucket = self.ordered[0]
        return bucket.jobs[bucket.gone]

    def add(self, job: Job, category: Category) -> Bucket:
        bucket, arrived = self.buckets.get(category), arrival(job)
        if bucket is None:
            bucket = self.buckets[category] = Bucket(self, category, [job], arrived)
        elif arrived > bucket.head:
            insort(bucket.jobs, job, bucket.gone, key=arrival)
            return bucket
        else:
            self.ordered.remove(bucket)
            bucket.jobs.insert(bucket.gone, job)
            bucket.head = arrived
        if self.ordered and arrived < self.ordered[-1].head:
            insort(self.ordered, bucket, key=_head)
        else:
            self.ordered.append(bucket)
        return bucket

    def remove(self, job: Job, bucket: Bucket) -> None:
        jobs = bucket.jobs
        if jobs[bucket.gone] is not job:
            del jobs[bisect_left(jobs, arrival(job), bucket.gone, key=arrival)]
            return
        self.ordered.remove(bucket)
        bucket.gone += 1
        if bucket.gone == len(jobs):
            del self.buckets[bucket.category]
            return
        if 2 * bucket.gone >= len(jobs):
            del jobs[: bucket.gone]
            bucket.gone = 0
        bucket.head = arrival(jobs[bucket.gone])
        insort(self.ordered, bucket, key=_head)


Entry = tuple[Rank, int, ReadyQueue]


class _Cursor(Struct, eq=False):
    """A walk's position in one ready queue."""

    queue: ReadyQueue
    reached: Arrival | None = None  # Buckets that begin up to here have been visited.
    followers: list[tuple[Arrival, Job, Bucket]] = []  # the next after each skipped job

    def next(self, wanted: set[Category]) -> tuple[Job, Bucket] | None:
        followers, ordered = self.followers, self.queue.ordered
        while followers and not (followers[0][2].category in wanted and followers[0][1].ready):
            _, job, bucket = heapq.heappop(followers)
            if bucket.category in wanted and (follower := bucket.after(job)) is not None:
                heapq.heappush(followers, (arrival(follower), follower, bucket))
        if not self.queue.buckets.keys().isdisjoint(wanted):
            begin = 0 if self.reached is None else bisect_right(ordered, self.reached, key=_head)
            for bucket in ordered[begin:] if begin else ordered:
                if bucket.category in wanted:
                    if followers and followers[0][0] < bucket.head:
                        break
                    return bucket.jobs[bucket.gone], bucket
        return followers[0][1:] if followers else None


class Walk:
    """`next` returns the same job until it leaves the backlog, is skipped, or is not wanted."""

    def __init__(
        self,
        order: Sequence[Entry],
        wanted: set[Category],
        rank: Callable[[Job], Rank],
        is_capped: Callable[[str], bool] | None,
        outdated: dict[ReadyQueue, None],
    ) -> None:
        self.wanted = wanted  # The caller removes the categories that it gives up on.
        self._order, self._position = order, 0
        self._rank, self._is_capped, self._outdated = rank, is_capped, outdated
        self._cursors: list[tuple[Rank, int, _Cursor]] = []

    def next(self) -> tuple[Job, Category] | None:
        cursors, order = self._cursors, self._order
        while True:
            has_more = self._position < len(order)
            if has_more and (not cursors or order[self._position][0] <= cursors[0][0]):
                entered, serial, queue = order[self._position]
                self._position += 1
                heapq.heappush(cursors, (entered, serial, _Cursor(queue)))
                continue
            if not cursors:
                return None

            entered, serial, cursor = cursors[0]
            found = cursor.next(self.wanted)
            if found is None or (self._is_capped and self._is_capped(found[0].spec.user)):
                heapq.heappop(cursors)
                continue
            job, bucket = found
            if (has_more or len(cursors) > 1) and (rank := self._rank(job)) > entered:
                heapq.heapreplace(cursors, (rank, serial, cursor))
                if job is cursor.queue.first:
                    self._outdated[cursor.queue] = None
                is_still_first = cursors[0][2] is cursor
                if not is_still_first or (has_more and order[self._position][0] <= rank):
                    continue
            self._current = job, bucket
            return job, bucket.category

    def stop(self) -> None:
        """Makes `next` find no more jobs."""
        self._order, self._cursors = (), []

    def skip(self) -> None:
        """Moves past the job that `next` returned last. Later jobs of its category still come."""
        (job, bucket), cursor = self._current, self._cursors[0][2]
        if cursor.followers and cursor.followers[0][1] is job:
            heapq.heappop(cursor.followers)
        else:
            cursor.reached = arrival(job)
        if (follower := bucket.after(job)) is not None:
            heapq.heappush(cursor.followers, (arrival(follower), follower, bucket))
