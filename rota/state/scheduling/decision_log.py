"""The schedule record: what runs, starts and is reserved in each cycle that changes any of it."""

from msgspec.structs import replace

from rota.model.views.explanations import Decision
from rota.policies.backfill.reservations import Plan
from rota.state.explain.listings import seats
from rota.state.tables import Tables


class Recorder:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._running = {attempt.id for attempt in tables.attempts}
        self._last: list[Decision] = []

    def note(self, plan: Plan | None) -> None:
        tables, decisions = self._tables, []
        holds = [hold for hold in tables.holds if hold.attempt.started_at is not None]
        for hold in sorted(holds, key=lambda hold: hold.attempt.id):
            attempt, start = hold.attempt, hold.attempt.started_at or 0.0
            task = tables.jobs[attempt.job].spec.task_id(attempt.index)
            kind = "suspended" if attempt.pauses else "running"
            decisions.append(
                Decision(kind, attempt.job, task, start, hold.until - start, seats(hold.allocation))
            )
        for each in plan or ():
            decisions.append(
                Decision(
                    "reserving",
                    each.job.id,
                    None,
                    each.start,
                    each.end - each.start,
                    seats(each.allocation),
                )
            )
        if decisions == self._last:
            return

        self._last = list(decisions)
        for position, key in enumerate(sorted(hold.attempt.id for hold in holds)):
            if key not in self._running:
                decisions[position] = replace(decisions[position], kind="starting")
        self._running = {hold.attempt.id for hold in holds}
        tables.outbox.changes.decisions += decisions
