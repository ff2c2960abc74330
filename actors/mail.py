"""Mail on a task's start, suspension and end, through the command that the site names."""

import asyncio
import logging
import subprocess
import time
from collections.abc import Iterator

from rota.model.changes import Changes
from rota.model.ids import format_id
from rota.model.jobs import JobSpec
from rota.model.orders import Start, Suspend
from rota.model.states import State
from rota.model.units import format_duration, format_size

_PATIENCE = 60.0
_MOST_WAITING = 10_000

log = logging.getLogger(__name__)

_Letter = tuple[str, tuple[str, ...], str]  # a subject, its addressees and a text


class Post:
    """Letters leave one at a time. Those that still wait when the scheduler stops are lost."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[str, _Letter]] = asyncio.Queue(_MOST_WAITING)
        self._carrier: asyncio.Task[None] | None = None

    def send(self, mailer: str, changes: Changes) -> None:
        for letter in _letters(changes):
            if self._waiting.full():
                log.warning("too much mail waits, so this is dropped: %s", letter[0])
                continue
            self._waiting.put_nowait((mailer, letter))
            self._carrier = self._carrier or asyncio.create_task(self._carry())

    async def _carry(self) -> None:
        while True:
            mailer, (subject, addressees, text) = await self._waiting.get()
            # Users' text goes in as arguments, and never into the shell line.
            command = ["/bin/sh", "-c", f'{mailer} "$@"', "mailer", "-s", subject, *addressees]
            try:
                await asyncio.to_thread(
                    subprocess.run,
                    command,
                    input=text.encode(),
                    capture_output=True,
                    timeout=_PATIENCE,
                    check=True,
                )
            except (OSError, ValueError, subprocess.SubprocessError) as error:
                log.warning("cannot send mail: %s", error)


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
