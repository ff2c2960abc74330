"""The order in which a host starts what it was sent. The scheduler keeps the same order."""

from collections.abc import Iterator
from typing import NamedTuple

from rota.model.jobs.job import Resources
from rota.model.messages.host_orders import Start
from rota.node.tasks.run_builder import Prepared

Key = Resources | int


class Waiting(NamedTuple):
    order: Start
    prepared: Prepared
    give_up_at: float


class _Lane:
    def __init__(self) -> None:
        self.width = 0
        self.running = 0
        self.waiting: dict[int, Waiting] = {}


class Lanes:
    def __init__(self) -> None:
        self._lanes: dict[Key, _Lane] = {}

    def __iter__(self) -> Iterator[Start]:
        """The orders that have not started."""
        return (each.order for lane in self._lanes.values() for each in lane.waiting.values())

    def line_up(self, order: Start, prepared: Prepared, now: float) -> None:
        lane = self._lane(order.lane)
        lane.width = order.width or 1
        lane.waiting[order.attempt] = Waiting(order, prepared, now + order.patience)

    def adopt(self, order: Start) -> None:
        self._lane(order.lane).running += 1

    def next_to_start(self, key: Key) -> Waiting | None:
        lane = self._lanes[key]
        if lane.waiting and lane.running < lane.width:
            lane.running += 1
            return lane.waiting.pop(next(iter(lane.waiting)))
        if not lane.waiting and not lane.running:
            del self._lanes[key]
        return None

    def vacate(self, key: Key) -> None:
        self._lanes[key].running -= 1

    def length(self, key: Key) -> int:
        return len(self._lanes[key].waiting) if key in self._lanes else 0

    def take_out(self, attempt: int) -> bool:
        return any(lane.waiting.pop(attempt, None) for lane in self._lanes.values())

    def take_overdue(self, now: float) -> list[int]:
        """Empty each lane whose first task has waited too long. The last in line comes first."""
        overdue: list[int] = []
        for lane in self._lanes.values():
            if lane.waiting and next(iter(lane.waiting.values())).give_up_at <= now:
                overdue += reversed(lane.waiting)
                lane.waiting.clear()
        return overdue

    def _lane(self, key: Key) -> _Lane:
        if key not in self._lanes:
            self._lanes[key] = _Lane()
        return self._lanes[key]
