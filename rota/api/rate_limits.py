"""What each user holds of a gateway, so that nobody can take all of it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from rota.model import size_limits
from rota.model.errors import Refused

_TURNS = 4
_OF_EACH_TASK = 8  # connections that count against nothing, so that any number of tasks can run


Key = TypeVar("Key")


class Excess(Refused):
    """The user has too much under way. The same request may do later."""


class RateLimits:
    def __init__(self) -> None:
        self._connections: Counter[str] = Counter()
        self._of_tasks: Counter[int] = Counter()
        self._bytes: Counter[str] = Counter()
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_TURNS))

    def connection(self, user: str, task: int | None = None) -> AbstractContextManager[None]:
        """`task` tells running tasks apart. Their connections never keep their owner out."""
        if task is None:
            return _held(self._connections, user, 1, size_limits.CONNECTIONS)
        if self._of_tasks[task] < _OF_EACH_TASK:
            return _counted(self._of_tasks, task, 1)
        return _held(self._connections, f"the jobs of {user}", 1, size_limits.CONNECTIONS)

    def room(self, user: str, size: int) -> AbstractContextManager[None]:
        return _held(self._bytes, user, size, size_limits.UNDER_WAY)

    def turn(self, user: str) -> asyncio.Semaphore:
        """For work in the threads that all users share: a flood waits here, and not for those."""
        return self._turns[user]


def _held(
    amounts: Counter[str], holder: str, amount: int, bound: size_limits.Bound
) -> AbstractContextManager[None]:
    if amounts[holder] + amount > bound.most:
        raise Excess(bound.objection(f"what is under way on this host for {holder}"))
    return _counted(amounts, holder, amount)


@contextmanager
def _counted(amounts: Counter[Key], key: Key, amount: int) -> Iterator[None]:
    amounts[key] += amount
    try:
        yield
    finally:
        amounts[key] -= amount
        if not amounts[key]:
            del amounts[key]
