"""The site's policy, as `rota.yaml` sets it."""

from msgspec import Struct, field

from rota.model.ordering import (
    Access,
    Caps,
    Department,
    Members,
    OrderSettings,
    Project,
    ShareSettings,
    TicketSettings,
    UrgencySettings,
    User,
)
from rota.model.units import Bytes, Seconds

DEFAULT_QUEUE = "all.q"


class SchedulerSettings(Struct, frozen=True):
    look_ahead: Seconds = 0.1
    host_grace: Seconds = 300.0


class JobSettings(Struct, frozen=True):
    kill_grace: Seconds = 10.0
    tell_waste_after: Seconds = 60.0


class Sensor(Struct, frozen=True):
    command: str
    interval: Seconds = 30.0
    timeout: Seconds = 10.0


class ExecutionSettings(Struct, frozen=True):
    """How hosts run and watch tasks."""

    sample_interval: Seconds = 5.0
    cgroups: bool = True
    reprioritize: bool = False
    scratch: str | None = None
    sensors: tuple[Sensor, ...] = ()


class QueueSettings(Struct, frozen=True):
    priority: int = 0
    default_time: Seconds | None = None
    default_cpu_time: Seconds | None = None
    default_memory: Bytes | None = None


class Settings(Struct, frozen=True):
    scheduler: SchedulerSettings = SchedulerSettings()
    jobs: JobSettings = JobSettings()
    execution: ExecutionSettings = ExecutionSettings()
    queues: dict[str, QueueSettings] = field(
        default_factory=lambda: {DEFAULT_QUEUE: QueueSettings()}
    )
    order: OrderSettings = OrderSettings()
    shares: ShareSettings = field(default_factory=ShareSettings)
    tickets: TicketSettings = TicketSettings()
    urgency: UrgencySettings = UrgencySettings()
    caps: Caps = Caps()
    access: Access = Access()
    groups: dict[str, Members] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    departments: dict[str, Department] = field(default_factory=dict)
    projects: dict[str, Project] = field(default_factory=dict)
