"""What has lately changed: events for `rota events`, and lines in the log for an admin."""

import logging
import secrets
from collections import deque
from typing import Any

from rota.model.changes import Changes, Move
from rota.model.events import Command, Configure, Operate, Reserve, ResetUsage, Unreserve
from rota.model.ids import format_id
from rota.model.states import ENDED, State
from rota.model.units import Moment

_KEPT = 50_000
_PAGE = 2000
_OF_THE_SITE = ("host_lost", "shepherd_lost", "prolog_failed", "starter_failed")

Event = dict[str, Any]

log = logging.getLogger(__name__)


class Chronicle:
    """It is kept in memory. A reader's place is an epoch and a number, so that gaps are noticed."""

    def __init__(self) -> None:
        self._epoch = secrets.token_hex(4)
        self._entries: deque[Move | Event] = deque(maxlen=_KEPT)
        self._count = 0
        self.starts = 0

    def add(self, changes: Changes) -> None:
        """Call this once they are on disk."""
        self._entries += changes.moves
        self._count += len(changes.moves)
        self.starts += sum(
            move.after is State.RUNNING and move.before is not State.SUSPENDED
            for move in changes.moves
        )
        for record in changes.records:
            if record.cause is not None and record.cause.code in _OF_THE_SITE:
                task = format_id(record.attempt.job, record.spec.task_id(record.attempt.index))
                log.warning("job %s on %s: %s", task, record.attempt.host, record.cause.message)

    def add_host(self, host: str, state: str, now: Moment) -> None:
        log.log(logging.INFO if state == "up" else logging.WARNING, "host %s is %s", host, state)
        self._entries.append({"event": "host", "at": now, "host": host, "state": state})
        self._count += 1

    def after(self, place: str | None, *, with_past: bool) -> tuple[list[Event], str]:
        epoch, _, digits = (place or "").partition(":")
        oldest = self._count - len(self._entries)
        number = int(digits) if epoch == self._epoch and digits.isdecimal() else -1
        events: list[Event] = []
        if place is None:
            number = max(oldest, self._count - _PAGE) if with_past else self._count
        elif number < oldest:
            events.append({"event": "gap"})
            number = oldest
        else:
            number = min(number, self._count)
        stop = min(number + _PAGE, self._count)
        entries = (self._entries[each - oldest] for each in range(number, stop))
        events += (_event(each) if isinstance(each, Move) else each for each in entries)
        return events, f"{self._epoch}:{stop}"


def _event(move: Move) -> Event:
    spec, (start, stop) = move.spec, move.span
    name = format_id(move.job, spec.task_id(start))
    if stop - start > 1:
        name = str(move.job) if stop - start == spec.size else f"{name}-{spec.task_id(stop - 1)}"
    has_cause = (move.after in ENDED or move.after is State.ERROR) and move.cause is not None
    return {
        "event": "job",
        "at": move.at,
        "id": name,
        "name": spec.name,
        "user": spec.user,
        "state": move.after.label,
        "before": None if move.before is None else move.before.label,
        "reason": move.cause.code if move.cause and has_cause else None,
    }


def log_command(command: Command) -> None:
    match command:
        case Configure():
            what = "applied new settings"
        case Operate():
            what = f"{'set' if command.is_on else 'cleared'} {command.kind} on {command.patterns!r}"
            what += f": {command.reason!r}" * bool(command.reason)
        case Reserve():
            what = f"made the reservation {command.spec.name!r}"
        case Unreserve():
            what = f"cancelled the reservations {command.ids}"
        case ResetUsage():
            what = f"reset the usage of {command.path!r}"
        case _:
            return
    log.info("%s %s", command.caller.user if command.caller else "rota", what)
