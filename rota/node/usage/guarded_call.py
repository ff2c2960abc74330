"""Calls a driver or file system that may hang, in a thread, and never twice at once."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

_CALL_TIMEOUT = 3.0

Result = TypeVar("Result")


class GuardedCall(Generic[Result]):
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._pending: asyncio.Future[Result] | None = None
        self.problem: str | None = None

    async def call(self, function: Callable[[], Result]) -> Result | None:
        if self._pending is None:
            self._pending = asyncio.get_running_loop().run_in_executor(None, function)
            await asyncio.wait([self._pending], timeout=_CALL_TIMEOUT)
        if not self._pending.done():
            self.problem = f"{self._subject} does not answer"
            return None

        finished, self._pending, self.problem = self._pending, None, None
        try:
            return finished.result()
        except OSError as error:
            self.problem = f"{self._subject} {error.filename} cannot be used: {error.strerror}"
            return None
