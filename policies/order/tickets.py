"""Tickets: from the share tree, from functional shares, and by override.

The sums that tickets are divided by are taken once for a round. The counts of running tasks and
the usage are read afresh, so that each start costs its owner at once.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import accumulate

from rota.model.jobs.job import Job
from rota.model.priority import Tickets
from rota.model.settings.site import Settings
from rota.policies.order.job_owners import (
    FUNCTIONAL,
    KINDS,
    OVERRIDE,
    SHARE_TREE,
    Holder,
    Owner,
    Owners,
)
from rota.policies.order.share_tree import Entitlement, Node

_LEAST_USAGE = 1e-3
_CAPPED = 1e-30  # puts a node behind all that are not capped, but keeps the order among the capped


class _Category:
    """The functional shares of the users, projects, departments or jobs that have work."""

    def __init__(self, running: Collection[float], only_waiting: Collection[float]) -> None:
        self.running = sum(running)
        self._negated = sorted(-shares for shares in only_waiting)
        self._sums = [0.0, *accumulate(-each for each in self._negated)]

    def part(self, shares: float, divisor: int) -> float:
        """Waiting jobs join one by one, the strongest claim first, and count only those before."""
        claim = shares / divisor
        joined = self._sums[bisect_right(self._negated, -claim)]
        return claim / max(self.running + joined, shares)


class TicketOffice:
    def __init__(self, settings: Settings, owners: Owners, heads: list[Job], slots: int) -> None:
        self._settings = settings.tickets
        self._shares = settings.shares
        self._owners = owners
        self._slots = slots
        self._running = list(owners.busy)
        self._active = list(dict.fromkeys([*self._running, *map(owners.of, heads)]))

        tops = {owner.leaf.line[0] for owner in self._active}
        self._all_shares = sum(node.shares for node in tops)
        self._all_claims = sum(map(_claim, tops))

    def waiting(self, job: Job) -> Tickets:
        """The tickets of a ready job's next task."""
        owner, tasks = self._owners.of(job), self._owners.tasks_of(job)
        override = float(job.spec.override_tickets)
        for each in owner.lined:
            if each.override_tickets:
                override += each.override_tickets / self._divisor(job, each, OVERRIDE)

        functional = 0.0
        for kind, shares, holder in self._functional_shares(job, owner):
            divisor = self._divisor(job, holder, FUNCTIONAL) if holder else tasks + 1
            functional += self._weights[kind] * self._categories[kind].part(shares, divisor)
        share = self._share_of_next(job, owner)
        return Tickets(
            share * self._settings.share_tree, functional * self._settings.functional, override
        )

    def _divisor(self, job: Job, holder: Holder, policy: str) -> int:
        divides = (
            self._settings.divide_override
            if policy == OVERRIDE
            else self._settings.divide_functional
        )
        return holder.running + self._owners.number(job, holder, policy) if divides else 1

    def _share_of_next(self, job: Job, owner: Owner) -> float:
        """The top level of the tree decides. Deeper levels only order a top node's own jobs."""
        top = owner.leaf.line[0]
        if self._shares.rule == "gridengine":
            number = self._owners.number(job, owner.leaf_holder, SHARE_TREE)
            return self._entitled(self._of_all, top) / (top.running + number)

        # Grid Engine's rule counts jobs and squares shares, which on few slots, or with jobs of
        # different widths, settles away from the shares. Least usage for each share does not.
        cap = self._shares.compensation_factor * top.shares * self._slots
        is_capped = cap and top.slots * max(self._all_shares, top.shares) >= cap
        claim = _claim(top)  # a node that was idle when the round began is not in the sum
        return claim / (max(self._all_claims, claim) or 1.0) * (_CAPPED if is_capped else 1.0)

    def _entitled(self, entitlements: dict[Node, Entitlement], node: Node) -> float:
        """A node that was idle when the round began gets its plain share until the next."""
        if node in entitlements:
            return entitlements[node].short_term
        top = node.line[0]
        return top.shares / ((self._all_shares + top.shares) or 1.0)

    def running(self, job: Job) -> Tickets:
        """The tickets of each task that a job has on a host."""
        owner, tasks = self._owners.of(job), max(self._owners.tasks_of(job), 1)
        settings = self._settings
        override = job.spec.override_tickets + sum(
            holder.override_tickets / (max(holder.running, 1) if settings.divide_override else 1)
            for holder in owner.holders.values()
        )

        functional = 0.0
        in_use = sum(self._weights[kind] for kind, each in self._categories.items() if each.running)
        for kind, shares, holder in self._functional_shares(job, owner):
            divisor = max(holder.running, 1) if holder and settings.divide_functional else 1
            part = (
                shares
                / (divisor if holder else tasks)
                / max(self._categories[kind].running, shares)
            )
            functional += part * self._weights[kind] / (in_use or 1.0)

        job_shares = self._job_shares[owner.leaf]
        part = (
            min(job.spec.job_share / job_shares, 1)
            if job_shares
            else 1 / max(owner.leaf.running, 1)
        )
        share = part * self._entitled(self._of_running, owner.leaf)
        return Tickets(share * settings.share_tree, functional * settings.functional, override)

    def _functional_shares(
        self, job: Job, owner: Owner
    ) -> Iterator[tuple[str, float, Holder | None]]:
        if self._settings.functional:
            for kind, holder in owner.holders.items():
                if holder.functional_shares:
                    yield kind, holder.functional_shares, holder
            if job.spec.job_share:
                yield "job", job.spec.job_share, None

    @cached_property
    def _weights(self) -> dict[str, float]:
        weights = {
            kind: getattr(self._settings.functional_weights, kind) for kind in (*KINDS, "job")
        }
        return {kind: weight / (sum(weights.values()) or 1.0) for kind, weight in weights.items()}

    @cached_property
    def _categories(self) -> dict[str, _Category]:
        categories = {}
        for kind in KINDS:
            holders = {owner.holders[kind] for owner in self._active if kind in owner.holders}
            counts = (
                1 if self._settings.divide_functional else each.running
                for each in holders
                if each.running
            )
            busy = (each.functional_shares for each in holders if each.running)
            categories[kind] = _Category(
                [shares * count for shares, count in zip(busy, counts, strict=True)],
                [each.functional_shares for each in holders if not each.running],
            )
        running = self._owners.running
        categories["job"] = _Category(
            [job.spec.job_share for job, _ in running.values()],
            [job.spec.job_share for job in self._owners.sharing.values() if job.id not in running],
        )
        return categories

    @cached_property
    def _of_all(self) -> dict[Node, Entitlement]:
        return self._owners.tree.entitlements(owner.leaf for owner in self._active)

    @cached_property
    def _of_running(self) -> dict[Node, Entitlement]:
        return self._owners.tree.entitlements(owner.leaf for owner in self._running)

    @cached_property
    def _job_shares(self) -> Counter[Node]:
        totals: Counter[Node] = Counter()
        for job, tasks in self._owners.running.values():
            totals[self._owners.of(job).leaf] += job.spec.job_share * tasks
        return totals


def _claim(node: Node) -> float:
    return node.shares / max(node.usage, _LEAST_USAGE)
