"""Defines the reports that a host sends to the scheduler, and the codes for how a task ended."""

from msgspec import Struct, field

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.usage import HostLoad, LiveUsage, Usage, UsageCurve
from rota.model.jobs.job import Cause
from rota.model.units import Moment

STOPPED = "stopped"  # A Stop order ended the task.
SETUP_FAILED = "setup_failed"  # The task's folder or output file could not be opened.
HOST_FAULT = "host_fault"  # The host could not write, fork or the like.
PROLOG_FAILED = "prolog_failed"
MIGRATED = "migrated"  # A Stop order let the task save a checkpoint.
LEASE_EXPIRED = "lease_expired"  # The host lost touch with the scheduler, and so ended the task.
HOST_LOST = "host_lost"
PREEMPTED = "preempted"  # The scheduler gives this code to a task that it stopped for a guarantee.
MISSED_DEFERRAL = "missed_deferral"
TRANSFER_FAILED = "transfer_failed"  # The inputs could not be staged in.
UNDELIVERED = "undelivered"  # The command ran, and its outputs are still on its host.
RESTORED = "restored"  # The store is from a backup. Its hosts get this as their incarnation.
DEPENDENCY_FAILED = "dependency_failed"

# An attempt that ended with one of these codes never ran its command.
NEVER_STARTED = frozenset(
    {SETUP_FAILED, HOST_FAULT, PROLOG_FAILED, MISSED_DEFERRAL, TRANSFER_FAILED}
)


class _Report(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    pass


class Ended(_Report, frozen=True):
    """A task has ended, and none of its processes is left."""

    attempt: int
    started_at: Moment
    ended_at: Moment
    exit_code: int | None
    usage: Usage
    cause: Cause | None = None
    queue_fault: str | None = None  # how the prolog or epilog failed
    curve: UsageCurve | None = None
    warning: str | None = None  # a sentence about the latest signal that warned it of a limit


class Returned(_Report, frozen=True):
    """A task has not started on this host, and will not."""

    attempt: int


class StillOnHost(_Report, frozen=True, tag="Kept"):
    """A recalled task has already started, or a task has been suspended or resumed."""

    attempt: int


class Sampled(_Report, frozen=True):
    """The host has measured its load and the usage of its running tasks."""

    load: HostLoad
    tasks: list[LiveUsage]


class Probed(_Report, frozen=True):
    """The host has finished probing its capabilities."""

    capabilities: Capabilities


HostReport = Ended | Returned | StillOnHost | Sampled | Probed


class Inventory(Struct, frozen=True):
    """Lists a host's attempts. The host has never started any other unacknowledged attempt."""

    incarnation: str
    running: list[int]
    ended: list[Ended]
    suspended: list[int] = field(default_factory=list)
    keeper_pid: int = 0
