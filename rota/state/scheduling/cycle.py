"""Runs one scheduling cycle, which starts tasks on hosts and reserves room for those that wait."""

import math
from collections.abc import Collection

from rota.model.jobs.job import Job
from rota.model.units import Moment
from rota.model.views.explanations import CycleStats
from rota.policies.backfill.reservations import BackfillPlan
from rota.policies.order.job_categories import Category
from rota.policies.order.ready_queues import Walk
from rota.state.scheduling import conservative_reservations, head_of_line, reclaim
from rota.state.scheduling.dispatch import Dispatcher
from rota.state.tables import Tables

_MOST_STARTS = 500  # Then orders are sent and requests served, and the next cycle goes on.


class Cycle:
    def __init__(self, tables: Tables, now: Moment, *, may_start: bool = True) -> None:
        self._tables = tables
        self._may_start = may_start and not tables.closed
        self._backlog = tables.jobs.backlog
        self._now = now
        self._is_logged = tables.settings.scheduler.record is not None
        self._stopwatch = tables.externals.stopwatch
        self._lap_began = self._stopwatch() if self._stopwatch else 0.0
        self.stats = CycleStats(now)
        self.is_cut_short = False
        self.plan: BackfillPlan | None = None

    def run(self) -> None:
        tables = self._tables

        # 1. Bring load, calendars, advance reservations and the states of queues up to date.
        tables.review(self._now)
        self._lap("review")

        # 2. Unless some job could start, there is nothing to decide.
        candidates = self._candidates(self._backlog.categories)
        must_plan = tables.attempts.ahead or self._is_logged or tables.kept_plan is not None
        tables.claims.next_review = math.inf
        has_guarantees = bool(tables.hosts.categories.projects.guaranteed) and (
            bool(tables.claims) or any(map(reclaim.has_guarantee, self._backlog.categories))
        )
        if (candidates or must_plan or has_guarantees) and self._may_start:
            # 3. Bring priorities up to date.
            self._rank()
            self._lap("rank")

            # 4. Start the jobs that are within a guarantee, and preempt borrowers for them.
            self._dispatcher = Dispatcher(tables, self.stats, self._now)
            self._backlog.has_category_changes = False
            if has_guarantees:
                self.is_cut_short = reclaim.Reclaim(tables, self._dispatcher, self._now).run()
                candidates = self._candidates(self._backlog.categories)
                self._lap("reclaim")

            # 5. Start other jobs, or reserve room for them, in order of rank.
            is_over = self.is_cut_short or self._backlog.has_category_changes
            self.plan = tables.new_plan() if is_over else self._place(candidates)
            if self._backlog.has_category_changes:  # An array has come to its larger retries.
                self.is_cut_short = tables.allocations.has_plan_changes = True
            self.stats.reserved = len(self.plan)
            self._lap("place")
        if not tables.attempts.ahead:
            self._backlog.newly_ready.clear()

        # 6. Suspend, requeue and resume tasks, as the queues' states now require.
        tables.suspensions.apply(self._now)
        self._lap("preempt")

    def _rank(self) -> None:
        backlog = self._backlog
        if not backlog.ranking.is_static:
            backlog.rerank_if_due(self._tables.hosts.slots, self._now)
        self.stats.ready, self.stats.categories = len(backlog), len(backlog.categories)

    def _place(self, candidates: set[Category]) -> BackfillPlan:
        tables = self._tables
        if (plan := tables.kept_plan) is not None:
            conservative_reservations.serve(tables, plan, self._dispatcher, self.stats, self._now)
            return plan

        plan = tables.new_plan()
        if self._start_starving():
            self._start_in_order(self._backlog.walk(), candidates, plan)
        plan.unbook_all()
        return plan

    def _start_in_order(self, walk: Walk, candidates: set[Category], plan: BackfillPlan) -> None:
        tables, stats, dispatcher = self._tables, self.stats, self._dispatcher
        most_free, has_claims = self._most_free(), bool(tables.claims)
        while (candidates or tables.attempts.ahead or self._is_logged) and (found := walk.next()):
            job, category = found
            if has_claims and tables.claims.is_served(job):
                walk.skip()
                continue
            stats.considered += 1
            if category in candidates and (
                dispatcher.start(job, category) or dispatcher.send_ahead(job, category)
            ):
                stats.backfilled += len(plan) > 0
                if stats.started + stats.sent_ahead >= _MOST_STARTS:
                    self.is_cut_short = True
                    return
                if category not in self._backlog.categories:
                    candidates.discard(category)
                if candidates and most_free != (most_free := self._most_free()):
                    candidates = self._candidates(candidates)
                continue

            # No job of its category can start in this cycle, though the first few may reserve.
            candidates.discard(category)
            dispatcher.block(job, category)
            if candidates and head_of_line.holds_up_its_queue(tables, category, self._now):
                walk.wanted = head_of_line.outside_its_queue(walk.wanted, category)
                candidates &= walk.wanted
            if (candidates or self._is_logged) and self._reserve(plan, job, category):
                walk.skip()
            else:
                walk.wanted.discard(category)
            if plan.is_full and not tables.attempts.has_start_queues:
                walk.wanted &= candidates

    def _reserve(self, plan: BackfillPlan, job: Job, category: Category) -> bool:
        if plan.is_full or not head_of_line.may_reserve(self._tables, job, self._now):
            return False
        self._lap("place")
        is_open = plan.reserve(job, category, job.startable, self._now)
        self._lap("reserve")
        return is_open

    def _start_starving(self) -> bool:
        """Starts starving jobs first. Returns False if one must wait, since nothing may pass it."""
        while (job := head_of_line.most_starved(self._tables, self._now)) is not None:
            self.stats.considered += 1
            if not self._dispatcher.start(job, self._backlog.category(job)):
                return False
        return True

    def _most_free(self) -> int:
        by_free = self._tables.hosts.index.by_free
        return max(by_free) if by_free else 0

    def _candidates(self, categories: Collection[Category]) -> set[Category]:
        """Returns the categories for which some host has enough free CPUs, or a start queue."""
        if not categories:
            return set()
        most_free, attempts = self._most_free(), self._tables.attempts
        candidates = {each for each in categories if each.width <= most_free}
        if attempts.has_start_queues:
            candidates.update(c for c in categories if attempts.start_queues(c.request.resources))
        return candidates

    def _lap(self, phase: str) -> None:
        if self._stopwatch is None:
            return
        began, self._lap_began = self._lap_began, self._stopwatch()
        seconds = self.stats.seconds
        seconds[phase] = seconds.get(phase, 0.0) + self._lap_began - began
