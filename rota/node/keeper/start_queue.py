"""Queues the tasks that were sent to a host until a slot is free.

The scheduler keeps the same order, so it knows from a task's end which one starts next.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import Start
from rota.node.tasks.launch_cache import PreparedLaunch

QueueKey = Resources | int


class Waiting(NamedTuple):
    order: Start
    prepared: PreparedLaunch
    give_up_at: float


class _StartQueue:
    def __init__(self) -> None:
        self.width = 0
        self.running = 0
        self.waiting: dict[int, Waiting] = {}


class StartQueues:
    def __init__(self) -> None:
        self._queues: dict[QueueKey, _StartQueue] = defaultdict(_StartQueue)

    def __iter__(self) -> Iterator[Start]:
        """Yields the orders that have not started."""
        return (each.order for queue in self._queues.values() for each in queue.waiting.values())

    def enqueue(self, order: Start, prepared: PreparedLaunch, now: float) -> None:
        queue = self._queues[order.start_queue_key]
        queue.width = order.queue_width or 1
        queue.waiting[order.attempt] = Waiting(order, prepared, now + order.queue_timeout)

    def adopt(self, order: Start) -> None:
        self._queues[order.start_queue_key].running += 1

    def next_to_start(self, key: QueueKey) -> Waiting | None:
        queue = self._queues[key]
        if queue.waiting and queue.running < queue.width:
            queue.running += 1
            return queue.waiting.pop(next(iter(queue.waiting)))
        if not queue.waiting and not queue.running:
            del self._queues[key]
        return None

    def free_slot(self, key: QueueKey) -> None:
        self._queues[key].running -= 1

    def length(self, key: QueueKey) -> int:
        return len(self._queues[key].waiting) if key in self._queues else 0

    def remove(self, attempt: int) -> bool:
        return any(queue.waiting.pop(attempt, None) for queue in self._queues.values())

    def take_overdue(self, now: float) -> list[int]:
        """Empties each queue whose first task has waited too long. Returns the last tasks first."""
        overdue: list[int] = []
        for queue in self._queues.values():
            if queue.waiting and next(iter(queue.waiting.values())).give_up_at <= now:
                overdue += reversed(queue.waiting)
                queue.waiting.clear()
        return overdue
