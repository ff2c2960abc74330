"""Runs a starter, which is the process that does the work of a task's kinds for one step."""

import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import msgpack

from rota.model.jobs.job import Cause
from rota.node.kinds.base import Kind, StarterInput, write_to_log
from rota.node.kinds.checkpoint import Checkpoint
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure, task_environment
from rota.node.kinds.parallel.exec_server import ExecServer
from rota.node.kinds.registry import kinds_of
from rota.node.shepherd import protocol

_LONGEST_MESSAGE = 2000


def main() -> None:
    os.set_inheritable(protocol.FAILURE_PIPE, False)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    starter_input = msgpack.decode(Path(sys.argv[1]).read_bytes(), type=StarterInput)
    try:
        status = _run_step(sys.argv[2], starter_input)
    except StepFailure as failure:
        if failure.code == "cannot_start":
            write_to_log(failure.message)
        text = f"{failure.code} {failure.message[:_LONGEST_MESSAGE]}"
        os.write(protocol.FAILURE_PIPE, text.encode(errors="replace"))
        status = failure.status
    _exit_with(status)


def _run_step(step: str, starter_input: StarterInput) -> int:
    kinds = kinds_of(starter_input)
    if step == "run":
        return _run_command(starter_input, kinds)
    if step == "before":
        for kind in kinds:
            kind.before()
        return 0
    code, _, message = os.environ["ROTA_REASON"].partition(" ")
    status, cause = int(os.environ["ROTA_EXIT_CODE"]), Cause(code, message) if code else None
    for kind in reversed(kinds):
        if step == "last":
            kind.last(status, cause)
        elif kind.ends_on_every_host or not starter_input.order.rank:
            kind.after(status, cause)
    return 0


def _run_command(starter_input: StarterInput, kinds: list[Kind[Any]]) -> int:
    command = Command(list(starter_input.command), task_environment())
    for kind in kinds:
        kind.prepare(command)
    running = RunningCommand(command, is_idle=starter_input.order.rank > 0)
    if starter_input.order.rank:
        kinds = [kind for kind in kinds if isinstance(kind, ExecServer)]
    for kind in kinds:
        kind.started(running)
    status = running.wait()
    for kind in reversed(kinds):
        kind.ended(status)
    if any(isinstance(kind, Checkpoint) and kind.has_finished(status) for kind in kinds):
        raise StepFailure("finished", "", status)  # This calls off a migration.
    return status


def _exit_with(status: int) -> None:
    """If a signal killed the command, the starter dies of it too."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)
