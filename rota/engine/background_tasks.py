"""Runs the background tasks that an actor depends on, and restarts the actor if one fails."""

import asyncio
import logging
import os
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from rota.model.errors import Refused

log = logging.getLogger(__name__)
_tasks: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.


@contextmanager
def restart_on_error() -> Iterator[None]:
    """Exits on an unexpected error, since memory may be inconsistent. Ray restarts the actor."""
    try:
        yield
    except Refused:
        raise
    except Exception:
        log.exception("restarting after an error")
        os._exit(1)


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    async def guarded() -> None:
        with restart_on_error():
            await work

    task = asyncio.get_running_loop().create_task(guarded())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task
