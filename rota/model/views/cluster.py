"""Describes the cluster's hosts, queues, resources, quotas and reservations."""

from typing import TypedDict

from msgspec import Struct, field

from rota.model.cluster.hosts import HostView
from rota.model.cluster.ray_capacity import GuaranteeView
from rota.model.cluster.resources import Value
from rota.model.jobs.job import Cause
from rota.model.priority import ShareRow
from rota.model.settings.site import Settings
from rota.model.units import Bytes, Cpus, Moment, Seconds


class InstanceView(Struct, frozen=True):
    """A queue instance, which is a queue on one host."""

    queue: str
    host: str
    slots: int
    slots_used: Cpus
    sequence: int
    slots_reserved: Cpus
    environments: list[str]
    states: list[Cause]


class QueueView(Struct, frozen=True):
    name: str
    default: bool
    priority: int
    max_time: Seconds | None
    calendar: str | None
    subordinates: list[str]
    slots: int
    slots_used: Cpus
    instances: list[InstanceView]


class ResourceView(Struct, frozen=True):
    """A resource's value on the cluster, a host or a queue. Only a consumable has `used`."""

    resource: str
    type: str
    level: str
    place: str
    value: Value
    used: float | None = None
    used_outside: float | None = None


class QuotaView(Struct, frozen=True):
    quota: str
    rule: str
    scope: dict[str, str]
    resource: str
    type: str
    limit: float
    used: float


class ReservationView(Struct, frozen=True):
    """An advance reservation or, if `job` is set, backfill's reservation for a waiting job."""

    id: str | None
    job: str | None
    name: str
    user: str
    state: str
    start: Moment
    end: Moment
    cpus: Cpus
    hosts: dict[str, Cpus]
    cpus_used: Cpus = 0
    memory: int = 0
    gpus: float = 0
    users: tuple[str, ...] = ()
    excluded_users: tuple[str, ...] = ()
    resources: dict[str, str] = field(default_factory=dict)
    submitted_at: Moment | None = None


class SiteInfo(TypedDict):
    """The names that a site has defined. Each dialect's name is a further key, for its settings."""

    queues: list[str]
    host_groups: dict[str, tuple[str, ...]]
    environments: dict[str, int | str]  # the allocation rule of each parallel environment
    types: dict[str, str | None]  # of all resources
    own: list[str]  # the resources that are not built in
    aliases: dict[str, str]
    checkpoints: list[str]
    has_mailer: bool
    most_cpus: int  # of any one host, counting those that could be launched
    most_gpus: int
    next_job_id: int


class HostSummary(TypedDict):
    name: str
    state: str
    reason: str | None
    running: int
    cpus: int
    cpus_used: Cpus
    memory: Bytes
    memory_used: Bytes
    gpus: int
    gpus_used: float
    cpu_percent: float | None


class QueueSummary(Struct):
    name: str
    priority: int
    slots: int
    slots_used: Cpus
    closed: dict[str, int]  # the number of hosts on which it starts nothing, by reason


class ClusterSummary(Struct):
    """The scheduler's part of the dashboard and of the metrics."""

    hosts: list[HostSummary]
    queues: list[QueueSummary]
    reservations: list[ReservationView]
    shares: list[ShareRow]
    problems: list[str]
    totals: dict[str, float]  # counters, since the scheduler started


class Overview(Struct):
    """The scheduler's part of `rota status`, `rota hosts` and `rota config`."""

    scheduler_pid: int
    closed: bool
    settings: Settings
    hosts: list[HostView]
    problems: list[str]
    host_pids: dict[str, tuple[int, int]]  # of the host actor and the keeper
    submit_only: list[str]
    can_grow: bool
    refusal: str | None = None  # why the store takes no new jobs
    guarantee: GuaranteeView | None = None  # None unless rota shares nodes with Ray's own work
