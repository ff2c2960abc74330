"""What a host tells the scheduler."""

from msgspec import Struct, field

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.usage import Curve, Live, Load, Usage
from rota.model.jobs.job import Cause
from rota.model.units import Moment

STOPPED = "stopped"  # the code of an end that a Stop order brought about
SETUP_FAILED = "setup_failed"  # the task's folder or output could not be opened; nothing ran
HOST_FAULT = "host_fault"  # the host could not write, fork or the like; the command did not run
PROLOG_FAILED = "prolog_failed"  # the command did not run
MIGRATED = "migrated"  # a Stop order let it save a checkpoint
LEASE_EXPIRED = "lease_expired"  # its host lost touch with the scheduler, and so ended it
HOST_LOST = "host_lost"
MISSED = "missed_deferral"
TRANSFER_FAILED = "transfer_failed"  # of the inputs, so the command did not run
UNDELIVERED = "undelivered"  # the command ran, and its outputs are kept on its host
RESTORED = "restored"  # from a backup; also the incarnation of every host in such a store
DEPENDENCY_FAILED = "dependency_failed"

# An attempt that ended for one of these did not get as far as its command.
NEVER_STARTED = frozenset({SETUP_FAILED, HOST_FAULT, PROLOG_FAILED, MISSED, TRANSFER_FAILED})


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
    curve: Curve | None = None
    warning: str | None = None  # the latest signal that warned it of a limit, as a sentence


class Returned(_Report, frozen=True):
    """A task has not started, and will not."""

    attempt: int


class Kept(_Report, frozen=True):
    """A task has started, so it cannot be given back; or it has been suspended or resumed."""

    attempt: int


class Sampled(_Report, frozen=True):
    """The host and its running tasks, after a pass over its processes."""

    load: Load
    tasks: list[Live]


class Probed(_Report, frozen=True):
    """The host has learnt more of what it can do."""

    capabilities: Capabilities


Report = Ended | Returned | Kept | Sampled | Probed


class Inventory(Struct, frozen=True):
    """All that a host holds. It has never started any other unacknowledged attempt."""

    incarnation: str
    running: list[int]
    ended: list[Ended]
    suspended: list[int] = field(default_factory=list)
    keeper_pid: int = 0
