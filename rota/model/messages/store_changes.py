"""Defines what the state machine writes to the store (`Changes`) and loads from it (`Snapshot`)."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from rota.model.clock_changes import Clock
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.queue_flags import QueueFlag
from rota.model.cluster.reservations import AdvanceReservation
from rota.model.jobs.attempts import AccountingRecord, Attempt, PastRun
from rota.model.jobs.ids import Span
from rota.model.jobs.job import Cause, Job, JobSpec
from rota.model.jobs.states import State
from rota.model.jobs.steps import StepRecord
from rota.model.messages.host_orders import HostOrder
from rota.model.messages.outgoing import OutgoingMessage
from rota.model.settings.site import Settings
from rota.model.units import Moment
from rota.model.users import Account
from rota.model.views.events import AuditEvent
from rota.model.views.explanations import Decision


class TaskTransition(Struct, frozen=True, gc=False):
    """Some tasks have changed their state in a way that users see."""

    at: Moment
    job: int
    spec: JobSpec
    span: Span
    before: State | None
    after: State
    cause: Cause | None = None  # the job's latest


class HostTransition(NamedTuple):
    at: Moment
    host: str
    state: str  # up or down


class IdleWarning(NamedTuple):
    """A task has just been warned that it leaves GPUs idle."""

    attempt: Attempt
    spec: JobSpec
    message: str


class Changes(Struct):
    """One transaction, and the host orders that may be sent once it is on disk."""

    jobs: dict[int, Job] = field(default_factory=dict)
    attempts: dict[int, Attempt | None] = field(default_factory=dict)  # None deletes one.
    records: list[AccountingRecord] = field(default_factory=list)
    steps: list[StepRecord] = field(default_factory=list)
    blobs: dict[bytes, bytes] = field(default_factory=dict)
    hosts: dict[str, HostInfo | None] = field(default_factory=dict)  # None deletes one.
    settings: Settings | None = None
    clock: Clock | None = None
    resets: dict[Account, Moment] = field(default_factory=dict)  # Earlier usage no longer counts.
    queue_flags: Collection[QueueFlag] | None = None  # all of them, if any changed
    reservations: dict[int, AdvanceReservation | None] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)  # for the schedule record
    task_transitions: list[TaskTransition] = field(default_factory=list)
    host_transitions: list[HostTransition] = field(default_factory=list)
    audit: list[AuditEvent] = field(default_factory=list)
    idle_warnings: list[IdleWarning] = field(default_factory=list)  # for the mail
    messages: list[OutgoingMessage] = field(default_factory=list)
    sent_messages: list[int] = field(default_factory=list)  # row numbers in the store
    orders: dict[str, list[HostOrder]] = field(default_factory=dict)  # by host


class Snapshot(Struct):
    """Everything that a scheduler needs to continue where the last one stopped."""

    settings: Settings = field(default_factory=Settings)
    jobs: list[Job] = field(default_factory=list)  # the unfinished ones
    attempts: list[Attempt] = field(default_factory=list)
    hosts: list[HostInfo] = field(default_factory=list)
    queue_flags: list[QueueFlag] = field(default_factory=list)
    reservations: list[AdvanceReservation] = field(default_factory=list)
    past_runs: list[PastRun] = field(default_factory=list)
    last_reservation: int = 0
    last_job: int = 0
    last_attempt: int = 0
    clock: Clock = Clock()  # the clock that the stored times refer to


class Archive(Protocol):
    """Looks up jobs that have ended and are no longer in memory."""

    def job(self, job_id: int) -> Job | None: ...

    def reasons(self, job_id: int, index: int) -> list[str | None]:
        """Returns why each attempt of a task ended, the oldest first."""

    def held_since(self, since: Moment) -> Mapping[Account, tuple[float, float]]:
        """Returns the CPU-seconds and GPU-seconds that each account's ended attempts have held."""

    def specs_with_failed_dependencies(self) -> Iterable[tuple[int, JobSpec]]:
        """Returns the jobs that had a task cancelled because a dependency failed."""
