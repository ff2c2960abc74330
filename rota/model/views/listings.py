"""Describes the rows of job and task listings, and the filters that select them."""

from typing import NamedTuple

from msgspec import Struct, field

from rota.model.cluster.usage import Usage
from rota.model.jobs.ids import Span
from rota.model.jobs.job import JobSpec, Progress, Target
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Bytes, Cpus, Moment, Seconds

# This is the id, the name and the time of submission of a job that is otherwise like another one.
Lookalike = tuple[int, str, Moment]


class WaitingRequest(NamedTuple):
    """The fields that decide where a job may run. Jobs that agree in them wait for one reason."""

    user: str
    project: str | None
    unix_groups: frozenset[str]
    request: ResourceRequest
    cpu_time: Seconds | None

    @classmethod
    def of(cls, spec: JobSpec) -> "WaitingRequest":
        return cls(spec.user, spec.project, spec.unix_groups, spec.request, spec.limits.cpu_time)


class Selection(Struct, frozen=True):
    """Selects the jobs that meet every condition that is given."""

    targets: list[Target] | None = None
    users: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # with shell wildcards
    states: list[str] = field(default_factory=list)  # The job has a task in one of them.
    ended_too: bool = False
    ended_after: Moment = 0.0  # Jobs that ended earlier are left out.
    projects: list[str] = field(default_factory=list)
    with_gpus: bool = False


class Scope(Struct, frozen=True):
    """Selects the usage within a period, of the attempts that match every list that is given."""

    since: Moment = 0.0
    until: Moment | None = None
    users: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    queues: list[str] = field(default_factory=list)


class JobView(Struct, kw_only=True, omit_defaults=True, gc=False):
    id: str
    name: str
    user: str
    project: str | None
    queue: str
    state: str
    reason: str | None
    message: str | None
    exit_code: int | None
    priority: int
    cpus: Cpus
    memory: Bytes | None
    gpus: float  # With only `gpu_memory`, this is 0 until a task starts, and then its fraction.
    total_gpus: float  # on all its hosts
    gpu_memory: Bytes | None
    time_limit: Seconds | None
    hosts: list[str]
    attempts: int
    submitted_at: Moment
    started_at: Moment | None
    ended_at: Moment | None
    cpu_seconds: Seconds | None
    max_rss: Bytes | None
    efficiency: float | None
    array: str | None = None
    tasks: dict[str, int] | None = None
    lookalikes: list[Lookalike] | None = None  # only in a grouped listing

    def set_usage(self, usage: Usage, slot_seconds: Seconds) -> None:
        self.cpu_seconds, self.max_rss = usage.cpu_seconds, usage.max_rss
        self.efficiency = usage.cpu_seconds / slot_seconds if slot_seconds else None


class TaskRow(Struct, gc=False):
    id: str
    state: str
    host: str | None = None
    started_at: Moment | None = None
    ended_at: Moment | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str | None = None
    cpu_seconds: Seconds | None = None
    max_rss: Bytes | None = None
    attempts: int = 0
    parameters: dict[str, str] = {}  # of a sweep


class Unsampled(Struct):
    """A listed job that has running tasks. Only the scheduler knows their usage so far."""

    position: int  # in the listing
    job: int
    span: Span
    progress: Progress


class Listing(Struct):
    jobs: list[JobView]
    # The positions of the jobs that wait for room, which only the scheduler can explain.
    unexplained: dict[WaitingRequest, list[int]]
    unsampled: list[Unsampled]
