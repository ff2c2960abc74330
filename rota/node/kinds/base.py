"""Defines `Kind`, the interface that every kind of job implements, and the input that it gets."""

import os
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import Start
from rota.node.gpus.grant import GpuGrant
from rota.node.kinds.command_process import Command, RunningCommand
from rota.node.shepherd.message_types import Output, Run, Starter
from rota.node.spool import Spool

INPUT_FILE = ".rota-brief"  # Tasks that the last release started have it under this name.

Options = TypeVar("Options")


class LogName(Struct, array_like=True):
    """Earlier keepers wrote a second item in this array, which decoding ignores."""

    name: bytes


class StarterInput(Struct):
    """The keeper passes this to a task's starters, in `INPUT_FILE` in the scratch folder."""

    order: Start
    host: str
    command: list[bytes]
    folder: bytes  # where the command runs
    scratch: str
    path: str  # the host's own PATH, on which its capabilities were probed
    local: list[bytes] = []  # the names of the variables that differ from host to host
    values: dict[str, bytes] = {}  # the task's values in its sweep
    logs: dict[str, LogName] = {}  # by stream, for a staged task
    kept: str = ""  # the file for outputs that cannot be delivered
    gpus: GpuGrant = GpuGrant()

    @property
    def id(self) -> str:
        return format_id(self.order.job, self.order.task)


class RunSetup(NamedTuple):
    """A kind may change `run` and `starter` before the keeper sends them to a shepherd."""

    run: Run
    starter: Starter
    spool: Spool
    submitted_variables: frozenset[bytes]


class Kind(Generic[Options]):
    """The keeper calls `configure`. A starter calls the other methods, as the task's user.

    Each step has a starter process of its own, if some kind of the task overrides one of the
    step's methods. Only the "run" step counts towards the time limit.
    """

    on_every_host = False  # If set, the other hosts of a parallel task run it up to `prepare`.
    ends_on_every_host = False  # If set, they run `after` too.

    def __init__(self, starter_input: StarterInput, options: Options) -> None:
        self.input, self.order, self.options = starter_input, starter_input.order, options

    def configure(self, setup: RunSetup) -> None:
        """Changes what the shepherd will be told to run."""

    def before(self) -> None:
        """Runs in the "before" step, between the prolog and the command."""

    def prepare(self, command: Command) -> None:
        """Changes the command in the "run" step, whose starter will be the command's parent."""

    def started(self, running: RunningCommand) -> None:
        """Runs in the "run" step once the command has started, and must not wait for it."""

    def ended(self, status: int) -> None:
        """Runs in the "run" step once the command has ended. A negative status is a signal."""

    def after(self, status: int, cause: Cause | None) -> None:
        """Runs in the "after" step, between the command and the epilog."""

    def last(self, status: int, cause: Cause | None) -> None:
        """Runs in the "last" step, if the epilog or rota may have written to the log since."""


def plain_output(path: str) -> Output:
    return {"path": path, "is_named_by_rota": False, "makes_folder": False, "name_inside": None}


def write_to_log(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"rota: {text}\n".encode(errors="replace"))
