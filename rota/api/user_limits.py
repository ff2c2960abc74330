"""Limits each user's connections, buffered bytes and requests, so nobody can hog a gateway."""

import time
from asyncio import Semaphore
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from rota.model import size_limits
from rota.model.errors import Refused

_MOST_AT_ONCE = 4
_BURST_SECONDS = 2.0  # A user may send this many seconds' worth of HTTP requests at once.
_FREE_FOR_A_TASK = 8  # These connections count against no limit, so any number of tasks can run.

Key = TypeVar("Key")


class TooManyRequests(Refused):
    """The user has too much under way. The same request may succeed later."""


class RateLimits:
    def __init__(self) -> None:
        self._connections: Counter[str] = Counter()
        self._of_tasks: Counter[int] = Counter()
        self._bytes: Counter[str] = Counter()
        self._semaphores = defaultdict[str, Semaphore](lambda: Semaphore(_MOST_AT_ONCE))
        self._paid_until: dict[str, float] = {}  # Each HTTP request of a user moves this on.

    def count_http_request(self, user: str) -> None:
        now, limit = time.monotonic(), size_limits.HTTP_RATE
        paid_until = max(self._paid_until.get(user, now), now) + 1 / limit.maximum
        if paid_until > now + _BURST_SECONDS:
            raise TooManyRequests(limit.error_message(f"what {user} sends over HTTP"))
        self._paid_until[user] = paid_until

    def count_connection(
        self, user: str, shepherd: int | None = None
    ) -> AbstractContextManager[None]:
        """Counts a connection. Those from tasks count apart, and so never lock their owner out."""
        if shepherd is None:
            return _limited(self._connections, user, 1, size_limits.CONNECTIONS)
        if self._of_tasks[shepherd] < _FREE_FOR_A_TASK:
            return _counted(self._of_tasks, shepherd, 1)
        return _limited(self._connections, f"the jobs of {user}", 1, size_limits.CONNECTIONS)

    def reserve_bytes(self, user: str, size: int) -> AbstractContextManager[None]:
        return _limited(self._bytes, user, size, size_limits.IN_FLIGHT)

    def concurrency_limit(self, user: str) -> Semaphore:
        """Guards the threads that all users share, so that one user's flood cannot fill them."""
        return self._semaphores[user]


def _limited(
    amounts: Counter[str], holder: str, amount: int, bound: size_limits.SizeLimit
) -> AbstractContextManager[None]:
    if amounts[holder] + amount > bound.maximum:
        raise TooManyRequests(bound.error_message(f"what is under way on this host for {holder}"))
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
