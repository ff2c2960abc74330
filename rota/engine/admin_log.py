"""Logs what an admin should know: the audit records, hosts going up or down, and their faults."""

import logging

from rota.model.jobs.ids import format_id
from rota.model.messages.store_changes import Changes
from rota.model.units import plural

_SITE_FAULTS = ("host_lost", "lease_expired", "shepherd_lost", "prolog_failed", "starter_failed")

log = logging.getLogger(__name__)


def log_changes(changes: Changes) -> None:
    for each in changes.audit:
        jobs = f" on {plural(each.job_count, 'job')}" if each.job_count else ""
        log.info("audit record: %s by %s%s: %r", each.action, each.by, jobs, each.details)
    for _, host, state in changes.host_transitions:
        log.log(logging.INFO if state == "up" else logging.WARNING, "host %s is %s", host, state)
    for record in changes.records:
        if record.cause is not None and record.cause.code in _SITE_FAULTS:
            task = format_id(record.attempt.job, record.spec.task_id(record.attempt.index))
            log.warning("job %s on %s: %s", task, record.attempt.host, record.cause.message)
