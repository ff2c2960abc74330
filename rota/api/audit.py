"""Lets a handler put an action that happens outside the state machine in the audit log."""

import secrets
from collections.abc import Sequence
from typing import Any

from rota.api.context import Context
from rota.model.jobs.job import Target
from rota.model.messages.events import RecordAction


async def record_action(
    context: Context,
    action: str,
    details: dict[str, Any],
    *,
    jobs: Sequence[Target] = (),
    token: str | None = None,
) -> None:
    """Records that the caller has done something, and returns once that is on disk.

    Call it after the action has changed something. The values of `details` are text, numbers or
    lists of those, and never secrets. With the request's `token`, a repeat adds no second record.
    """
    command = RecordAction(context.caller, action, details, list(jobs))
    await context.scheduler.command(token or secrets.token_hex(12), command)
