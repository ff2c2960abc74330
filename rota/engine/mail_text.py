"""The mail that tells of a task's start, suspension and end."""

import time
from collections.abc import Iterator

from rota.model.jobs.ids import format_id
from rota.model.jobs.job import JobSpec
from rota.model.jobs.states import State
from rota.model.messages.host_orders import Start, Suspend
from rota.model.messages.store_changes import Changes, Letter
from rota.model.units import Moment, format_duration, format_size

_Letter = tuple[str, tuple[str, ...], str]  # a subject, its addressees and a text


def letters_on(changes: Changes, now: Moment) -> Iterator[Letter]:
    return (Letter(now, *letter) for letter in _letters(changes))


def _letters(changes: Changes) -> Iterator[_Letter]:
    for host, orders in changes.orders.items():
        for order in orders:
            if (
                isinstance(order, Start | Suspend)
                and (attempt := changes.attempts.get(order.attempt))
                and attempt.job in changes.jobs
                and host == attempt.host
            ):
                event, word = (
                    ("b", "Started")
                    if isinstance(order, Start)
                    else ("s", "Suspended" if order.suspended else "Continued")
                )
                facts = {"Queue": f"{attempt.grants[0].queue}@{host}", "Time": time.ctime()}
                yield from _letter(
                    attempt.job, attempt.index, changes.jobs[attempt.job].spec, event, word, facts
                )

    for record in changes.records:
        attempt, cause = record.attempt, record.cause
        has_exited = record.state is State.SUCCEEDED or (
            record.state is State.FAILED and cause is not None and cause.code == "exit_code"
        )
        facts = {
            "Queue": f"{attempt.grants[0].queue}@{attempt.host}",
            "Start Time": time.ctime(record.started_at),
            "End Time": time.ctime(record.ended_at),
            "CPU": format_duration(record.usage.cpu_seconds),
            "Max rss": format_size(record.usage.max_rss),
            "Exit Status" if has_exited else "Reason": str(
                record.exit_code if has_exited or not cause else cause.message
            ),
        }
        events, word = (
            ("e", "Complete")
            if has_exited
            else ("ae" if record.state is State.FAILED else "a", "Aborted")
        )
        yield from _letter(attempt.job, attempt.index, record.spec, events, word, facts)


def _letter(
    job: int, index: int, spec: JobSpec, events: str, word: str, facts: dict[str, str]
) -> Iterator[_Letter]:
    if spec.manner is not None and set(events) & set(spec.manner.mail_on):
        name = "".join(each if each.isprintable() else "?" for each in spec.name)
        noun = "Job" if spec.array is None else "Job-array task"
        subject = f"{noun} {format_id(job, spec.task_id(index))} ({name}) {word}"
        lines = (f" {key:<16} = {value}\n" for key, value in {"User": spec.user, **facts}.items())
        yield subject, spec.manner.mail_to, f"{subject}\n{''.join(lines)}"
