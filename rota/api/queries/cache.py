"""Caches query results for all viewers. The longer a query took, the longer its result is kept."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_FRESH_FOR = 1.0
_COST_FACTOR = 30  # With this, a view costs little however large the store is.
_MOST_KEPT = 64


class QueryCache:
    def __init__(self) -> None:
        self._kept: dict[object, tuple[float, asyncio.Future[Any]]] = {}

    async def get(self, key: object, query: Callable[[], Awaitable[Result]]) -> Result:
        async def timed() -> Result:
            began, spent = time.monotonic(), time.process_time()
            try:
                result = await query()
            except BaseException:
                self._kept.pop(key, None)
                raise
            took = min(time.monotonic() - began, time.process_time() - spent)
            self._kept[key] = time.monotonic() + max(_FRESH_FOR, _COST_FACTOR * took), task
            return result

        now = time.monotonic()
        self._kept = {each: kept for each, kept in self._kept.items() if kept[0] >= now}
        if key not in self._kept:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            task = asyncio.ensure_future(timed())
            self._kept[key] = float("inf"), task
        result: Result = await asyncio.shield(self._kept[key][1])
        return result
