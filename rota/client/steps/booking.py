"""Gets a step its part of a running task from the scheduler, and gives it back."""

from __future__ import annotations

import math
import os
import time

from rota.client.record import Fields
from rota.model.errors import Busy, Invalid, Unreachable
from rota.model.jobs.ids import format_id
from rota.protocol.connection import GatewayClient

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
_TELL_AFTER = 10.0


def own_task() -> str | None:
    """Returns the id of the task that this process runs in."""
    job, task = os.environ.get("ROTA_JOB_ID"), os.environ.get("ROTA_TASK_ID")
    try:
        return None if job is None else format_id(int(job), None if task is None else int(task))
    except ValueError:
        raise Invalid("ROTA_JOB_ID or ROTA_TASK_ID is not a number") from None


class BookedStep:
    """A step that the scheduler counts as running."""

    def __init__(self, gateway: GatewayClient, task: str, step: Fields) -> None:
        self.gateway, self.task = gateway, task
        self.attempt: int = step["attempt"]
        self.number: int = step["number"]
        self.rank_cpus: int = step["rank_cpus"]
        self.parts: list[Fields] = step["parts"]  # the fields of each `StepPart`
        self.size: int = sum(part["ranks"] for part in self.parts)

    @classmethod
    def book(
        cls,
        gateway: GatewayClient,
        task: str,
        request: Fields,
        tell: Callable[[str], None],
        patience: float = math.inf,
    ) -> BookedStep:
        """Waits for the task's other steps to make room. Raises `Busy` after `patience` seconds."""
        began, pause, has_told = time.monotonic(), _FIRST_PAUSE, False
        while True:
            try:
                return cls(gateway, task, _change(gateway, task, "start_step", request))
            except Busy as busy:
                waited = time.monotonic() - began
                if waited >= patience:
                    raise
                if waited > _TELL_AFTER and not has_told:
                    has_told = True
                    tell(f"the step waits: {busy}")
            time.sleep(pause)
            pause = min(1.3 * pause, _LONGEST_PAUSE)

    def is_local(self, host: str) -> bool:
        return self.task == own_task() and host == os.environ.get("ROTA_HOST")

    def serve_on(self, host: str) -> None:
        which = {"attempt": self.attempt, "number": self.number, "host": host}
        self.gateway.query("serve_step", id=self.task, **which)

    def end(self, **outcome: object) -> None:
        """Takes the fields of `StepEndFields`. Only the first call for a step counts."""
        which = {"attempt": self.attempt, "number": self.number}
        _change(self.gateway, self.task, "end_step", which | outcome)


def _change(gateway: GatewayClient, task: str, op: str, fields: Fields) -> Any:
    """A job outlives any outage of the scheduler, so inside it this waits without a limit.

    The connection is not kept, since a job may have more steps under way than it may have those.
    """
    token = os.urandom(12).hex()
    while True:
        try:
            return GatewayClient(gateway.home).change(op, b"", token=token, id=task, **fields)
        except Unreachable:
            if task != own_task():
                raise
            time.sleep(_LONGEST_PAUSE)
