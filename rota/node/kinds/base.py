"""The interface of every kind, and what it is given."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.kinds.command_process import Running
    from rota.node.shepherd.protocol import Output, Run, Starter
    from rota.node.spool import Spool

BRIEF = ".rota-brief"


class Brief(Struct):
    """What the keeper tells a task's starter, in a file of the scratch folder."""

    order: Start
    host: str
    command: list[bytes]
    folder: bytes  # where the command runs
    scratch: str
    path: str  # the host's own PATH, on which its capabilities were probed
    local: list[bytes] = field(default_factory=list)  # variables that differ from host to host
    values: dict[str, bytes] = field(default_factory=dict)  # of its sweep
    logs: dict[str, tuple[bytes, bool]] = field(
        default_factory=dict
    )  # a name; whether it is rota's
    kept: str = ""  # the file for outputs that cannot be delivered

    @property
    def id(self) -> str:
        return format_id(self.order.job, self.order.task)


class Setup(NamedTuple):
    """What a kind may change of a task before its shepherd has it."""

    run: "Run"
    starter: "Starter"
    spool: "Spool"
    given: frozenset[bytes]  # the names of the submitter's variables


class Command(Struct):
    words: list[bytes]
    variables: dict[bytes, bytes]
    streams: tuple[int, int, int] = (0, 1, 2)
    in_child: list[Callable[[], object]] = field(default_factory=list)  # between fork and exec


class Verdict(Exception):
    """Ends the step with a cause for the task's record. The shepherd lists the codes."""

    def __init__(self, code: str, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


class Kind:
    """`arrange` is called in the keeper, and the rest in a starter, as the task's user.

    A starter is started for each step that some kind of the task has a method for: one for
    `before`; one for `prepare`, `started` and `ended`, which is the command's parent; and one for
    `after`. Then `last` has one, if the epilog or rota has written to the log since. Only the
    command's step counts towards the time limit.
    """

    on_every_host = False  # of a parallel task; and if so, only up to `prepare` on the others
    ends_on_every_host = False  # and there `after` too

    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.order = brief.order

    def arrange(self, setup: Setup) -> None:
        pass

    def before(self) -> None:
        pass

    def prepare(self, command: Command) -> None:
        pass

    def started(self, running: "Running") -> None:
        pass

    def ended(self, status: int) -> None:
        """Below zero, the status is a signal's."""

    def after(self, status: int, cause: Cause | None) -> None:
        pass

    def last(self, status: int, cause: Cause | None) -> None:
        pass


def plain_output(path: str) -> "Output":
    return {"path": path, "is_named_by_rota": False, "makes_folder": False, "name_inside": None}


def tell(text: str) -> None:
    """A line of rota's own in the task's log."""
    with suppress(OSError):
        os.write(2, f"rota: {text}\n".encode(errors="replace"))
