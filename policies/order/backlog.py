"""Keeps the jobs that have a task ready to start, in order of rank.

Jobs that the order tells apart only by arrival share a ready queue, and only the queues' first jobs
are ranked. A start makes its owner's rank worse, which a walk notices as it goes. Anything that
makes a rank better counts from the next re-ranking of all queues. That comes once there has been a
change for each queue to rank, so a small cluster re-ranks in every cycle and a large one pays a
bounded cost for each change.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping

from rota.model.jobs.job import Job, JobSpec
from rota.model.jobs.request import Resources
from rota.model.jobs.states import count_on_hosts
from rota.model.priority import Breakdown, OrderFunction, ShareRow
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.model.users import Account
from rota.policies.order.job_categories import Category
from rota.policies.order.job_owners import Owners
from rota.policies.order.predictive import Predictor
from rota.policies.order.ranking import Ranking
from rota.policies.order.ready_queues import Bucket, Entry, ReadyQueue, Walk
from rota.policies.order.usage_decay import expected_rate

_ALWAYS_AFFORDABLE = 32  # So many ready queues are re-ranked after any change.
_RERANK_INTERVAL: Seconds = 5.0


class Backlog:
    def __init__(
        self,
        settings: Settings,
        categorize: Callable[[JobSpec], Category],
        plug_in: OrderFunction | None = None,
        predictor: Predictor | None = None,
    ) -> None:
        self._settings = settings
        self._categorize = categorize
        self._cap = settings.caps.running_per_user
        self.owners = Owners(settings)
        self.ranking = Ranking(settings, self.owners, plug_in, predictor)
        self.categories: dict[Category, int] = {}  # each with its number of buckets
        self._queues: dict[Hashable, ReadyQueue] = {}
        self._order: list[Entry] = []  # No ready queue ranks better than its entry here.
        self._outdated: dict[ReadyQueue, None] = {}
        self._entries = 0
        # The longest waiter comes first. A plain dict is smaller, but slow to read from the front.
        self._ready: dict[Job, Bucket] = OrderedDict() if settings.order.max_starve else {}
        self.newly_ready: set[Job] = set()  # They may outrank look-ahead that is on the hosts.
        self.has_category_changes = False  # A cycle clears this, and runs again if it is set.
        self._walk: Walk | None = None
        self._rerank_cost = 0
        self._changes = 1

    def __len__(self) -> int:
        return len(self._ready)

    def longest_waiting(self) -> Iterator[Job]:
        return iter(self._ready)

    def category(self, job: Job) -> Category:
        return self._ready[job].category

    def is_capped(self, user: str) -> bool:
        return self._cap is not None and self.owners.user_running(user) >= self._cap

    def update(self, job: Job, *, is_newly_ready: bool = False) -> None:
        """Call this whenever a task of the job has changed its state."""
        self._changes += self.owners.set_running(job, count_on_hosts(job.tasks.counts), job.slots)
        if not job.ready:
            self.discard(job)
            return
        if is_newly_ready:
            self.newly_ready.add(job)
        if job not in self._ready:
            self._enqueue(job)

    def set_spec(self, job: Job, spec: JobSpec) -> None:
        """Changes a job's spec. The job keeps the time that it has waited."""
        self._changes += self.owners.set_running(job, 0, 0)
        if (bucket := self._ready.get(job)) is not None:
            self._dequeue(job, bucket)
        job.spec = spec
        self.ranking.clear_plug_in_keys()
        if bucket is not None:
            self._enqueue(job)
        self.update(job, is_newly_ready=True)

    def change_category(self, job: Job) -> None:
        """Call this when a job's next task has another request. It ends a walk in progress."""
        if job.ready and (bucket := self._ready.get(job)) is not None:
            self._dequeue(job, bucket)
            self._enqueue(job)
            self.has_category_changes = True
            if self._walk is not None:
                self._walk.stop()

    def discard(self, job: Job) -> None:
        if (bucket := self._ready.pop(job, None)) is not None:
            self._dequeue(job, bucket)
            self.newly_ready.discard(job)

    def _enqueue(self, job: Job) -> None:
        self._changes += 1
        self.owners.add_ready(job)
        if (queue := self._queues.get(key := self.ranking.ready_queue_key(job))) is None:
            queue = self._queues[key] = ReadyQueue(key)
        category = self._categorize(job.next_spec)
        if category not in queue.buckets:
            self.categories[category] = self.categories.get(category, 0) + 1
        self._ready[job] = queue.add(job, category)
        if queue.first is job:
            self._outdated[queue] = None

    def _dequeue(self, job: Job, bucket: Bucket) -> None:
        self._changes += 1
        self.owners.remove_ready(job)
        queue, category = bucket.queue, bucket.category
        queue.remove(job, bucket)
        self._outdated[queue] = None
        if category not in queue.buckets:
            self.categories[category] -= 1
            if not self.categories[category]:
                del self.categories[category]
        if not queue.buckets:
            del self._queues[queue.key]

    def walk(self) -> Walk:
        """Starts a walk, which skips users at their cap. It invalidates any earlier walk."""
        for queue in self._outdated:
            if queue.entry is not None:
                del self._order[bisect_left(self._order, queue.entry)]
                queue.entry = None
            if queue.buckets:
                insort(self._order, self._entry(queue))
        self._outdated.clear()
        is_capped = None if self._cap is None else self.is_capped
        wanted = set(self.categories)
        self._walk = Walk(self._order, wanted, self.ranking.rank, is_capped, self._outdated)
        return self._walk

    def _entry(self, queue: ReadyQueue) -> Entry:
        self._entries += 1
        queue.entry = self.ranking.rank(queue.first), self._entries, queue
        return queue.entry

    def note_start(self, job: Job, held: Resources, expected: Seconds, now: Moment) -> None:
        """Charges a start until the share tree sees it, so that no owner takes a whole cycle."""
        self.ranking.note_start(job)
        job.progress.waiting_since = now
        if job in self._ready:
            self._ready[job] = self._ready.pop(job)
        if self._settings.shares.rule != "gridengine":  # that rule counts running tasks instead
            rate = expected_rate(held.cpus, held.gpus, held.memory, self._settings.shares.usage)
            for node in self.owners.of(job).leaf.lineage:
                node.usage += rate * expected

    def set_usage(self, usage: Mapping[Account, float]) -> None:
        self.owners.tree.set_usage(usage)
        self._changes += self._rerank_cost + 1

    def rerank_if_due(self, slots: int, now: Moment) -> None:
        """Re-ranks all ready queues if that is due. `slots` is the size of the cluster."""
        budget = _ALWAYS_AFFORDABLE + self._changes if self._changes else -1
        if budget < self._rerank_cost and abs(now - self.ranking.now) < _RERANK_INTERVAL:
            return

        queues = self._queues.values()
        self.ranking.rerank([queue.first for queue in queues], slots, now)
        self._order = sorted(map(self._entry, queues))
        if self.ranking.failure is not None:  # Earlier entries are still in the plug-in's order.
            self._order = sorted(map(self._entry, queues))
        self._outdated.clear()
        self._changes = 0
        weighs_running = self._settings.order.weights or self._settings.tickets.functional
        running = self.owners.running if weighs_running else self.owners.busy
        self._rerank_cost = len(queues) + len(running) + len(self.owners.with_job_share)

    def breakdown(self, job: Job) -> Breakdown:
        return self.ranking.breakdown(job, job in self._ready)

    def share_rows(self) -> list[ShareRow]:
        waiting = (queue.first for queue in self._queues.values())
        jobs = [*waiting, *(job for job, _ in self.owners.running.values())]
        return self.owners.tree.rows([self.owners.of(job).leaf for job in jobs])
