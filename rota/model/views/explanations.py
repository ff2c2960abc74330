"""What the scheduler tells of its decisions."""

from msgspec import Struct, field

from rota.model.cluster.resources import Value
from rota.model.jobs.job import Cause
from rota.model.units import Moment, Seconds


class Why(Struct):
    reasons: list[Cause] = field(default_factory=list)
    expected_start: Moment | None = None
    likely_start: Moment | None = None  # if tasks run as long as they are forecast to
    suggestion: str | None = None  # the options with which it would start now


class Decision(Struct, frozen=True):
    """A line of the schedule record."""

    kind: str  # running, suspended, starting or reserving
    job: int
    task: int | None
    start: Moment
    duration: Seconds
    hosts: dict[str, int]  # slots, by queue instance


class CycleStats(Struct):
    at: Moment
    seconds: dict[str, Seconds] = field(default_factory=dict)  # by phase
    ready: int = 0
    categories: int = 0
    considered: int = 0
    started: int = 0
    sent_ahead: int = 0
    backfilled: int = 0
    reserved: int = 0


class InstanceView(Struct, frozen=True):
    queue: str
    host: str
    slots: int
    slots_used: int
    sequence: int
    slots_reserved: int
    environments: list[str]
    states: list[Cause]


class AmountView(Struct, frozen=True):
    """A resource's value at one place. Only a consumable has `used`."""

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
    """An advance reservation, or with `job` what a waiting job has been promised."""

    id: str | None
    job: str | None
    name: str
    user: str
    state: str
    start: Moment
    end: Moment
    cpus: int
    hosts: dict[str, int]
    cpus_used: int = 0
    memory: int = 0
    gpus: float = 0
    users: tuple[str, ...] = ()
    excluded_users: tuple[str, ...] = ()
    resources: dict[str, str] = field(default_factory=dict)
    submitted_at: Moment | None = None
