"""What the state machine is told: commands, which get an answer, and news, which does not."""

from enum import Enum

from msgspec import Struct, field

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.jobs.job import Cause, JobSpec, SpecChanges, Target
from rota.model.jobs.states import State
from rota.model.messages.host_reports import Inventory, Report
from rota.model.settings.ordering import Members
from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.model.users import Account, Caller


class Submit(Struct, frozen=True):
    caller: Caller
    spec: JobSpec
    blobs: dict[bytes, bytes] = field(default_factory=dict)  # by digest
    hold: bool = False
    immediate: bool = False
    must_fit: bool = True  # refuse a request that no known host could ever fit, or else warn of it


class Action(Enum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    REQUEUE = "requeue"
    SUSPEND = "suspend"
    RESUME = "resume"


class Control(Struct, frozen=True):
    caller: Caller
    action: Action
    targets: list[Target]
    states: frozenset[State] = frozenset(State)  # only tasks in these states
    are_named: bool = True  # the caller gave their ids, and did not only select them


class Alter(Struct, frozen=True):
    caller: Caller
    targets: list[Target]
    changes: SpecChanges
    first: bool = False  # put it ahead of its owner's other jobs
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    must_fit: bool = True

    def touches(self, *parts: str) -> bool:
        """Says whether it changes one of these fields of a spec, or anything inside one."""
        return any(path.partition(".")[0] in parts for path in self.changes)


class Configure(Struct, frozen=True):
    caller: Caller
    settings: Settings


class ResetUsage(Struct, frozen=True):
    caller: Caller
    path: str


class Close(Struct, frozen=True):
    """Start nothing more, because the cluster, or one host, is about to stop."""

    kill: bool = False
    host: str | None = None


class Operate(Struct, frozen=True):
    """Put a mark on queue instances, or take it off."""

    caller: Caller
    kind: str
    is_on: bool
    patterns: list[str]  # `all.q`, `all.q@node01` or `*@@group`; for draining, hosts
    reason: str = ""


class Reserve(Struct, frozen=True):
    caller: Caller
    spec: JobSpec  # its `start_at` and time limit are the reservation's window
    users: Members = ()
    excluded_users: Members = ()


class Unreserve(Struct, frozen=True):
    caller: Caller
    ids: list[int]


class Delivered(Struct, frozen=True):
    """The kept outputs of a task have arrived after all, so it ends as its command did."""

    target: Target
    exit_code: int
    cause: Cause | None


Command = (
    Submit
    | Control
    | Alter
    | Configure
    | ResetUsage
    | Close
    | Operate
    | Reserve
    | Unreserve
    | Delivered
)


class Answer(Struct, omit_defaults=True):
    job: int | None = None  # or an advance reservation
    changed: dict[str, int] = field(default_factory=dict)  # the number of tasks, by target
    unaffected: list[str] = field(default_factory=list)  # why it could not apply to a target
    left_out: list[str] = field(default_factory=list)  # why a selector did not reach some tasks
    notes: list[str] = field(default_factory=list)
    awaiting: list[int] = field(default_factory=list)  # attempts whose hosts have yet to confirm


class HostUp(Struct, frozen=True):
    info: HostInfo
    inventory: Inventory


class HostDown(Struct, frozen=True):
    host: str


class HostReported(Struct, frozen=True):
    host: str
    reports: list[Report]


class Standing(Struct, frozen=True):
    """The share tree's answer: each account's decayed usage. A later answer has a higher number."""

    number: int
    usage: dict[Account, float]


class Leased(Struct, frozen=True):
    host: str
    lease: Lease | None  # None: all of it


class HostLeaving(Struct, frozen=True):
    host: str
    deadline: Moment | None = None


class HostsGone(Struct, frozen=True):
    hosts: list[str]


class HostsOnOffer(Struct, frozen=True):
    """All the hosts that could be had, in order of preference."""

    hosts: list[HostInfo]


News = HostUp | HostDown | HostReported | Standing | Leased | HostLeaving | HostsGone | HostsOnOffer
