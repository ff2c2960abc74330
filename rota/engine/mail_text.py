"""Writes the mail about a task's start, suspension, idle GPUs and end."""

import time
from collections.abc import Iterator
from itertools import starmap

from rota.model.jobs.attempts import AccountingRecord, Attempt
from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Job, JobSpec, Target
from rota.model.jobs.states import ENDED, State
from rota.model.messages.host_orders import Start, Suspend
from rota.model.messages.outgoing import Mail
from rota.model.messages.store_changes import Changes
from rota.model.units import Moment, format_duration, format_size

# An event has the letters of `mail_on` that ask for it, a word for the subject, and its details.
_Event = tuple[str, str, dict[str, str]]


def mail_for(changes: Changes, now: Moment) -> Iterator[Mail]:
    for host, orders in changes.orders.items():
        for order in orders:
            if not isinstance(order, Start | Suspend):
                continue
            attempt = changes.attempts.get(order.attempt)
            if attempt and attempt.job in changes.jobs and host == attempt.host:
                spec = changes.jobs[attempt.job].spec
                if not _is_once_per_array(spec) or attempt.index == 0:
                    yield from _mail(attempt.job, attempt, spec, _order_event(order), now)
    for attempt, spec, message in changes.idle_warnings:
        yield from _mail(attempt.job, attempt, spec, ("aefs", "Idle", {"Warning": message}), now)
    for record in changes.records:
        if not _is_once_per_array(record.spec):
            yield from _mail(
                record.attempt.job, record.attempt, record.spec, _end_event(record), now
            )
    moves = (each for each in changes.task_transitions if each.after in ENDED)
    for job_id in {each.job for each in moves if _is_once_per_array(each.spec)}:
        if (job := changes.jobs[job_id]).ended:
            yield from _mail(job_id, None, job.spec, _array_end_event(job), now)


def mail_line(key: str, value: str) -> str:
    return f" {key:<16} = {one_line(value)}\n"


def one_line(text: str) -> str:
    """A new line in a user's text could add a header, or a command for the mailer, to a mail."""
    return "".join(each if each.isprintable() else "?" for each in text)


def _is_once_per_array(spec: JobSpec) -> bool:
    rules = spec.rerun_and_mail
    return spec.array is not None and rules is not None and "o" in rules.mail_on


def _array_end_event(job: Job) -> _Event:
    counts = job.tasks.counts
    details = {f"Tasks {state.label}": str(counts[state]) for state in sorted(ENDED)}
    return ("ef", "Failed", details) if counts[State.FAILED] else ("e", "Complete", details)


def _order_event(order: Start | Suspend) -> _Event:
    if isinstance(order, Start):
        return "b", "Started", {"Time": time.ctime()}
    return "s", "Suspended" if order.suspended else "Continued", {"Time": time.ctime()}


def _end_event(record: AccountingRecord) -> _Event:
    cause, has_failed = record.cause, record.state is State.FAILED
    details = {
        "Start Time": time.ctime(record.started_at),
        "End Time": time.ctime(record.ended_at),
        "CPU": format_duration(record.usage.cpu_seconds),
        "Max rss": format_size(record.usage.max_rss),
    }
    if record.state is State.SUCCEEDED or (has_failed and cause and cause.code == "exit_code"):
        details["Exit Status"] = str(record.exit_code)
        return "ef" if has_failed else "e", "Complete", details
    details["Reason"] = cause.message if cause else str(record.exit_code)
    return "aef" if has_failed else "a", "Aborted", details


def _mail(
    job: int, attempt: Attempt | None, spec: JobSpec, event: _Event, now: Moment
) -> Iterator[Mail]:
    letters, word, details = event
    if spec.rerun_and_mail is not None and set(letters) & set(spec.rerun_and_mail.mail_on):
        task = None if attempt is None or _is_once_per_array(spec) else spec.task_id(attempt.index)
        noun = "Job" if task is None else "Job-array task"
        subject = f"{noun} {format_id(job, task)} ({one_line(spec.name)}) {word}"
        place = {"Queue": f"{attempt.grants[0].queue}@{attempt.host}"} if attempt else {}
        fields = {"User": spec.user} | place | details
        text = "".join(starmap(mail_line, fields.items()))
        is_end = word in ("Complete", "Failed", "Aborted")
        ended = Target(job, None if task is None else (task, task)) if is_end else None
        yield Mail(now, subject, spec.rerun_and_mail.mail_to, f"{subject}\n{text}", ended)
