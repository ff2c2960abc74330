"""Keeps holder actors waiting on a node until enough of them have started.

Ray has no priorities. A node has one queue for each shape of request, and offers what a task frees
to these queues in an order that is arbitrary but stays the same. A single request could therefore
lose to a backlog every time. So if the first requests do not get in, more follow in other shapes,
until some come before the backlog. A request that waits costs no process.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from itertools import cycle

from ray.exceptions import RayError

from rota.capacity import claims, holder_actors
from rota.capacity.holder_actors import Holder
from rota.engine.background_tasks import in_background
from rota.model.cluster.ray_capacity import Capacity
from rota.model.units import Seconds

# Each round's length, and its requests beyond those needed. The last round repeats with new shapes.
# A holder that is still starting looks like one that waits, so none is withdrawn for a good while.
_ROUNDS: list[tuple[Seconds, int]] = [(5.0, 0), (10.0, 8), (120.0, 64), (600.0, 64)]
_VARIANTS = 512  # Ray remembers every shape that it has seen, so they are used again.

_Outcome = asyncio.Future[bool]  # whether the holder of a request is kept

log = logging.getLogger(__name__)


class HolderRequests:
    def __init__(self, node: str, size: Capacity, on_start: Callable[[Holder], None]) -> None:
        self._node, self._size, self._on_start = node, size, on_start
        self.needed = 0
        self._waiting: list[_Outcome] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._variants = cycle(range(_VARIANTS))
        self._round, self._round_began = 0, 0.0

    def ask_for(self, count: int) -> None:
        """Call this regularly with the number of holders that are still lacking."""
        now = time.monotonic()
        if not self.needed:
            self._round, self._round_began = 0, now
        self.needed = count
        if not count:
            self._withdraw_all()
            return

        length, extra = _ROUNDS[self._round]
        if now - self._round_began >= length:
            self._round, self._round_began = min(self._round + 1, len(_ROUNDS) - 1), now
            if self._round == len(_ROUNDS) - 1:  # These shapes may all come after the backlog's.
                self._withdraw_all()
            _, extra = _ROUNDS[self._round]
        for _ in range(count + extra - len(self._waiting)):
            self._add(next(self._variants))

    async def end(self) -> None:
        self.ask_for(0)
        await asyncio.gather(*self._tasks)

    def _add(self, variant: int) -> None:
        self._waiting.append(outcome := asyncio.get_running_loop().create_future())
        self._tasks.add(task := in_background(self._request(variant, outcome)))
        task.add_done_callback(self._tasks.discard)

    def _withdraw_all(self) -> None:
        while self._waiting:
            self._waiting.pop().set_result(False)

    async def _request(self, variant: int, outcome: _Outcome) -> None:
        holder = await asyncio.to_thread(holder_actors.create, self._node, self._size, variant)
        starting = in_background(self._hand_over_at_start(holder, variant, outcome))
        if not await outcome:
            starting.cancel()
            await asyncio.to_thread(claims.remove, holder)

    async def _hand_over_at_start(self, holder: Holder, variant: int, outcome: _Outcome) -> None:
        try:
            await holder.wait_for_start()
        except RayError as error:  # It still counts as waiting, so it is not repeated at once.
            log.warning("a claim on node %s has failed: %s", self._node[:8], error)
            return
        if outcome.done():
            return

        self._waiting.remove(outcome)
        outcome.set_result(True)
        self._on_start(holder)
        self.needed -= 1
        if not self.needed:
            self.ask_for(0)
        elif self._round:  # This shape has just won, so it is likely to win again.
            self._add(variant)
