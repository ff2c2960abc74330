"""Decides preemption on one host: whose CPUs a superior queue may take, and which tasks stop.

A preempted task keeps its allocation, so that it resumes before anything new starts beside it.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rota.model.settings.queues import QueueSettings, Subordinate
from rota.model.units import MILLI, Cpus, Moment, to_milli

Victims = dict[int, tuple[str, str]]  # by attempt: the superior queue and the action


class SlotLimit(NamedTuple):
    """A limit on slots as the queue `viewer` sees it. Its own subordinates' slots do not count."""

    key: str
    viewer: str
    top: str | None  # If None, the limit is the host's CPUs and covers every queue.
    slots: int | None


class Occupant(NamedTuple):
    attempt: int
    queue: str
    cpus: Cpus
    started_at: Moment
    is_preempted: bool
    is_protected: bool  # It was suspended by hand, or runs in an advance reservation.

    @property
    def millicpus(self) -> int:
        return to_milli(self.cpus)


class Position(NamedTuple):
    depth: int
    settings: Subordinate


class Hierarchy:
    def __init__(self, queues: Mapping[str, QueueSettings]) -> None:
        self._queues = queues
        below = {name: dict(self._descend(name)) for name in queues}
        self.below = {name: places for name, places in below.items() if places}
        self.limits = [SlotLimit(f"cpus {name}", name, None, None) for name in self.below]
        for top, places in self.below.items():
            if (slots := queues[top].subordinate_slots) is not None:
                self.limits += [SlotLimit(f"tree {top} {q}", q, top, slots) for q in places]

    @property
    def widest(self) -> str | None:
        """The key of the limit on the host's CPUs that leaves out the most queues."""
        on_cpus = (each for each in self.limits if each.top is None)
        found = max(on_cpus, key=lambda each: len(self.below[each.viewer]), default=None)
        return found.key if found else None

    def _descend(self, superior: str) -> Iterator[tuple[str, Position]]:
        """Yields the queues below a superior. Of several paths to one, the deepest comes last."""
        level, depth = [superior], 0
        while level:
            depth += 1
            found = [each for name in level for each in self._queues[name].subordinates]
            found = [each for each in found if each.queue in self._queues]
            yield from ((each.queue, Position(depth, each)) for each in found)
            level = list(dict.fromkeys(each.queue for each in found))

    def involves(self, limit: SlotLimit, queue: str) -> bool:
        return limit.top in (None, queue) or queue in self.below[limit.top or ""]

    def is_below(self, queue: str, superior: str) -> bool:
        return queue in self.below.get(superior, ())

    def stopped(self, used: Mapping[str, Cpus], cpus: int) -> dict[str, tuple[str, Subordinate]]:
        """Returns the queues that are suspended whole, each with the superior that caused it."""
        stopped = {}
        for name in self.below:
            full = min(self._queues[name].slots or cpus, cpus)
            for subordinate in self._queues[name].subordinates:
                given = subordinate.threshold
                threshold = full if isinstance(given, str) else given
                if threshold is not None and used.get(name, 0) >= threshold:
                    stopped[subordinate.queue] = name, subordinate
        return stopped

    def victims(self, occupants: Sequence[Occupant], cpus: int) -> Victims:
        used: Counter[str] = Counter()
        for occupant in occupants:
            used[occupant.queue] += occupant.millicpus
        stopped = self.stopped({queue: amount / MILLI for queue, amount in used.items()}, cpus)
        victims = {
            each.attempt: (stopped[each.queue][0], stopped[each.queue][1].action)
            for each in occupants
            if each.queue in stopped and not each.is_protected
        }

        for top in sorted(self.below, key=lambda name: len(self.below[name])):
            if (slots := self._queues[top].subordinate_slots) is not None:
                queues = {top, *self.below[top]}
                tree = [each for each in occupants if each.queue in queues]
                self._make_room(tree, slots, [top], victims)
        busy = sorted((name for name in self.below if used[name]), key=lambda q: len(self.below[q]))
        self._make_room(occupants, cpus, busy, victims)
        return victims

    def _make_room(
        self, occupants: Sequence[Occupant], slots: int, superiors: list[str], victims: Victims
    ) -> None:
        running = [each for each in occupants if each.attempt not in victims]
        excess = sum(each.millicpus for each in running) - slots * MILLI
        places = {q: (top, place) for top in superiors for q, place in self.below[top].items()}

        def victim_order(occupant: Occupant) -> tuple[float, ...]:
            depth, subordinate = places[occupant.queue][1]
            age = (occupant.started_at, occupant.attempt)
            by_age = age if subordinate.victim == "longest" else (-age[0], -age[1])
            return not occupant.is_preempted, -depth, -subordinate.sequence, *by_age

        # A preempted task must wait for room even after its superior has gone. And a subordinate
        # task that was delayed may not run on into an advance reservation.
        has_protected = any(each.is_protected for each in running)
        for each in running:
            is_below = has_protected and any(each.queue in others for others in self.below.values())
            if (each.is_preempted or is_below) and each.queue not in places:
                places[each.queue] = "", Position(0, Subordinate(each.queue))
        chosen = []
        preemptible = (each for each in running if each.queue in places and not each.is_protected)
        for each in sorted(preemptible, key=victim_order):
            if excess > 0 and (each.is_preempted or has_protected or places[each.queue][0]):
                chosen.append(each)
                excess -= each.millicpus
        for each in reversed(chosen):
            if excess + each.millicpus <= 0:  # A wider victim has made room without this one.
                excess += each.millicpus
            else:
                top, place = places[each.queue]
                victims[each.attempt] = top, place.settings.action
