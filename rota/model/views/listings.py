"""Jobs and usage as users see them. The fields are those of the commands' JSON."""

from typing import Any, NamedTuple

from msgspec import Struct, field

from rota.model.cluster.hosts import HostView
from rota.model.cluster.usage import Usage
from rota.model.jobs.ids import Span
from rota.model.jobs.job import JobSpec, Progress, Request, Target
from rota.model.priority import ShareRow
from rota.model.settings.site import Settings
from rota.model.units import Bytes, Moment, Seconds
from rota.model.views.explanations import ReservationView


class Waiter(NamedTuple):
    """All of a job that decides where it may run. Equal waiters wait for the same reason."""

    user: str
    project: str | None
    unix_groups: frozenset[str]
    request: Request
    cpu_time: Seconds | None

    @classmethod
    def of(cls, spec: JobSpec) -> "Waiter":
        return cls(spec.user, spec.project, spec.unix_groups, spec.request, spec.limits.cpu_time)


class Selection(Struct, frozen=True):
    """Which jobs a command is about. A job must meet every condition that is given."""

    targets: list[Target] | None = None
    users: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # with shell wildcards
    states: list[str] = field(default_factory=list)  # it has a task in one of them
    ended_too: bool = False
    ended_after: Moment = 0.0  # of those that have ended


class Scope(Struct, frozen=True):
    """Which use counts: that within a period, of the attempts that meet every list given."""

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
    cpus: int
    memory: Bytes | None
    gpus: float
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

    def set_usage(self, usage: Usage, slot_seconds: Seconds) -> None:
        self.cpu_seconds, self.max_rss = usage.cpu_seconds, usage.max_rss
        self.efficiency = usage.cpu_seconds / slot_seconds if slot_seconds else None


class Unsampled(Struct):
    """A listed job with running tasks, whose usage so far only the scheduler has."""

    position: int
    job: int
    span: Span
    progress: Progress


class Listing(Struct):
    jobs: list[JobView]
    # The positions of the jobs that wait for room, which only the scheduler can explain.
    unexplained: dict[Waiter, list[int]]
    unsampled: list[Unsampled]


class UsageRow(Struct):
    name: str | None
    jobs: int
    attempts: int
    failed: int
    run_seconds: Seconds
    slot_seconds: Seconds
    gpu_seconds: Seconds
    cpu_seconds: Seconds
    max_rss: Bytes
    efficiency: float | None


class Glance(Struct):
    hosts: list[dict[str, Any]]
    queues: list[dict[str, Any]]
    reservations: list[ReservationView]
    shares: list[ShareRow]
    problems: list[str]
    totals: dict[str, float]  # since the scheduler started


class Overview(Struct):
    scheduler_pid: int
    closed: bool
    settings: Settings
    hosts: list[HostView]
    problems: list[str]
    host_pids: dict[str, tuple[int, int]]  # of the actor and the keeper
    submit_only: list[str]
    can_grow: bool
    refusal: str | None = None  # why the store takes no new jobs
