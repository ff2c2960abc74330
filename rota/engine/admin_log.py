"""Logs what an admin should know: operators' commands, hosts going up or down, and their faults."""

import logging

from rota.model.jobs.ids import format_id
from rota.model.messages.events import (
    CancelReservations,
    Command,
    Configure,
    CreateReservation,
    ResetUsage,
    SetQueueFlag,
)
from rota.model.messages.store_changes import Changes

_SITE_FAULTS = ("host_lost", "lease_expired", "shepherd_lost", "prolog_failed", "starter_failed")

log = logging.getLogger(__name__)


def log_changes(changes: Changes) -> None:
    for _, host, state in changes.host_transitions:
        log.log(logging.INFO if state == "up" else logging.WARNING, "host %s is %s", host, state)
    for record in changes.records:
        if record.cause is not None and record.cause.code in _SITE_FAULTS:
            task = format_id(record.attempt.job, record.spec.task_id(record.attempt.index))
            log.warning("job %s on %s: %s", task, record.attempt.host, record.cause.message)


def log_command(command: Command) -> None:
    match command:
        case Configure():
            what = "applied new settings"
        case SetQueueFlag():
            what = f"{'set' if command.is_on else 'cleared'} {command.kind} on {command.patterns!r}"
            if command.reason:
                what += f": {command.reason!r}"
        case CreateReservation():
            what = f"made the reservation {command.spec.name!r}"
        case CancelReservations():
            what = f"cancelled the reservations {command.ids}"
        case ResetUsage():
            what = f"reset the usage of {command.path!r}"
        case _:
            return
    log.info("%s %s", command.caller.user, what)
