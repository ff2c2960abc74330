"""The starter: the program that takes a task's kinds through one step."""

import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from rota.model.jobs.job import Cause
from rota.node.kinds.base import Brief, Command, Kind, Verdict, tell
from rota.node.kinds.checkpoint import Checkpoint
from rota.node.kinds.command_process import Running, variables
from rota.node.kinds.parallel.exec_server import Outpost
from rota.node.kinds.registry import kinds_of
from rota.node.shepherd import protocol

_LONGEST_VERDICT = 2000


def main() -> None:
    os.set_inheritable(protocol.VERDICT, False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    brief = msgpack.decode(Path(sys.argv[1]).read_bytes(), type=Brief)
    step = {"before": _before, "run": _run, "after": _after, "last": _last}[sys.argv[2]]
    try:
        status = step(brief, kinds_of(brief))
    except Verdict as verdict:
        if verdict.code == "cannot_start":
            tell(verdict.message)
        text = f"{verdict.code} {verdict.message[:_LONGEST_VERDICT]}"
        os.write(protocol.VERDICT, text.encode(errors="replace"))
        status = verdict.status
    _exit_with(status)


def _before(brief: Brief, kinds: list[Kind]) -> int:
    for kind in kinds:
        kind.before()
    return 0


def _run(brief: Brief, kinds: list[Kind]) -> int:
    command = Command(list(brief.command), variables())
    for kind in kinds:
        kind.prepare(command)
    running = Running(command, is_idle=brief.order.rank > 0)
    if brief.order.rank:
        kinds = [kind for kind in kinds if isinstance(kind, Outpost)]
    for kind in kinds:
        kind.started(running)
    status = running.wait()
    for kind in reversed(kinds):
        kind.ended(status)
    if any(isinstance(kind, Checkpoint) and kind.has_finished(status) for kind in kinds):
        raise Verdict("finished", "", status)
    return status


def _after(brief: Brief, kinds: list[Kind]) -> int:
    for kind in reversed(kinds):
        if kind.ends_on_every_host or not brief.order.rank:
            kind.after(*_outcome())
    return 0


def _last(brief: Brief, kinds: list[Kind]) -> int:
    for kind in reversed(kinds):
        kind.last(*_outcome())
    return 0


def _outcome() -> tuple[int, Cause | None]:
    code, _, message = os.environ["ROTA_REASON"].partition(" ")
    return int(os.environ["ROTA_EXIT_CODE"]), Cause(code, message) if code else None


def _exit_with(status: int) -> None:
    """If a signal killed the command, the starter dies of it too."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)
