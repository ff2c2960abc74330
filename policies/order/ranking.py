"""Computes a job's rank under the configured order. The lowest starts first; ties go by arrival."""

import math
from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from rota.model.jobs.job import Job
from rota.model.priority import Breakdown, OrderFunction, QueuedJob, Tickets
from rota.model.settings.ordering import CLASSIC_ORDERS, PRIORITY_ORDER, PriorityWeights
from rota.model.settings.queues import queue_names
from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.policies.order.job_owners import Owners
from rota.policies.order.predictive import Predictor, Tier
from rota.policies.order.sort_keys import FAIR_SHARE, SORT_KEYS
from rota.policies.order.tickets import TicketCalculator
from rota.policies.order.urgency import Urgencies

Keys = tuple[float, ...]
Rank = tuple[Keys, int]


class Ranking:
    def __init__(
        self,
        settings: Settings,
        owners: Owners,
        plug_in: OrderFunction | None,
        predictor: Predictor | None,
    ) -> None:
        self._settings = settings
        self._order = settings.order
        self._owners = owners
        self._plug_in = plug_in
        self.predictor = predictor
        self._urgencies = Urgencies(settings)
        self.failure: str | None = None  # the plug-in's error since the last re-ranking
        self._queue_keys = {
            name: (-queue.priority, position)
            for position, (name, queue) in enumerate(settings.queues.items())
        }
        self._last_starts: dict[str, int] = {}  # by queue: the number of its latest start
        # Ranks are static if they depend only on the jobs, and then need no re-ranking.
        policy = self._order.policy
        self.is_static = policy in CLASSIC_ORDERS and policy != "round_robin"
        self.is_static &= FAIR_SHARE not in self._order.sort_by
        self.is_static &= not settings.execution.reprioritize  # which needs tickets
        self._starts = 0
        self._plug_in_keys: dict[int, Keys] = {}
        self.rerank([], 0, 0.0)

    def rerank(self, heads: list[Job], slots: int, now: Moment) -> None:
        """Recomputes the totals and extremes that priorities are normalized against."""
        self.now, self.failure = now, None
        self.clear_plug_in_keys()
        self._ticket_inputs = heads, slots
        if self.predictor is not None:
            self.predictor.update(slots, now)
        self._tickets: TicketCalculator | None = None
        self._most_tickets, self._urgency_range = 0.0, (0.0, 0.0)
        running = [job for job, _ in self._owners.running.values()] if self._order.weights else []
        if self._order.weights is not None and (heads or running):
            tickets = [*map(self.tickets.waiting, heads), *map(self.tickets.running, running)]
            self._most_tickets = max(map(sum, tickets))
            urgencies = [self._urgency(job) for job in (*heads, *running)]
            self._urgency_range = min(urgencies), max(urgencies)

    @property
    def tickets(self) -> TicketCalculator:
        """The calculator is made on first use, since some orders ignore tickets."""
        if self._tickets is None:
            self._tickets = TicketCalculator(self._settings, self._owners, *self._ticket_inputs)
        return self._tickets

    def ready_queue_key(self, job: Job) -> Hashable:
        """Returns the key of the job's ready queue. Jobs with equal keys rank by arrival."""
        spec = job.spec
        if self._plug_in is not None or (spec.job_share and spec.array):
            return job.id
        if self._order.policy not in CLASSIC_ORDERS:
            urgency = self._urgencies.of_request(spec.request), spec.deadline
            tickets = spec.job_share, spec.override_tickets
            alike = self.predictor and (spec.request.time_limit, spec.request.slots)
            queue = self._queue_key(job)[0]
            return self._owners.of(job), alike, queue, spec.priority, tickets, urgency

        sort_by = self._order.sort_by
        is_personal = FAIR_SHARE in sort_by or self._settings.caps.running_per_user
        keys = tuple(SORT_KEYS[name](spec) for name in sort_by if name != FAIR_SHARE)
        return self._owners.of(job) if is_personal else None, spec.request.queue, keys

    def note_start(self, job: Job) -> None:
        self.clear_plug_in_keys()
        if self.predictor is not None:
            self.predictor.note_start(job, self.now)
        self._starts += 1
        self._last_starts[job.spec.request.queue] = self._starts

    def clear_plug_in_keys(self) -> None:
        """Drops the plug-in's cached keys. Uncached, one that reads a clock would never settle."""
        self._plug_in_keys.clear()

    def rank(self, job: Job) -> Rank:
        if self._order.policy in CLASSIC_ORDERS:
            return self._classic(job), job.arrival_rank
        if self.predictor is not None:
            return self._predictive(job, self.predictor), job.arrival_rank
        if self._plug_in is not None and self.failure is None:
            try:
                if job.id not in self._plug_in_keys:
                    self._plug_in_keys[job.id] = self._ask_plug_in(self._plug_in, job)
                return self._plug_in_keys[job.id], job.arrival_rank
            except (Exception, SystemExit) as error:
                self.failure = f"{type(error).__name__}: {error}"
        return self._by_priority(job), job.arrival_rank

    def _by_priority(self, job: Job) -> Keys:
        spec, tickets = job.spec, self.tickets.waiting(job)
        queue = self._queue_key(job)[0]
        if (weights := self._order.weights) is not None:
            weighted = sum(self._parts(job, tickets, weights))
            return queue, -weighted, *self._subtree_keys(job)
        fair_share = -sum(tickets), *self._subtree_keys(job)
        job_share = spec.job_share / (self._owners.tasks_of(job) + 1)
        return queue, -spec.priority, *fair_share, -self._urgency(job), -job_share

    def _predictive(self, job: Job, predictor: Predictor) -> Keys:
        first = self._queue_key(job)[0], -job.spec.priority
        tier, cost = predictor.tier_and_cost(job, self.now)
        if tier is Tier.OVERDUE:
            return *first, -math.inf, cost
        tickets = self._settings.tickets
        if tickets.share_tree or tickets.functional or self._owners.of(job).sharers:
            return *first, -sum(self.tickets.waiting(job)), *self._subtree_keys(job), tier, cost
        return *first, -job.spec.override_tickets, tier, cost

    def _parts(self, job: Job, tickets: Tickets, weights: PriorityWeights) -> Keys:
        """Returns the weighted terms for the submitted priority, the urgency and the tickets."""
        least, most = self._urgency_range
        urgent = (self._urgency(job) - least) / (most - least) if most > least else 0.5
        entitled = sum(tickets) / self._most_tickets if self._most_tickets else 0.5
        return (
            weights.priority * (job.spec.priority + 1024) / 2048,
            weights.urgency * min(max(urgent, 0.0), 1.0),
            weights.tickets * min(entitled, 1.0),
        )

    def _subtree_keys(self, job: Job) -> Iterator[float]:
        """Yields usage per share at each deeper level of the tree, padded to the tree's depth."""
        lineage = self._owners.of(job).leaf.lineage if self._settings.tickets.share_tree else ()
        for level in range(1, self._owners.tree.depth):
            if level >= len(lineage):
                yield 0.0
            else:
                node = lineage[level]
                yield node.usage / node.shares if node.shares else math.inf

    def _urgency(self, job: Job) -> float:
        return sum(self._urgencies.of(job, self.now))

    def _queue_key(self, job: Job) -> Keys:
        """A job that names several queues is ranked by the one with the lowest priority."""
        keys, requested = self._queue_keys, job.spec.request.queue
        if requested not in keys:
            unknown = 0, len(self._settings.queues)
            keys[requested] = max(keys.get(name, unknown) for name in queue_names(requested))
        return keys[requested]

    def _classic(self, job: Job) -> Keys:
        keys: list[float] = []
        if self._order.policy == "round_robin":
            keys.append(self._last_starts.get(job.spec.request.queue, 0))
        if self._order.policy in ("round_robin", "by_queue"):
            keys += self._queue_key(job)
        for name in self._order.sort_by:
            if name == FAIR_SHARE:
                keys += -self.tickets.waiting(job).share_tree, *self._subtree_keys(job)
            else:
                keys.append(SORT_KEYS[name](job.spec))
        return tuple(keys)

    def _ask_plug_in(self, plug_in: OrderFunction, job: Job) -> Keys:
        spec, need = job.spec, job.spec.request.resources
        queued = QueuedJob(
            id=job.id,
            name=spec.name,
            user=spec.user,
            project=spec.project,
            department=spec.department,
            queue=spec.request.queue,
            priority=spec.priority,
            cpus=spec.request.cpus,
            memory=need.memory,
            gpus=need.gpus,
            time_limit=spec.request.time_limit,
            deadline=spec.deadline,
            waited=max(self.now - job.progress.waiting_since, 0.0),
            tickets=sum(self.tickets.waiting(job)),
            urgency=self._urgency(job),
            user_running=self._owners.of(job).user.running,
        )
        answer = plug_in(queued)
        keys = answer if isinstance(answer, tuple) else (answer,)
        if any(map(math.isnan, keys)):
            raise ValueError(f"it gave {answer!r} for job {job.id}")
        return keys

    def breakdown(self, job: Job, is_ready: bool) -> Breakdown:
        """Explains the priority of a job's next task, or else that of its running tasks."""
        tickets = Tickets()  # A job that is neither ready nor running gets none.
        if is_ready or job.id in self._owners.running:
            tickets = self.tickets.waiting(job) if is_ready else self.tickets.running(job)
        urgent = self._urgencies.of(job, self.now)
        policy = self._order.policy if self.failure is None else PRIORITY_ORDER
        path, queue = self._owners.of(job).leaf.path, -int(self._queue_key(job)[0])
        breakdown = Breakdown(
            policy, queue, job.spec.priority, sum(tickets), *tickets, path, sum(urgent), *urgent
        )
        if policy != PRIORITY_ORDER or self._order.weights is None:
            return breakdown
        parts = self._parts(job, tickets, self._order.weights)
        breakdown = replace(breakdown, weighted=sum(parts), submitted_part=parts[0])
        return replace(breakdown, urgency_part=parts[1], tickets_part=parts[2])
