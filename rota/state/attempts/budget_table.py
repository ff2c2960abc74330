"""Charges attempts to the budgets of their projects, and begins each budget's next period."""

import math
from collections.abc import Iterable, Iterator

from rota.model.jobs.attempts import AccountingRecord, Attempt
from rota.model.jobs.job import JobSpec
from rota.model.messages.store_changes import Archive
from rota.model.units import Moment
from rota.model.users import Account
from rota.policies.projects.budgets import BudgetMeter, Holding
from rota.policies.projects.project_tree import GPUS
from rota.state.hosts.host_table import HostTable
from rota.state.outbox import Outbox


class Budgets:
    """Nothing here is stored, since the accounting records have it all."""

    def __init__(self, hosts: HostTable, archive: Archive, outbox: Outbox) -> None:
        self._hosts, self._archive, self._outbox = hosts, archive, outbox
        self.meters: dict[tuple[str, str], BudgetMeter] = {}  # by path and measure
        self._running: dict[int, tuple[Account, Holding]] = {}  # by attempt
        self.next_opening = math.inf

    def reload(self, running: Iterable[tuple[JobSpec, Attempt]], now: Moment) -> None:
        """Call this when the settings are new, or the clock has been set."""
        nodes = self._hosts.categories.projects.nodes.values()
        self.meters = {
            (node.path, measure): BudgetMeter(node, measure, now)
            for node in nodes
            for measure in node.budget_pools
        }
        self.next_opening = math.inf
        for start in {meter.start for meter in self.meters.values()}:
            for account, (cpu_seconds, gpu_seconds) in self._archive.held_since(start).items():
                for meter in (each for each in self._meters_of(account) if each.start == start):
                    meter.ended_seconds += gpu_seconds if meter.measure == GPUS else cpu_seconds
        for record in self._outbox.changes.records:
            self.note_record(record, now)
        self._running.clear()
        for spec, attempt in running if self.meters else ():
            self.note_start(spec, attempt)

    def note_start(self, spec: JobSpec, attempt: Attempt) -> None:
        """Call this again if the attempt moves to another account."""
        if self.meters and attempt.started_at is not None:
            self.note_removal(attempt)
            holding = Holding(attempt.cpus, attempt.total.gpus, attempt.started_at)
            self._running[attempt.id] = spec.account, holding
            self._add(spec.account, holding)

    def note_removal(self, attempt: Attempt) -> None:
        if attempt.id in self._running:
            self._add(*self._running.pop(attempt.id), sign=-1)

    def note_record(self, record: AccountingRecord, now: Moment) -> None:
        if self.meters:
            self._begin_due_periods(now)
            held = record.attempt.total
            holding = Holding(held.cpus, held.gpus, record.started_at, record.ended_at)
            self._add(record.spec.account, holding)

    def review(self, now: Moment) -> None:
        self._begin_due_periods(now)
        nodes, self.next_opening = self._hosts.categories.projects.nodes, math.inf
        for (path, measure), meter in self.meters.items():
            opening = meter.open_or_close(nodes[path].budget_pools[measure], now)
            self.next_opening = min(self.next_opening, opening)

    def _begin_due_periods(self, now: Moment) -> None:
        nodes = self._hosts.categories.projects.nodes
        for path, measure in [key for key, meter in self.meters.items() if now >= meter.end]:
            meter = self.meters[path, measure] = BudgetMeter(nodes[path], measure, now)
            for account, holding in self._running.values():
                if meter in self._meters_of(account):
                    meter.add(holding)

    def _add(self, account: Account, holding: Holding, sign: int = 1) -> None:
        for meter in self._meters_of(account):
            meter.add(holding, sign)

    def _meters_of(self, account: Account) -> Iterator[BudgetMeter]:
        for node in self._hosts.categories.projects.node_of(account).lineage:
            yield from (self.meters[node.path, measure] for measure in node.budget_pools)
