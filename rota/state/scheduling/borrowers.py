"""Searches the running preemptible tasks for those whose end would make room for another task."""

from collections.abc import Sequence
from functools import cached_property, partial

from rota.model.jobs.attempts import StopReason
from rota.model.units import Moment
from rota.policies.backfill.timeline import Window
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, allocate, charges
from rota.policies.projects.preemptible_task import PreemptibleTask, is_covered
from rota.policies.projects.victims import Tasks, VictimSearch
from rota.state.attempts.allocations import HeldAllocation
from rota.state.tables import Tables


class Borrowers:
    """A search changes nothing. The tasks are listed once, so use a new object in each cycle."""

    def __init__(self, tables: Tables, now: Moment) -> None:
        self._tables, self._placer, self._now = tables, tables.hosts.placer, now

    def search(
        self, category: Category, ways: Sequence[ResolvedRequest]
    ) -> tuple[tuple[Tasks, Allocation] | None, int]:
        """Returns the fewest victims with the room that they make, and how many hosts it tried.

        The second search also finds tasks that borrow only when taken together. It holds the task
        itself to the same strict rule, so that its victims cannot preempt it in their turn.
        """
        window = Window(self._now, self._now + category.length, is_now=True)
        has_several_measures = len(self._tables.hosts.categories.projects.guaranteed) > 1
        hosts_examined = 0
        for strictly in (False, True) if has_several_measures else (False,):
            results = []
            for way in ways:
                search = VictimSearch(self._placer, way, window, self._by_host, strictly=strictly)
                results.append(search.run(partial(self._place, way, category, window, strictly)))
                hosts_examined += search.hosts_examined
            if found := [each for each in results if each is not None]:
                return min(found, key=lambda each: len(each[0])), hosts_examined
        return None, hosts_examined

    def _place(
        self, resolved: ResolvedRequest, category: Category, window: Window, strictly: bool
    ) -> Allocation | None:
        """A task with a range of slots preempts only for the fewest that it accepts."""
        placer = self._placer
        if resolved.max_slots == resolved.min_slots:
            allocation = placer.place_as(resolved, category, self._now)
        else:
            instances = placer.usable(resolved, window, placer.index.open)
            allocation = allocate(resolved, instances, resolved.min_slots, window)
        is_within = allocation and is_covered(allocation, charges(allocation), strictly=strictly)
        return allocation if is_within else None

    @cached_property
    def _by_host(self) -> dict[Host, list[PreemptibleTask]]:
        by_host: dict[Host, list[PreemptibleTask]] = {}
        for _, held in sorted(self._tables.allocations.preemptible.items(), reverse=True):
            if held.attempt.stop_reason is StopReason.NONE and is_reachable(held):
                task = task_of(held)
                for part in held.allocation:
                    by_host.setdefault(part.host, []).append(task)
        return by_host


def task_of(held: HeldAllocation) -> PreemptibleTask:
    return PreemptibleTask(held.attempt, held.allocation, held.charges, held.until)


def is_reachable(held: HeldAllocation) -> bool:
    """A host's GPUs are withheld until it has reported its load."""
    return all(part.host.up and part.host.load is not None for part in held.allocation)
