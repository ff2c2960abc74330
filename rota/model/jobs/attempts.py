"""Defines attempts. An attempt is one start of one task, and ends in one accounting record."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from msgspec import Struct, field

from rota.model.cluster.usage import IdleGpu, LiveUsage, Usage, UsageCurve
from rota.model.jobs.job import Cause, JobSpec
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.jobs.states import State
from rota.model.jobs.steps import Step
from rota.model.messages.host_reports import Ended
from rota.model.units import Cpus, Moment, Seconds, sum_cpus


class StopReason(IntEnum):
    """Why a task that is on a host is being stopped."""

    NONE = 0
    REQUEUE = 1
    CANCEL = 2
    PREEMPT = 3
    PART_FAILED = 4  # on one of its other hosts
    EXPIRE = 5  # Its advance reservation is over.
    HOST_LEAVES = 6
    MIGRATE = 7  # It saves a checkpoint first.
    RECLAIM = 8  # It is preempted, since a project needs what it is guaranteed.
    IDLE_GPU = 9


class PauseReason(IntFlag):
    """Why a task is suspended. It resumes when no reason is left."""

    NONE = 0
    MANUAL = 1
    QUEUE = 2  # by an operator or a calendar
    PREEMPTED = 4
    LOAD = 8


class Grant(Struct, frozen=True, omit_defaults=True, gc=False):
    """The resources that a task is granted on one host."""

    host: str
    queue: str
    resources: Resources
    gpus: tuple[str, ...] = ()


class Preemption(Struct, frozen=True, gc=False):
    """Says for whom a task is preempted, and when its grace time ends."""

    job: int
    project: str
    kill_at: Moment

    def __str__(self) -> str:
        return (
            f"it was preempted for job {self.job}, which is within the guarantee of {self.project}"
        )


class Attempt(Struct, eq=False, omit_defaults=True, gc=False):
    id: int  # Ids are never reused, so a report on a stale attempt is not taken for a later one.
    job: int
    index: int
    request: ResourceRequest  # as at the start, with the parallel environment and time limit it got
    grants: tuple[Grant, ...]  # The command runs on the first.
    started_at: Moment | None = None  # None while it waits on its host as look-ahead
    stop_reason: StopReason = field(default=StopReason.NONE, name="intent")
    held: bool = False  # The task is held if it returns to the queue.
    expected_run_time: Seconds = field(default=0.0, name="expected")  # 0 unless it should be short
    forecast: Seconds | None = None  # the run time predicted at its start, if it has no time limit
    pauses: int = 0  # the bits of `PauseReason`
    paused_at: Moment | None = None
    paused_for: Seconds = 0.0  # in all, before `paused_at`
    ends: dict[str, Ended] | None = None  # a parallel task's ended parts by host, earliest first
    lease: Seconds | None = None  # as in `Start.lease`
    # With a lease, the task is sure to have ended once its host has been cut off for this long.
    certain_end_after: Seconds = field(default=0.0, name="ends_unheard_after")
    lease_lifted_on: tuple[str, ...] = ()  # the hosts that ignore it while the cluster is stopped
    may_still_run: bool = False  # The scheduler gave it up on a host that had no lease for it.
    warned_gpus: tuple[IdleGpu, ...] = ()  # the idle ones, each as it was when it was warned of
    idle_warning: str | None = None
    steps: tuple[Step, ...] = ()  # those that are running
    steps_started: int = 0
    has_new_time_limit: bool = False  # It differs from the one in the attempt's start order.
    preemption: Preemption | None = None

    @property
    def host(self) -> str:
        return self.grants[0].host

    @property
    def hosts(self) -> list[str]:
        return [grant.host for grant in self.grants]

    def has_ended_on(self, host: str) -> bool:
        return self.ends is not None and host in self.ends

    @property
    def slots(self) -> int:
        grants = self.grants
        if len(grants) == 1:
            return grants[0].resources.slots
        return sum(grant.resources.slots for grant in grants)

    @property
    def cpus(self) -> Cpus:
        """Returns the CPUs on all its hosts. Unlike `slots`, they are not rounded up."""
        grants = self.grants
        if len(grants) == 1:
            return grants[0].resources.cpus
        return sum_cpus(grant.resources.cpus for grant in grants)

    @property
    def total(self) -> Resources:
        if len(self.grants) == 1:
            return self.grants[0].resources
        parts = [grant.resources for grant in self.grants]
        memory, gpus = sum(part.memory for part in parts), sum(part.gpus for part in parts)
        return Resources(self.cpus, memory, gpus)


class AccountingRecord(Struct, frozen=True, gc=False):
    attempt: Attempt
    spec: JobSpec
    submitted_at: Moment
    started_at: Moment
    ended_at: Moment
    state: State
    exit_code: int | None
    cause: Cause | None
    usage: Usage
    curve: UsageCurve | None = None
    warning: str | None = None


class PastRun(NamedTuple):
    user: str
    time_limit: Seconds | None
    slots: int
    seconds: Seconds


class RunningAttempt(Struct, frozen=True, gc=False):
    attempt: Attempt
    task: int | None
    live: LiveUsage | None
