"""The jobs that have a task ready to start, in order.

Jobs that differ in nothing that the order heeds but their arrival stand in one line, and only the
lines compete. A start makes its owner's rank worse, which a walk finds out as it goes. Whatever
makes a rank better counts from the next round, which ranks every line afresh. A round comes once
the changes since the last have paid for it, so a small cluster has one in every cycle, and a large
one a bounded cost.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping

from rota.model.jobs.job import Job, JobSpec
from rota.model.jobs.states import on_hosts
from rota.model.priority import Breakdown, OrderFunction, ShareRow
from rota.model.settings.site import Settings
from rota.model.units import Moment, Seconds
from rota.model.users import Account
from rota.policies.order.job_categories import Category
from rota.policies.order.job_owners import Owners
from rota.policies.order.predictive import Predictor
from rota.policies.order.ranking import Ranking
from rota.policies.order.ready_queues import Bucket, Entry, Line, Walk
from rota.policies.order.usage_decay import expected_rate

_LINES_FOR_EACH_CHANGE = 1
_ALWAYS_AFFORDABLE = 32  # lines
_LONGEST_ROUND: Seconds = 5.0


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
        self._lines: dict[Hashable, Line] = {}
        self._order: list[Entry] = []  # no line ranks better than its entry here
        self._outdated: dict[Line, None] = {}
        self._entries = 0
        # The longest waiter comes first. A plain dict is smaller, but slow to read from the front.
        self._ready: dict[Job, Bucket] = OrderedDict() if settings.order.max_starve else {}
        self._newcomers: set[Job] = set()
        self._round_size = 0
        self._changes = 1

    def __len__(self) -> int:
        return len(self._ready)

    def longest_waiting(self) -> Iterator[Job]:
        return iter(self._ready)

    def category(self, job: Job) -> Category:
        return self._ready[job].category

    def is_capped(self, user: str) -> bool:
        return self._cap is not None and self.owners.user_running(user) >= self._cap

    def update(self, job: Job, *, is_newcomer: bool = False) -> None:
        """Call this whenever a task of the job has changed its state."""
        self._changes += self.owners.set_running(job, on_hosts(job.tasks.counts), job.slots)
        if not job.ready:
            self.discard(job)
            return
        if is_newcomer:
            self._newcomers.add(job)
        if job not in self._ready:
            self._file(job)

    def respecify(self, job: Job, spec: JobSpec) -> None:
        """Change a job's spec. It has waited no less for that."""
        self._changes += self.owners.set_running(job, 0, 0)
        if (bucket := self._ready.get(job)) is not None:
            self._unfile(job, bucket)
        job.spec = spec
        self.ranking.forget_answers()
        if bucket is not None:
            self._file(job)
        self.update(job, is_newcomer=True)

    def discard(self, job: Job) -> None:
        if (bucket := self._ready.pop(job, None)) is not None:
            self._unfile(job, bucket)
            self._newcomers.discard(job)

    def _file(self, job: Job) -> None:
        self._changes += 1
        self.owners.line_up(job)
        if (line := self._lines.get(key := self.ranking.line(job))) is None:
            line = self._lines[key] = Line(key)
        category = self._categorize(job.spec)
        if category not in line.buckets:
            self.categories[category] = self.categories.get(category, 0) + 1
        self._ready[job] = line.add(job, category)
        if line.first is job:
            self._outdated[line] = None

    def _unfile(self, job: Job, bucket: Bucket) -> None:
        self._changes += 1
        self.owners.step_out(job)
        line, category = bucket.line, bucket.category
        line.remove(job, bucket)
        self._outdated[line] = None
        if category not in line.buckets:
            self.categories[category] -= 1
            if not self.categories[category]:
                del self.categories[category]
        if not line.buckets:
            del self._lines[line.key]

    def take_newcomer(self, job: Job) -> bool:
        """True once for each time that it was updated as a newcomer."""
        is_new = job in self._newcomers
        self._newcomers.discard(job)
        return is_new

    def forget_newcomers(self) -> None:
        self._newcomers.clear()

    def walk(self) -> Walk:
        """The ready jobs in order, but for those of users at their cap. One at a time is valid."""
        for line in self._outdated:
            if line.entry is not None:
                del self._order[bisect_left(self._order, line.entry)]
                line.entry = None
            if line.buckets:
                insort(self._order, self._entry(line))
        self._outdated.clear()
        is_capped = None if self._cap is None else self.is_capped
        return Walk(self._order, set(self.categories), self.ranking.rank, is_capped, self._outdated)

    def _entry(self, line: Line) -> Entry:
        self._entries += 1
        line.entry = self.ranking.rank(line.first), self._entries, line
        return line.entry

    def note_start(self, job: Job, slots: int, expected: Seconds, now: Moment) -> None:
        """Charge a task until the share tree has seen it, so that no owner takes a whole cycle."""
        self.ranking.note_start(job)
        job.progress.waiting_since = now
        if job in self._ready:
            self._ready[job] = self._ready.pop(job)
        if self._settings.shares.rule != "gridengine":  # that rule counts running tasks instead
            need = job.spec.request.resources
            rate = expected_rate(slots, need.gpus, need.memory, self._settings.shares.usage)
            for node in self.owners.of(job).leaf.line:
                node.usage += rate * expected

    def set_usage(self, usage: Mapping[Account, float]) -> None:
        self.owners.tree.set_usage(usage)
        self._changes += self._round_size + 1

    def refresh(self, slots: int, now: Moment) -> None:
        """Begin a new round if one is due. `slots` is the size of the cluster."""
        paid_for = (
            _ALWAYS_AFFORDABLE + self._changes * _LINES_FOR_EACH_CHANGE if self._changes else -1
        )
        if paid_for < self._round_size and abs(now - self.ranking.now) < _LONGEST_ROUND:
            return

        lines = self._lines.values()
        self.ranking.begin_round([line.first for line in lines], slots, now)
        self._order = sorted(map(self._entry, lines))
        if self.ranking.failure is not None:  # those before it are in the plug-in's order
            self._order = sorted(map(self._entry, lines))
        self._outdated.clear()
        self._changes = 0
        weighs_running = self._settings.order.weights or self._settings.tickets.functional
        running = self.owners.running if weighs_running else self.owners.busy
        self._round_size = len(lines) + len(running) + len(self.owners.sharing)

    def breakdown(self, job: Job) -> Breakdown:
        return self.ranking.breakdown(job, job in self._ready)

    def share_rows(self) -> list[ShareRow]:
        waiting = (line.first for line in self._lines.values())
        jobs = [*waiting, *(job for job, _ in self.owners.running.values())]
        return self.owners.tree.rows([self.owners.of(job).leaf for job in jobs])
