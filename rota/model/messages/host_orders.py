"""Defines the orders that the scheduler sends to a host. Tags and field names are on the wire."""

from msgspec import Struct, field

from rota.model.jobs.attempts import Grant
from rota.model.jobs.kinds import Kinds
from rota.model.jobs.limits import Limits
from rota.model.jobs.request import Ranks, Resources
from rota.model.settings.site import ExecutionSettings
from rota.model.units import Bytes, Seconds


class _Order(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    pass


class QueueScripts(Struct, frozen=True, gc=False):
    """Shell lines that a queue runs before and after each task."""

    prolog: str | None
    epilog: str | None
    timeout: Seconds


class Start(_Order, frozen=True):
    """Adds a task to its start queue, and lets `queue_width` of that queue's tasks run at once.

    A start queue holds a host's short tasks with equal resources, first in, first out. A task
    whose `queue_width` is 0 has a queue to itself, and starts at once.
    """

    attempt: int
    job: int
    task: int | None
    launch: bytes
    resources: Resources
    queue_width: int = field(name="width")
    kill_grace: Seconds
    # After waiting this long in its start queue, the host returns all that queue's waiting tasks.
    queue_timeout: Seconds = field(name="patience")
    time_limit: Seconds | None = None
    gpus: tuple[str, ...] = ()
    rerun: bool = False  # This task's command has been started before.
    limits: Limits = Limits()
    tickets: float = 1.0
    queue: str = ""
    grants: tuple[Grant, ...] = ()  # of a parallel task, on all its hosts
    parallel_environment: str | None = field(default=None, name="environment")
    scripts: QueueScripts | None = None
    user: str = ""  # A keeper that runs as root starts the task as this user.
    kinds: Kinds | None = None
    rank: int = 0  # this host's index in `grants`
    address: str = ""  # the address of the first host in `grants`
    # A task that could be rerun elsewhere may run for this long with no word from the scheduler.
    lease: Seconds | None = None
    ranks: Ranks | None = None
    name: str = ""  # This and the project are for a dialect's variables.
    project: str | None = None
    restarts: int = 0  # how often this task's command has been started before

    @property
    def start_queue_key(self) -> Resources | int:
        return self.resources if self.queue_width else self.attempt


class Recall(_Order, frozen=True):
    """Returns a task to the scheduler, unless it has started."""

    attempt: int


class Stop(_Order, frozen=True):
    """Returns a task to the scheduler, or ends all its processes if it has started."""

    attempt: int
    migrate: bool = False  # The task may save a checkpoint first.
    why: str = ""  # for the last line of its log
    abort: bool = False  # The host does not wait for its staged outputs to be sent.
    grace: Seconds | None = None  # A preempted task is warned, and is killed after this long.


class Suspend(_Order, frozen=True):
    """Suspends or resumes every process of a task."""

    attempt: int
    suspended: bool


class Warn(_Order, frozen=True):
    """Sends a signal to those of a task's processes that handle it."""

    attempt: int
    signal: int


class SendSignal(_Order, frozen=True):
    """Sends a signal that a user has asked for. `SignalTasks` explains the fields."""

    attempt: int
    signal: int
    to: str
    step: int | None = None


class SetTimeLimit(_Order, frozen=True):
    attempt: int
    time_limit: Seconds | None


class UpdateTickets(_Order, frozen=True, tag="Retick"):
    tickets: dict[int, float]  # of running tasks, by attempt


class ApplySettings(_Order, frozen=True, tag="Arrange"):
    """This is the first order of a session, and is sent again when the settings change."""

    settings: ExecutionSettings
    gpus: dict[str, str] = {}  # the UUID for each of the host's GPU ids, or "" if it is not known
    memory: Bytes | None = None  # how much the host offers to jobs


class RenewLeases(_Order, frozen=True):
    """The scheduler still counted the host as up at this time, by the host's boot clock."""

    contact: float


class LiftLeases(_Order, frozen=True):
    """The cluster is being stopped, so no lease runs out until the next session."""

    attempts: list[int]  # for the host to confirm


class CacheBlob(_Order, frozen=True, tag="Supply"):
    """Gives the host a launch, script or environment for the starts that follow."""

    digest: bytes
    content: bytes


class ClearBlobCache(_Order, frozen=True, tag="Forget"):
    """Makes the host drop all the blobs that it was given."""


class Acknowledge(_Order, frozen=True):
    """The ends of these attempts are in the store, so the host need not keep them."""

    attempts: list[int]


HostOrder = (
    Start
    | Recall
    | Stop
    | Suspend
    | Warn
    | SendSignal
    | SetTimeLimit
    | UpdateTickets
    | ApplySettings
    | RenewLeases
    | LiftLeases
    | CacheBlob
    | ClearBlobCache
    | Acknowledge
)
