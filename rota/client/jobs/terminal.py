"""Attaches this process's terminal and streams to an interactive job."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from rota.client.job import Job
from rota.client.jobs import local_terminal, waiting
from rota.client.record import Fields, Record
from rota.model.units import format_duration
from rota.protocol.remote_process import ProcessGone, RemoteProcess

_EXPLAIN_WAIT_AFTER = 2.0
_FAST_POLL, _SLOW_POLL = 0.05, 0.5
_LONGEST_NOTICE, _NOTICE_PART = 300.0, 1 / 3  # how long before its time limit a job is warned


def terminal_fields(*, with_terminal: bool) -> Fields:
    """Returns the `TerminalFields` that make a submission interactive."""
    size = local_terminal.size() if with_terminal else None
    return {"channel": f"terminal-{os.urandom(8).hex()}", "size": size}


def attach(
    job: Job,
    terminal: Fields,
    tell: Callable[[str], None],
    *,
    with_input: bool = True,
    on_start: Callable[[Record], None] | None = None,
    forwarded: Sequence[int] = (),
) -> Record:
    """Relays the job's streams until it has ended. SIGTERM or SIGHUP cancels the job and exits.

    SIGINT and the `forwarded` signals go on to the job.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        seen = None
        while (record := _await_next_attempt(job, seen, tell)) is not None:
            seen = _running_attempt(record)
            if on_start is not None:
                on_start(record)
            # The process is gone if it ended before we connected, or if the job was requeued.
            with suppress(ProcessGone), _time_limit_warning(record, terminal["size"] is not None):
                _relay(job, record, terminal, with_input, [signal.SIGINT, *forwarded])
    except BaseException:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        job.cancel()
        raise
    record = job.record()
    if record.state == "error" and record.reason != "undelivered":
        job.cancel()  # If it were released later, no terminal would be attached to it.
    return record


def _await_next_attempt(job: Job, seen: int | None, tell: Callable[[str], None]) -> Record | None:
    explain_at, told = time.monotonic() + _EXPLAIN_WAIT_AFTER, None
    while True:
        is_long_wait = time.monotonic() > explain_at
        timeout = _SLOW_POLL if is_long_wait else _FAST_POLL
        settled, (record,) = waiting.wait(job.cluster.gateway, [job.id], timeout)
        if settled:
            return None
        if record.state in ("running", "suspended"):
            if _running_attempt(record := job.record()) not in (seen, None):
                return record
        elif is_long_wait and record.reason != told:
            told = record.reason
            tell(f"job {job.id} waits: {job.why().partition(f'{record.state}: ')[2]}")


@contextmanager
def _time_limit_warning(record: Record, is_wanted: bool) -> Iterator[None]:
    """Warns the user at the terminal early enough for them to save their work."""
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


def _running_attempt(record: Record) -> int | None:
    return len(record.history) if record.state in ("running", "suspended") else None


def _relay(
    job: Job, record: Record, terminal: Fields, with_input: bool, signals: list[int]
) -> None:
    def is_same_attempt() -> bool:
        return _running_attempt(job.record()) == _running_attempt(record)

    gateway, host = job.cluster.gateway, record.hosts[0]
    remote = RemoteProcess(gateway, host, terminal["channel"], is_same_attempt)
    # Until this call is answered, Ctrl-C cancels the job.
    remote.call("resize", size=local_terminal.size())
    has_terminal = terminal["size"] is not None and os.isatty(0)
    send = remote.call_in_background
    signal.signal(signal.SIGWINCH, lambda *_: send("resize", size=local_terminal.size()))
    before = {
        each: signal.signal(each, lambda number, _: send("signal", number=number))
        for each in signals
    }
    try:
        with local_terminal.raw_mode() if has_terminal else nullcontext():
            remote.relay_streams(0 if with_input else None)
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
