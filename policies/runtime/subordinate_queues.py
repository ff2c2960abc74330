"""Subordinate queues on one host: whose CPUs a superior may take, and which tasks give way.

A task that gave way stays booked, so that it goes on before anything new starts beside it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rota.model.settings.queues import QueueSettings, Subordinate
from rota.model.units import Moment


class Ceiling(NamedTuple):
    """A bound on slots as one queue sees it: what its own subordinates hold does not count."""

    key: str
    viewer: str
    top: str | None  # None: the bound is the host's CPUs, and is on every queue
    slots: int | None


class Occupant(NamedTuple):
    attempt: int
    queue: str
    slots: int
    started_at: Moment
    gave_way: bool
    is_firm: bool  # suspended by hand, or in an advance reservation


class Place(NamedTuple):
    depth: int
    terms: Subordinate


class Hierarchy:
    def __init__(self, queues: Mapping[str, QueueSettings]) -> None:
        self._queues = queues
        below = {name: dict(self._descend(name)) for name in queues}
        self.below = {name: places for name, places in below.items() if places}
        self.ceilings = [Ceiling(f"cpus {name}", name, None, None) for name in self.below]
        for top, places in self.below.items():
            if (slots := queues[top].subordinate_slots) is not None:
                self.ceilings += [Ceiling(f"tree {top} {q}", q, top, slots) for q in places]

    @property
    def widest(self) -> str | None:
        """The key of the ceiling on the host's CPUs that leaves out the most queues."""
        on_cpus = (each for each in self.ceilings if each.top is None)
        found = max(on_cpus, key=lambda each: len(self.below[each.viewer]), default=None)
        return found.key if found else None

    def _descend(self, superior: str) -> Iterator[tuple[str, Place]]:
        """Where a queue is reached by several ways, the deepest comes last."""
        level, depth = [superior], 0
        while level:
            depth += 1
            found = [each for name in level for each in self._queues[name].subordinates]
            found = [each for each in found if each.queue in self._queues]
            yield from ((each.queue, Place(depth, each)) for each in found)
            level = list(dict.fromkeys(each.queue for each in found))

    def involves(self, ceiling: Ceiling, queue: str) -> bool:
        return ceiling.top in (None, queue) or queue in self.below[ceiling.top or ""]

    def yields_to(self, queue: str, superior: str) -> bool:
        return queue in self.below.get(superior, ())

    def stopped(self, used: Mapping[str, int], cpus: int) -> dict[str, tuple[str, Subordinate]]:
        """The queues that are suspended whole, each with the superior that is busy enough."""
        stopped = {}
        for name in self.below:
            full = min(self._queues[name].slots or cpus, cpus)
            for terms in self._queues[name].subordinates:
                threshold = full if isinstance(terms.threshold, str) else terms.threshold
                if threshold is not None and used.get(name, 0) >= threshold:
                    stopped[terms.queue] = name, terms
        return stopped

    def victims(self, occupants: Sequence[Occupant], cpus: int) -> dict[int, tuple[str, str]]:
        """By attempt: the superior that it gives way to, and the action."""
        used: Counter[str] = Counter()
        for occupant in occupants:
            used[occupant.queue] += occupant.slots
        stopped = self.stopped(used, cpus)
        victims = {
            each.attempt: (stopped[each.queue][0], stopped[each.queue][1].action)
            for each in occupants
            if each.queue in stopped and not each.is_firm
        }

        for top in sorted(self.below, key=lambda name: len(self.below[name])):
            if (slots := self._queues[top].subordinate_slots) is not None:
                tree = [
                    each
                    for each in occupants
                    if each.queue == top or self.yields_to(each.queue, top)
                ]
                self._make_room(tree, slots, [top], victims)
        busy = sorted((name for name in self.below if used[name]), key=lambda q: len(self.below[q]))
        self._make_room(occupants, cpus, busy, victims)
        return victims

    def _make_room(
        self,
        occupants: Sequence[Occupant],
        slots: int,
        superiors: list[str],
        victims: dict[int, tuple[str, str]],
    ) -> None:
        running = [each for each in occupants if each.attempt not in victims]
        excess = sum(each.slots for each in running) - slots
        places = {q: (top, place) for top in superiors for q, place in self.below[top].items()}

        def turn(occupant: Occupant) -> tuple[float, ...]:
            depth, terms = places[occupant.queue][1]
            age = (occupant.started_at, occupant.attempt)
            by_age = age if terms.victim == "longest" else (-age[0], -age[1])
            return not occupant.gave_way, -depth, -terms.sequence, *by_age

        # One that gave way to a superior that has gone still has to wait until there is room.
        # Nor can a subordinate that was held up run on into an advance reservation.
        has_firm = any(each.is_firm for each in running)
        for each in running:
            is_below = has_firm and any(each.queue in others for others in self.below.values())
            if (each.gave_way or is_below) and each.queue not in places:
                places[each.queue] = "", Place(0, Subordinate(each.queue))
        chosen = []
        for each in sorted((o for o in running if o.queue in places and not o.is_firm), key=turn):
            if excess > 0 and (each.gave_way or has_firm or places[each.queue][0]):
                chosen.append(each)
                excess -= each.slots
        for each in reversed(chosen):
            if excess + each.slots <= 0:  # a wider one has made room enough
                excess += each.slots
            else:
                top, place = places[each.queue]
                victims[each.attempt] = top, place.terms.action
