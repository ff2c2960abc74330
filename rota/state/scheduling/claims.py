"""Keeps room for the tasks that wait for preempted tasks to end.

A claim takes from the pools like a running task, so nothing else can start in its room. Claims are
not stored. After a restart, the same tasks claim the room again, since they still come first.
"""

import math
from collections import Counter
from collections.abc import Iterator

from rota.model.jobs.job import Job
from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import Pool
from rota.policies.order.backlog import Backlog
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_selection import Placer
from rota.policies.placement.slot_allocation import Allocation, charges

# A fruitless search for victims on many hosts is not repeated in every cycle.
_FEW_HOSTS = 100
_PAUSE_FOR_EACH_HOST: Seconds = 0.002


class Claim:
    def __init__(self, job: Job, category: Category, allocation: Allocation, until: Moment) -> None:
        self.job, self.category, self.allocation, self.until = job, category, allocation, until
        self.amounts: Counter[Pool] = Counter()
        for pool, amount in charges(allocation):
            self.amounts[pool] += amount
        # A budget that runs out after the victims are warned must not make their loss pointless.
        checked = (part.charges(part.match.checked, is_first=True) for part in allocation)
        self.checked = {pool for each in checked for pool, _ in each if pool.label.code != "budget"}


class Claims:
    def __init__(self, placer: Placer, backlog: Backlog, user_cap: int | None) -> None:
        self._placer, self._backlog, self._user_cap = placer, backlog, user_cap
        self._claims: dict[Claim, None] = {}  # the oldest first
        self._of_job: Counter[Job] = Counter()
        self._of_user: Counter[str] = Counter()
        self.amounts: Counter[Pool] = Counter()  # what all of them take
        self._next_searches: dict[Category, Moment] = {}
        # When each category was first found to be within its guarantee, but to lack room.
        self.lacking_since: dict[Category, Moment] = {}
        self.next_review = math.inf

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._claims)

    def __len__(self) -> int:
        return len(self._claims)

    def of(self, job: Job) -> list[Claim]:
        return [claim for claim in self._claims if claim.job is job] if self._of_job[job] else []

    def has_one_like(self, category: Category) -> bool:
        return any(each.category.alternatives == category.alternatives for each in self._claims)

    def add(self, claim: Claim) -> None:
        self._claims[claim] = None
        self._count(claim, 1)

    def remove(self, claim: Claim) -> None:
        del self._claims[claim]
        self._count(claim, -1)

    def _count(self, claim: Claim, sign: int) -> None:
        self._of_job += {claim.job: sign}
        self._of_user += {claim.job.spec.user: sign}
        for pool, amount in claim.amounts.items():
            (pool.take if sign > 0 else pool.release)(amount, claim.until)
            self.amounts[pool] += sign * amount
        for part in claim.allocation:
            self._placer.index.update(part.host, has_gained=sign < 0)

    def is_served(self, job: Job) -> bool:
        """Says whether claims account for all the tasks that the job or its owner may start."""
        if not self._claims:
            return False
        user, cap = job.spec.user, self._user_cap
        is_capped = (
            cap is not None and self._backlog.owners.user_running(user) + self._of_user[user] >= cap
        )
        return is_capped or self._of_job[job] >= job.startable

    def is_valid(self, claim: Claim) -> bool:
        """Says whether the job still wants the room, and will have it once the victims are gone."""
        job, placer = claim.job, self._placer
        if job.startable < self._of_job[job] or self._backlog.category(job) is not claim.category:
            return False
        is_open = (
            placer.hosts_of(p.match, placer.index.open) & p.host.bit for p in claim.allocation
        )
        return all(is_open) and all(pool.free >= 0 for pool in claim.checked)

    def wake_at(self, moment: Moment) -> None:
        self.next_review = min(self.next_review, moment)

    def next_search(self, category: Category) -> Moment:
        return self._next_searches.get(category, -math.inf)

    def note_failed_search(self, category: Category, hosts_examined: int, now: Moment) -> None:
        if hosts_examined > _FEW_HOSTS:
            paused = {key: moment for key, moment in self._next_searches.items() if moment > now}
            paused[category] = now + hosts_examined * _PAUSE_FOR_EACH_HOST * (len(paused) + 1)
            self._next_searches = paused
