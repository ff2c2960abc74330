"""Logs what runs, starts and is reserved in each cycle that changes any of that."""

from msgspec.structs import replace

from rota.model.views.explanations import Decision
from rota.policies.backfill.reservations import BackfillPlan
from rota.state.explain.listings import slots_by_queue_instance
from rota.state.tables import Tables


class DecisionLog:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._running = {attempt.id for attempt in tables.attempts}
        self._last: list[Decision] = []

    def note(self, plan: BackfillPlan | None) -> None:
        tables, decisions = self._tables, []
        started = [held for held in tables.allocations if held.attempt.started_at is not None]
        started.sort(key=lambda held: held.attempt.id)
        for held in started:
            attempt, start = held.attempt, held.attempt.started_at or 0.0
            task = tables.jobs[attempt.job].spec.task_id(attempt.index)
            kind = "suspended" if attempt.pauses else "running"
            length, hosts = held.until - start, slots_by_queue_instance(held.allocation)
            decisions.append(Decision(kind, attempt.job, task, start, length, hosts))
        for each in plan or ():
            length, hosts = each.end - each.start, slots_by_queue_instance(each.allocation)
            decisions.append(Decision("reserving", each.job.id, None, each.start, length, hosts))
        if decisions == self._last:
            return

        self._last = list(decisions)
        for position, held in enumerate(started):
            if held.attempt.id not in self._running:
                decisions[position] = replace(decisions[position], kind="starting")
        self._running = {held.attempt.id for held in started}
        tables.outbox.changes.decisions += decisions
