"""Defines the state machine's inputs: commands, which get an answer, and notifications."""

from enum import Enum
from typing import Any

from msgspec import Struct, field

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.jobs.job import Cause, DependencyKind, JobSpec, SpecChanges, Target
from rota.model.jobs.states import State
from rota.model.jobs.steps import Step, StepEnd, StepRequest
from rota.model.messages.host_reports import HostReport, Inventory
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
    must_fit: bool = True  # If false, a request that fits no known host gets only a warning.
    # If false, an immediate job that finds no room is not told what each host lacks.
    explains_refusal: bool = True
    copy_of: int | None = None  # the job that this one is a copy of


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
    has_explicit_ids: bool = True  # The caller gave ids, and did not select the jobs by a filter.


class Alter(Struct, frozen=True):
    caller: Caller
    targets: list[Target]
    changes: SpecChanges
    first: bool = False  # The job moves ahead of its owner's other jobs.
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    must_fit: bool = True
    running_too: bool = False  # A new time limit also applies to the tasks that are running.
    # If `changes` has dependencies, each job also keeps those of its own that have these kinds.
    kept_dependencies: set[DependencyKind] = field(default_factory=set)
    options: dict[str, Any] = field(default_factory=dict)  # as they were given, for the audit log

    def touches(self, *parts: str) -> bool:
        """Says whether it changes one of these fields of a spec, or anything inside one."""
        return any(path.partition(".")[0] in parts for path in self.changes)


class SignalTasks(Struct, frozen=True):
    caller: Caller
    targets: list[Target]
    signal: int
    to: str  # one of `SIGNAL_RECIPIENTS`
    step: int | None = None  # the only step that gets it


class StartStep(Struct, frozen=True):
    target: Target  # one running task
    request: StepRequest


class EndStep(Struct, frozen=True):
    job: int
    attempt: int
    number: int
    end: StepEnd


class Configure(Struct, frozen=True):
    caller: Caller
    settings: Settings


class ResetUsage(Struct, frozen=True):
    caller: Caller
    path: str


class Close(Struct, frozen=True):
    """Starts no more tasks, because the cluster, or one host, is about to stop."""

    kill: bool = False
    host: str | None = None
    caller: Caller | None = None  # None if the scheduler has been started closed


class SetQueueFlag(Struct, frozen=True):
    """Sets or clears a flag on queue instances."""

    caller: Caller
    kind: str
    is_on: bool
    patterns: list[str]  # `all.q`, `all.q@node01` or `*@@group`; or hosts, for draining
    reason: str = ""


class CreateReservation(Struct, frozen=True):
    caller: Caller
    spec: JobSpec  # Its `start_at` and time limit give the reservation's period.
    users: Members = ()
    excluded_users: Members = ()


class CancelReservations(Struct, frozen=True):
    caller: Caller
    ids: list[int]


class OutputsDelivered(Struct, frozen=True):
    """A task's undelivered outputs have arrived, so it gets the outcome of its command."""

    caller: Caller
    target: Target
    exit_code: int
    cause: Cause | None


class RecordAction(Struct, frozen=True):
    """Adds an audit record of something that was done outside the state machine."""

    caller: Caller
    action: str
    details: dict[str, Any]
    targets: list[Target]  # the jobs that it was done to


Command = (
    Submit
    | Control
    | Alter
    | SignalTasks
    | StartStep
    | EndStep
    | Configure
    | ResetUsage
    | Close
    | SetQueueFlag
    | CreateReservation
    | CancelReservations
    | OutputsDelivered
    | RecordAction
)


class Answer(Struct, omit_defaults=True):
    job: int | None = None  # or the id of an advance reservation
    changed: dict[str, int] = field(default_factory=dict)  # the number of tasks, by target
    unaffected: list[str] = field(default_factory=list)  # why it did not apply to a target
    left_out: list[str] = field(default_factory=list)  # why a selector did not reach some tasks
    notes: list[str] = field(default_factory=list)
    awaiting: list[int] = field(default_factory=list)  # attempts whose hosts have yet to confirm
    step: Step | None = None  # the one that was started


class HostUp(Struct, frozen=True):
    info: HostInfo
    inventory: Inventory


class HostDown(Struct, frozen=True):
    host: str


class HostReported(Struct, frozen=True):
    host: str
    reports: list[HostReport]


class DecayedUsage(Struct, frozen=True):
    """The share tree's answer: each account's decayed usage. A later answer has a higher number."""

    number: int
    usage: dict[Account, float]


class LeaseChanged(Struct, frozen=True):
    host: str
    lease: Lease | None  # None if rota holds the whole host


class HostLeaving(Struct, frozen=True):
    host: str
    deadline: Moment | None = None


class HostsGone(Struct, frozen=True):
    hosts: list[str]


class LaunchableHostsChanged(Struct, frozen=True):
    """Lists all the hosts that could be launched, in order of preference."""

    hosts: list[HostInfo]


Notification = (
    HostUp
    | HostDown
    | HostReported
    | DecayedUsage
    | LeaseChanged
    | HostLeaving
    | HostsGone
    | LaunchableHostsChanged
)
