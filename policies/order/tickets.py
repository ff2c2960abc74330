"""Computes a job's share tree, functional and override tickets, after Grid Engine's formulas.

The totals that tickets are divided by are computed once for each re-ranking. Usage and the counts
of running tasks are read afresh, so each start lowers its owner's tickets at once.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

from rota.model.jobs.job import Job
from rota.model.priority import Tickets
from rota.model.settings.site import Settings
from rota.policies.order import job_owners
from rota.policies.order.job_owners import FUNCTIONAL, OVERRIDE, SHARE_TREE, Holder, Owner, Owners
from rota.policies.order.share_tree import Entitlement, Node

_LEAST_USAGE = 1e-3
_CAPPED = 1e-30  # This factor puts capped nodes last, and keeps the order among them.


class _FunctionalShares:
    """The functional shares of the users, projects, departments or jobs that have work."""

    def __init__(self, running: float, only_waiting: Iterable[float]) -> None:
        self.running = running
        self._negated = sorted(-shares for shares in only_waiting)
        self._sums = [0.0, *accumulate(-each for each in self._negated)]

    def part(self, shares: float, divisor: int) -> float:
        """Returns a waiting job's fraction. It competes with running jobs and stronger claims."""
        claim = shares / divisor
        joined = self._sums[bisect_right(self._negated, -claim)]
        return claim / max(self.running + joined, shares)


class TicketCalculator:
    def __init__(self, settings: Settings, owners: Owners, heads: list[Job], slots: int) -> None:
        self._settings = settings.tickets
        self._shares = settings.shares
        self._owners = owners
        self._slots = slots
        self._running = list(owners.busy)
        self._active = list(dict.fromkeys([*self._running, *map(owners.of, heads)]))

        tops = {owner.leaf.lineage[0] for owner in self._active}
        self._all_shares = sum(node.shares for node in tops)
        self._all_claims = sum(map(_claim, tops))

    def waiting(self, job: Job) -> Tickets:
        """Returns the tickets of a ready job's next task."""
        owner, settings = self._owners.of(job), self._settings
        override = float(job.spec.override_tickets)
        for each in owner.sharers:
            if each.override_tickets:
                divisor = self._position(job, each, OVERRIDE) if settings.divide_override else 1
                override += each.override_tickets / divisor

        functional = 0.0
        for kind, shares, holder in self._functional_shares(job, owner):
            if holder is None:
                divisor = self._owners.tasks_of(job) + 1
            elif settings.divide_functional:
                divisor = self._position(job, holder, FUNCTIONAL)
            else:
                divisor = 1
            functional += self._weights[kind] * self._shares_by_kind[kind].part(shares, divisor)
        share = self._share_of_next(job, owner)
        return Tickets(share * settings.share_tree, functional * settings.functional, override)

    def _position(self, job: Job, holder: Holder, policy: str) -> int:
        """Counts the holder's running tasks, and its ready jobs up to and including this one."""
        return holder.running + self._owners.position(job, holder, policy)

    def _share_of_next(self, job: Job, owner: Owner) -> float:
        """The top level of the tree decides. Deeper levels only order a top node's own jobs."""
        top = owner.leaf.lineage[0]
        if self._shares.rule == "gridengine":
            number = self._owners.position(job, owner.leaf_holder, SHARE_TREE)
            return self._entitled(self._active_entitlements, top) / (top.running + number)

        # Grid Engine's rule counts jobs and squares shares. On few slots, or with jobs of different
        # widths, usage then settles away from the shares. Ranking by usage per share avoids that.
        cap = self._shares.compensation_factor * top.shares * self._slots
        is_capped = cap and top.slots * max(self._all_shares, top.shares) >= cap
        claim = _claim(top)  # A node that was idle at the last re-ranking is not in the sum.
        return claim / (max(self._all_claims, claim) or 1.0) * (_CAPPED if is_capped else 1.0)

    def _entitled(self, entitlements: dict[Node, Entitlement], node: Node) -> float:
        """A node that was idle at the last re-ranking gets its plain share until the next one."""
        if node in entitlements:
            return entitlements[node].short_term
        top = node.lineage[0]
        return top.shares / ((self._all_shares + top.shares) or 1.0)

    def running(self, job: Job) -> Tickets:
        """Returns the tickets of each task that the job has on a host."""
        owner, tasks = self._owners.of(job), max(self._owners.tasks_of(job), 1)
        settings = self._settings
        inherited = 0.0
        for each in owner.holders.values():
            divisor = max(each.running, 1) if settings.divide_override else 1
            inherited += each.override_tickets / divisor
        override = job.spec.override_tickets + inherited

        functional, by_kind = 0.0, self._shares_by_kind
        in_use = sum(self._weights[kind] for kind, each in by_kind.items() if each.running)
        for kind, shares, holder in self._functional_shares(job, owner):
            if holder is None:
                divisor = tasks
            else:
                divisor = max(holder.running, 1) if settings.divide_functional else 1
            part = shares / divisor / max(by_kind[kind].running, shares)
            functional += part * self._weights[kind] / (in_use or 1.0)

        if job_shares := self._job_shares[owner.leaf]:
            part = min(job.spec.job_share / job_shares, 1)
        else:
            part = 1 / max(owner.leaf.running, 1)
        share = part * self._entitled(self._running_entitlements, owner.leaf)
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
        given = self._settings.functional_weights
        weights = {kind: getattr(given, kind) for kind in (*job_owners.KINDS, "job")}
        return {kind: weight / (sum(weights.values()) or 1.0) for kind, weight in weights.items()}

    @cached_property
    def _shares_by_kind(self) -> dict[str, _FunctionalShares]:
        by_kind = {}
        for kind in job_owners.KINDS:
            holders = {owner.holders[kind] for owner in self._active if kind in owner.holders}
            busy = [each for each in holders if each.running]
            if self._settings.divide_functional:
                in_use = sum(each.functional_shares for each in busy)
            else:
                in_use = sum(each.functional_shares * each.running for each in busy)
            waiting = (each.functional_shares for each in holders if not each.running)
            by_kind[kind] = _FunctionalShares(in_use, waiting)
        running = self._owners.running
        in_use = sum(job.spec.job_share for job, _ in running.values())
        jobs = (job for job in self._owners.with_job_share.values() if job.id not in running)
        by_kind["job"] = _FunctionalShares(in_use, (job.spec.job_share for job in jobs))
        return by_kind

    @cached_property
    def _active_entitlements(self) -> dict[Node, Entitlement]:
        return self._owners.tree.entitlements(owner.leaf for owner in self._active)

    @cached_property
    def _running_entitlements(self) -> dict[Node, Entitlement]:
        return self._owners.tree.entitlements(owner.leaf for owner in self._running)

    @cached_property
    def _job_shares(self) -> Counter[Node]:
        totals: Counter[Node] = Counter()
        for job, tasks in self._owners.running.values():
            totals[self._owners.of(job).leaf] += job.spec.job_share * tasks
        return totals


def _claim(node: Node) -> float:
    return node.shares / max(node.usage, _LEAST_USAGE)
