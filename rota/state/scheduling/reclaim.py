"""Starts the tasks that are within their projects' guarantees, and preempts borrowers for them.

This comes before all other starts in a cycle. It works on the pools as they will be once the tasks
that are being preempted have gone. A task that fits only then gets a claim on that room.
"""

from collections import Counter

from rota.model.jobs.attempts import Preemption
from rota.model.jobs.job import Job
from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import Pool
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_selection import Placer
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, charges
from rota.policies.projects import guarantees
from rota.policies.projects.preemptible_task import PreemptibleTask, is_covered
from rota.policies.projects.project_tree import ProjectNode
from rota.state.scheduling.borrowers import Borrowers, is_reachable, task_of
from rota.state.scheduling.claims import Claim
from rota.state.scheduling.dispatch import Dispatcher
from rota.state.tables import Tables

_MOST_SEARCHES, _MOST_STARTS = 32, 500  # Then orders are sent, and the next cycle goes on.
_OVERDUE: Seconds = 60.0  # A victim that is still there so long after its kill is not waited for.
_LEASE_TIME: Seconds = 3.0  # how long Ray has to give rota more, before anything is preempted
_LONGEST_OVERTAKING: Seconds = 86400.0


class Reclaim:
    def __init__(self, tables: Tables, dispatcher: Dispatcher, now: Moment) -> None:
        self._tables, self._dispatcher, self._now = tables, dispatcher, now
        self._claims, self._index = tables.claims, tables.hosts.index
        self._leaving: list[PreemptibleTask] = []
        self._still_held: Counter[Pool] = Counter()  # by those
        self._borrowers = Borrowers(tables, now)
        self._lacking_before, self._claims.lacking_since = self._claims.lacking_since, {}
        self._searches = self._starts = 0

    def run(self) -> bool:
        """Returns whether it was cut short."""
        for attempt in self._tables.attempts.preempted.values():
            held = self._tables.allocations.of(attempt)
            until = attempt.preemption.kill_at + _OVERDUE if attempt.preemption else self._now
            if until > self._now and is_reachable(held):
                self._count_as_gone(task_of(held))
                self._claims.wake_at(until)
        try:
            self._start_claimed()
            self._serve_in_order()
        finally:
            for task in self._leaving:
                task.restore(self._index)
        return self._is_cut_short

    @property
    def _is_cut_short(self) -> bool:
        return self._searches >= _MOST_SEARCHES or self._starts >= _MOST_STARTS

    def _count_as_gone(self, task: PreemptibleTask) -> None:
        task.release(self._index)
        self._leaving.append(task)
        self._still_held.update(task.amounts)

    def _start_claimed(self) -> None:
        """Starts the claims whose room is free, the oldest first, and drops those that are void."""
        claims, later = self._claims, self._claims.amounts.copy()
        for claim in list(claims):
            later.subtract(claim.amounts)
            if not claims.is_valid(claim):
                claims.remove(claim)
            elif all(pool.free + later[pool] >= self._still_held[pool] for pool in claim.checked):
                claims.remove(claim)
                self._dispatcher.start_on(claim.job, claim.allocation)

    def _serve_in_order(self) -> None:
        backlog = self._tables.jobs.backlog
        walk = backlog.walk()
        walk.wanted = {each for each in walk.wanted if has_guarantee(each)}
        while not self._is_cut_short and (found := walk.next()):
            job, category = found
            if self._claims.is_served(job):
                walk.skip()
            elif not self._serve(job, category):
                walk.wanted.discard(category)
                if self._is_overtaken_too_long(job, category):
                    own = _node(category).guarantor
                    walk.wanted = {each for each in walk.wanted if _node(each).guarantor is not own}

    def _serve(self, job: Job, category: Category) -> bool:
        """Starts one task of the job or claims room for it, and returns whether it did."""
        placer, lacking_room = self._tables.hosts.placer, []
        for resolved in category.alternatives:
            resolved.add_new_hosts(self._index)
            if not may_be_covered(resolved):
                continue
            if (allocation := placer.place_as(resolved, category, self._now)) is None:
                lacking_room.append(resolved)
            elif is_covered(allocation, charges(allocation)):
                self._take(job, category, allocation)
                return True
        may_preempt = bool(lacking_room) and self._may_preempt(job, category)
        return may_preempt and self._preempt_for(job, category, lacking_room)

    def _preempt_for(self, job: Job, category: Category, ways: list[ResolvedRequest]) -> bool:
        found, hosts_examined = self._borrowers.search(category, ways)
        if found is None:
            self._claims.note_failed_search(category, hosts_examined, self._now)
            return False
        victims, allocation = found
        self._searches += 1
        guarantor = _node(category).guarantor or _node(category)
        kill_at = self._now + self._tables.settings.preemption.grace
        for task in victims:
            self._tables.attempts.preempt(
                task.attempt, Preemption(job.id, guarantor.name, kill_at), self._now
            )
            self._count_as_gone(task)
        self._claims.wake_at(kill_at + _OVERDUE)
        self._take(job, category, allocation)
        return True

    def _take(self, job: Job, category: Category, allocation: Allocation) -> None:
        self._starts += 1
        claim = Claim(job, category, allocation, self._now + self._tables.duration(job))
        spare = ((pool.free - claim.amounts[pool], pool) for pool in claim.checked)
        if all(amount >= self._still_held[pool] for amount, pool in spare):
            self._dispatcher.start_on(job, allocation)
        else:
            self._claims.add(claim)

    def _may_preempt(self, job: Job, category: Category) -> bool:
        tables, earliest = self._tables, self._claims.next_search(category)
        if not tables.allocations.preemptible:
            return False
        if tables.hosts.unleased_cpus:
            since = max(self._lacking_before.get(category, self._now), job.progress.waiting_since)
            self._claims.lacking_since[category] = since
            earliest = max(earliest, since + _LEASE_TIME)
        for attempt in tables.attempts.preempted.values():
            # After a restart, the hosts of its victims may not have reconnected yet.
            is_own = attempt.preemption is not None and attempt.preemption.job == job.id
            if is_own and attempt.preemption and not is_reachable(tables.allocations.of(attempt)):
                earliest = max(earliest, attempt.preemption.kill_at)
        if earliest > self._now:
            self._claims.wake_at(earliest)
        return earliest <= self._now

    def _is_overtaken_too_long(self, job: Job, category: Category) -> bool:
        """Small jobs must not keep the guarantee from a wide job of their own project for ever."""
        longest = self._tables.settings.order.max_starve or _LONGEST_OVERTAKING
        if self._now - job.progress.waiting_since <= longest:
            return False
        alternatives = category.alternatives
        if any(map(may_be_covered, alternatives)):  # It waits for something else.
            return False
        fits = self._tables.hosts.placer.fits_when_idle(category)
        return fits and any(may_be_covered(each, when_idle=True) for each in alternatives)


def _node(category: Category) -> ProjectNode:
    node = category.alternatives[0].access.project
    assert node is not None
    return node


def has_guarantee(category: Category) -> bool:
    node = category.alternatives[0].access.project
    return node is not None and node.guarantor is not None and not category.request.reservation


def may_be_covered(resolved: ResolvedRequest, *, when_idle: bool = False) -> bool:
    """Says whether the guarantee has room for the least that the task could take."""
    node, least = resolved.access.project, resolved.least_of_shared_pools()
    return node is not None and guarantees.is_covered(
        node, least, has_gpus=bool(resolved.gpu_count), when_idle=when_idle
    )


def place_covered(placer: Placer, category: Category, now: Moment) -> Allocation | None:
    """Returns where a task could start now within its project's guarantee."""
    for resolved in filter(
        may_be_covered, category.alternatives if has_guarantee(category) else ()
    ):
        allocation = placer.place_as(resolved, category, now)
        if allocation is not None and is_covered(allocation, charges(allocation)):
            return allocation
    return None
