"""An interactive job, joined to this process's streams."""

from __future__ import annotations

import os
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from rota.model.units import format_duration
from rota.protocol.remote_process import Gone, Remote

if TYPE_CHECKING:
    from rota.client.job import Job
    from rota.client.record import Record

_USUAL_SIZE = 24, 80
_TELL_WAITING_AFTER = 2.0
_LOOK_EVERY = 0.05
_LONGEST_NOTICE, _NOTICE_PART = 300.0, 1 / 3


class HungUp(Exception):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


def request(*, with_terminal: bool) -> dict[str, Any]:
    """What makes a submission interactive."""
    return {
        "channel": f"terminal-{os.urandom(8).hex()}",
        "size": _size() if with_terminal else None,
    }


def attend(
    job: Job,
    terminal: dict[str, Any],
    tell: Callable[[str], None],
    *,
    with_input: bool = True,
    on_start: Callable[[Record], None] | None = None,
) -> Record:
    """Until the job has ended. If this process is told to go, the job is cancelled first."""

    def hang_up(number: int, _: object) -> None:
        raise HungUp(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, hang_up)
    try:
        seen = None
        while (record := _next_run(job, seen, tell)) is not None:
            seen = _number_of_run(record)
            if on_start is not None:
                on_start(record)
            # It is gone if it ended before we came, or was requeued.
            with suppress(Gone), _warning_of_time_limit(record, terminal["size"] is not None):
                _join(job, record, terminal, with_input)
    except BaseException:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        job.cancel()
        raise
    record = job.record()
    if record.state == "error" and record.reason != "undelivered":
        job.cancel()  # nobody would be there for it
    return record


def _next_run(job: Job, seen: int | None, tell: Callable[[str], None]) -> Record | None:
    tell_at, told = time.monotonic() + _TELL_WAITING_AFTER, None
    while True:
        is_patient = time.monotonic() > tell_at
        settled, (record,) = job.cluster.poll([job.id], _LOOK_EVERY * (10 if is_patient else 1))
        if settled:
            return None
        if record.state in ("running", "suspended"):
            if _number_of_run(record := job.record()) not in (seen, None):
                return record
        elif is_patient and record.reason != told:
            told = record.reason
            tell(f"job {job.id} waits: {job.why().partition(f'{record.state}: ')[2]}")


@contextmanager
def _warning_of_time_limit(record: Record, is_wanted: bool) -> Iterator[None]:
    """Tell whoever sits at the terminal in time to save their work."""
    if not is_wanted or record.time_limit is None:
        yield
        return
    notice = min(_LONGEST_NOTICE, record.time_limit * _NOTICE_PART)
    run_seconds = record.families[0]["run_seconds"] if record.families else 0.0
    text = f"job {record.id} reaches its time limit in about {format_duration(notice)}"
    line = f"\a\r\nrota: {text}; save your work\r\n".encode()  # the terminal is in raw mode
    timer = threading.Timer(record.time_limit - notice - run_seconds, os.write, (2, line))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _number_of_run(record: Record) -> int | None:
    return len(record.history) if record.state in ("running", "suspended") else None


def _join(job: Job, record: Record, terminal: dict[str, Any], with_input: bool) -> None:
    def is_due() -> bool:
        return _number_of_run(job.record()) == _number_of_run(record)

    remote = Remote(job.cluster.gateway, record.hosts[0], terminal["channel"], is_due)
    remote.call("resize", size=_size())  # until this is answered, Ctrl-C cancels the job
    signal.signal(signal.SIGWINCH, lambda *_: remote.tell("resize", size=_size()))
    before = signal.signal(signal.SIGINT, lambda number, _: remote.tell("signal", number=number))
    try:
        with _raw(terminal["size"] is not None and os.isatty(0)):
            remote.attend(0 if with_input else None)
    finally:
        signal.signal(signal.SIGINT, before)
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)


@contextmanager
def _raw(is_wanted: bool) -> Iterator[None]:
    """So that the job's terminal does the echoing and editing, and turns keys into signals."""
    if not is_wanted:
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):  # it may have been closed
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _size() -> tuple[int, int]:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return rows, columns
    return _USUAL_SIZE
