"""An attempt is one start of one task. It ends in exactly one accounting record."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from msgspec import Struct

from rota.model.cluster.usage import Curve, Live, Usage
from rota.model.jobs.job import Cause, JobSpec, Request, Resources
from rota.model.jobs.states import State
from rota.model.messages.host_reports import Ended
from rota.model.units import Moment, Seconds


class Intent(IntEnum):
    """Why a task that is on a host is being stopped."""

    NONE = 0
    REQUEUE = 1
    CANCEL = 2
    PREEMPT = 3
    PART_FAILED = 4  # on one of its other hosts
    EXPIRE = 5  # its advance reservation is over
    HOST_LEAVES = 6
    MIGRATE = 7  # it saves a checkpoint first


class Pause(IntFlag):
    """Why a task is suspended. It goes on when no reason is left."""

    NONE = 0
    HAND = 1
    QUEUE = 2  # by an operator or a calendar
    PREEMPTED = 4
    LOAD = 8


class Grant(Struct, frozen=True, omit_defaults=True, gc=False):
    """A task's part of one host."""

    host: str
    queue: str
    resources: Resources
    gpus: tuple[str, ...] = ()


class Attempt(Struct, eq=False, omit_defaults=True, gc=False):
    id: int  # never used again, so news of a stale attempt cannot be taken for the present one
    job: int
    index: int
    request: Request  # as it was at the start, with the environment and time limit that it got
    grants: tuple[Grant, ...]  # the command runs on the first
    started_at: Moment | None = None  # None while it waits on its host as look-ahead
    intent: Intent = Intent.NONE
    held: bool = False  # if it comes back to the queue
    expected: Seconds = 0.0  # its run time if it is thought to be short, or else 0
    forecast: Seconds | None = None  # at its start, if it has no time limit
    pauses: int = 0  # a Pause
    paused_at: Moment | None = None
    paused_for: Seconds = 0.0  # before that
    ends: dict[str, Ended] | None = None  # of a parallel task's parts, by host, the earliest first
    lease: Seconds | None = None  # as in its start order
    # If it has a lease: after so long with no word from the scheduler, it is sure to have ended.
    ends_unheard_after: Seconds = 0.0
    lease_lifted_on: tuple[str, ...] = ()  # hosts, while the cluster is stopped
    may_still_run: bool = False  # it was given up on a host that had no lease for it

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
            return grants[0].resources.cpus
        return sum(grant.resources.cpus for grant in grants)

    @property
    def total(self) -> Resources:
        if len(self.grants) == 1:
            return self.grants[0].resources
        parts = [grant.resources for grant in self.grants]
        memory, gpus = sum(part.memory for part in parts), sum(part.gpus for part in parts)
        return Resources(self.slots, memory, gpus)


class Record(Struct, frozen=True, gc=False):
    attempt: Attempt
    spec: JobSpec
    submitted_at: Moment
    started_at: Moment
    ended_at: Moment
    state: State
    exit_code: int | None
    cause: Cause | None
    usage: Usage
    curve: Curve | None = None
    warning: str | None = None


class PastRun(NamedTuple):
    user: str
    time_limit: Seconds | None
    slots: int
    seconds: Seconds


class Running(Struct, frozen=True, gc=False):
    attempt: Attempt
    task: int | None
    live: Live | None
