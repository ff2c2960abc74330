"""Works out what is left of each guarantee, and of the part of the cluster that nobody is promised.

A task that is not preemptible may use only those two, because it could not give anything back. A
preemptible task may use whatever is free. It *borrows* unless its project's guarantee covers it.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import IDLE, UNBOOKED, Booking, Pool, Window
from rota.policies.projects.project_tree import GPUS, UNLIMITED, Measures, ProjectNode

_MOST_KEPT = 100


class _Balance:
    """The state of the guarantees in one window, counting the preemptible tasks of some nodes.

    A node *claims* what its own tasks hold plus what its children claim, but at least its
    guarantee. The difference is its *slack*. The guarantee of a GPU type is part of that of GPUs.
    """

    def __init__(self, window: Window, counts_preemptible: Callable[[ProjectNode], bool]) -> None:
        self._window, self._counts_preemptible = window, counts_preemptible
        self._demands: dict[tuple[ProjectNode, str], int] = {}

    def _demand(self, node: ProjectNode, measure: str) -> int:
        if (node, measure) not in self._demands:
            demand = sum(
                UNLIMITED - Pool.available(pool, self._window, UNLIMITED)
                for (measures, is_preemptible), pool in node.held.items()
                if measure in measures and (not is_preemptible or self._counts_preemptible(node))
            )
            for child in node.children:
                demand += self._demand(child, measure) + self._slack(child, measure)
            if measure == GPUS:
                demand += sum(self._slack(node, each) for each in node.tree.gpu_measures)
            self._demands[node, measure] = demand
        return self._demands[node, measure]

    def _slack(self, node: ProjectNode, measure: str) -> int:
        guarantee = node.guarantee.get(measure, 0)
        return guarantee and max(guarantee - self._demand(node, measure), 0)

    def guaranteed(self, nodes: Iterable[ProjectNode], measure: str, measures: Measures) -> int:
        """Returns what is left of the guarantees of these nodes."""
        usable = measures if measure == GPUS and len(measures) == 2 else (measure,)
        return sum(self._slack(node, each) for node in nodes for each in usable)

    def room(self, node: ProjectNode, measure: str, measures: Measures) -> int:
        """Returns what is left of a node's guarantee and those above it, plus what none claims."""
        tree = node.tree
        if measure not in tree.guaranteed:
            return UNLIMITED
        unclaimed = tree.capacity.get(measure, 0) - self._demand(tree.root, measure)
        return self.guaranteed(node.lineage, measure, measures) + max(unclaimed, 0)


class HeldPool(Pool):
    """Counts what a node's preemptible tasks hold. It always has room."""

    __slots__ = ("measures", "node")

    def __init__(self, node: ProjectNode, measures: Measures) -> None:
        named = measures[1] if len(measures) == 2 else measures[0]
        super().__init__(UNLIMITED, node.tree.label("guarantee", named, node.name))
        self.node, self.measures = node, measures


class GuaranteePool(HeldPool):
    """Counts what a node's other tasks hold. Its room depends on the pools of all the nodes."""

    __slots__ = ("_known_rooms", "_version")

    def __init__(self, node: ProjectNode, measures: Measures) -> None:
        super().__init__(node, measures)
        self._known_rooms: dict[Window, int] = {}
        self._version = -1  # of the tree, when those were worked out

    def book(self, booking: Booking) -> None:
        self.node.tree.version += 1
        super().book(booking)

    def _update_profile(self, start: Moment, end: Moment, amount: int) -> None:
        self.node.tree.version += 1
        super()._update_profile(start, end, amount)

    def available(self, window: Window, enough: int) -> int:
        """Hosts come and go, so a job that is too large for now is not refused for ever."""
        if window is IDLE:
            return UNLIMITED
        if self._version != self.node.tree.version or len(self._known_rooms) > _MOST_KEPT:
            self._version, self._known_rooms = self.node.tree.version, {}
        if window not in self._known_rooms:
            self._known_rooms[window] = min(self._rooms(window).values())
        return self._known_rooms[window]

    def room_when_idle(self) -> int:
        return min(self._rooms(IDLE).values())

    def scarcest_measure(self) -> str:
        rooms = self._rooms(UNBOOKED)
        return min(rooms, key=rooms.__getitem__)

    def _rooms(self, window: Window) -> dict[str, int]:
        balance = _Balance(window, lambda node: False)
        return {each: balance.room(self.node, each, self.measures) for each in self.measures}

    def earliest(self, amount: int, since: Moment, length: Seconds) -> Moment | None:
        """Bisects, so between two bookings it may miss a gap and return a later time."""

        def has_room(start: Moment) -> bool:
            return self.available(Window(start, start + length), amount) >= amount

        if has_room(since):
            return since
        moments = sorted({moment for moment in self._releases() if since < moment < math.inf})
        position = bisect_left(moments, True, key=has_room)
        return moments[position] if position < len(moments) else None

    def next_release(self, after: Moment) -> Moment:
        return min((moment for moment in self._releases() if moment > after), default=math.inf)

    def _releases(self) -> Iterable[Moment]:
        for node in self.node.tree.root.walk():
            for (measures, is_preemptible), pool in node.held.items():
                if measures[0] == self.measures[0] and not is_preemptible:
                    yield from pool._ends
                    yield from (booking.end for booking in pool.bookings)


def pool_for(node: ProjectNode, measures: Measures, *, is_preemptible: bool) -> Pool:
    if (key := (measures, is_preemptible)) not in node.held:
        node.held[key] = (HeldPool if is_preemptible else GuaranteePool)(node, measures)
    return node.held[key]


def is_covered(
    node: ProjectNode,
    charges: Iterable[tuple[Pool, int]],
    *,
    has_gpus: bool,
    when_idle: bool = False,
    strictly: bool = False,
) -> bool:
    """Says whether a task that takes these charges would be within its project's guarantee.

    It must fit in the guarantee of each measure that the project has one of, and GPUs always need
    one. Of any other measure it must take nothing that is guaranteed to others.

    Other projects' preemptible tasks do not count, since they could be preempted. So several
    projects can each count on the same part that is guaranteed to nobody. With `strictly`, the
    preemptible tasks of every project that has a guarantee do count.
    """
    needs: Counter[Measures] = Counter()
    for pool, amount in charges:
        if isinstance(pool, HeldPool):
            needs[pool.measures] += amount
    if has_gpus and GPUS not in node.tree.guaranteed:
        return False
    window = IDLE if when_idle else UNBOOKED
    return any(
        _is_covered_by(node.lineage[depth:], needs, window, strictly)
        for depth, each in enumerate(node.lineage)
        if any(each.guarantee.values())
    )


def _is_covered_by(
    nodes: Sequence[ProjectNode], needs: Counter[Measures], window: Window, strictly: bool
) -> bool:
    """`nodes` lead from a node with a guarantee down to the task's own."""

    def counts_preemptible(other: ProjectNode) -> bool:
        return nodes[0] in other.lineage or (strictly and other.guarantor is not None)

    balance, uses_guarantee = _Balance(window, counts_preemptible), False
    for measures, amount in needs.items():
        if balance.guaranteed(nodes, measures[0], measures) >= amount:
            uses_guarantee = True
        elif measures[0] == GPUS or any(each.guarantee.get(measures[0]) for each in nodes):
            return False
        if any(balance.room(nodes[-1], each, measures) < amount for each in measures):
            return False
    return uses_guarantee
