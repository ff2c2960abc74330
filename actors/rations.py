"""What each user holds of a gateway, so that nobody can take all of it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rota.model import bounds
from rota.model.errors import Refused

_TURNS = 4


class Excess(Refused):
    """The user has too much under way. The same request may do later."""


class Rations:
    def __init__(self) -> None:
        self._connections: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_TURNS))

    def connection(self, user: str) -> AbstractContextManager[None]:
        return _held(self._connections, user, 1, bounds.CONNECTIONS)

    def room(self, user: str, size: int) -> AbstractContextManager[None]:
        return _held(self._bytes, user, size, bounds.UNDER_WAY)

    def turn(self, user: str) -> asyncio.Semaphore:
        """For work in the threads that all users share: a flood waits here, and not for those."""
        return self._turns[user]


@contextmanager
def _held(amounts: Counter[str], user: str, amount: int, bound: bounds.Bound) -> Iterator[None]:
    if amounts[user] + amount > bound.most:
        raise Excess(bound.objection(f"what {user} has under way on this host"))
    amounts[user] += amount
    try:
        yield
    finally:
        amounts[user] -= amount
