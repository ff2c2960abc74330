"""What the scheduler tells a host to do."""

from msgspec import Struct

from rota.model.jobs.attempts import Grant
from rota.model.jobs.job import Resources
from rota.model.jobs.kinds import Kinds
from rota.model.jobs.limits import Limits
from rota.model.settings.site import ExecutionSettings
from rota.model.units import Bytes, Seconds


class _Order(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    pass


class Scripts(Struct, frozen=True, gc=False):
    """Shell lines that a queue runs before and after each task."""

    prolog: str | None
    epilog: str | None
    timeout: Seconds


class Start(_Order, frozen=True):
    """Put a task at the end of its lane, and let `width` of the lane's tasks run at once.

    A lane is a host's short tasks with equal resources, first in, first out. A task with no
    `width` is in no lane, and starts at once.
    """

    attempt: int
    job: int
    task: int | None
    launch: bytes
    resources: Resources
    width: int
    kill_grace: Seconds
    patience: Seconds  # how long it may wait in the lane before the host gives the lane back
    time_limit: Seconds | None = None
    gpus: tuple[str, ...] = ()
    rerun: bool = False  # the command of this task has been started before
    limits: Limits = Limits()
    tickets: float = 1.0
    queue: str = ""
    grants: tuple[Grant, ...] = ()  # of a parallel task, on all its hosts
    environment: str | None = None
    scripts: Scripts | None = None
    user: str = ""  # a keeper that is root runs it as them
    kinds: Kinds | None = None
    rank: int = 0  # this host's place among the grants
    address: str = ""  # that of the first of them
    # If it could be started elsewhere: how long it may run with no word from the scheduler.
    lease: Seconds | None = None

    @property
    def lane(self) -> Resources | int:
        return self.resources if self.width else self.attempt


class Recall(_Order, frozen=True):
    """Give a task back, unless it has started."""

    attempt: int


class Stop(_Order, frozen=True):
    """Give a task back, or end it with all its processes if it has started."""

    attempt: int
    migrate: bool = False  # let it save a checkpoint first
    why: str = ""  # for the last line of its log
    abort: bool = False  # do not wait for its staged outputs to be sent


class Suspend(_Order, frozen=True):
    """Stop every process of a task, or let them go on."""

    attempt: int
    suspended: bool


class Warn(_Order, frozen=True):
    """Send a signal to those of a task's processes that handle it."""

    attempt: int
    signal: int


class Retick(_Order, frozen=True):
    """New tickets for running tasks, by attempt."""

    tickets: dict[int, float]


class Arrange(_Order, frozen=True):
    """The first order of a session, and sent again when the settings change."""

    settings: ExecutionSettings
    has_gpus: bool = False
    memory: Bytes | None = None  # that the host offers to jobs


class RenewLeases(_Order, frozen=True):
    """The scheduler still counted the host as up at this time, by the host's boot clock."""

    contact: float


class LiftLeases(_Order, frozen=True):
    """The cluster is being stopped, so no lease runs out until the next session."""

    attempts: list[int]  # for the host to confirm


class Supply(_Order, frozen=True):
    """Keep a launch, script or environment for the starts that follow."""

    digest: bytes
    content: bytes


class Forget(_Order, frozen=True):
    """Drop all that was supplied."""


class Acknowledge(_Order, frozen=True):
    """These ends are in the store, so the host need not keep them."""

    attempts: list[int]


Order = (
    Start
    | Recall
    | Stop
    | Suspend
    | Warn
    | Retick
    | Arrange
    | RenewLeases
    | LiftLeases
    | Supply
    | Forget
    | Acknowledge
)
