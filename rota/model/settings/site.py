"""The site's policy, as `rota.yaml` sets it."""

from msgspec import Struct, field

from rota.model.cluster.resources import Resource
from rota.model.jobs.kinds import CheckpointEnvironment
from rota.model.settings.gridengine import GridEngineSettings
from rota.model.settings.ordering import (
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
from rota.model.settings.queues import (
    DEFAULT_QUEUE,
    ONE_HOST,
    BackfillSettings,
    CalendarSettings,
    LoadSettings,
    Override,
    ParallelEnvironment,
    Patterns,
    QueueSettings,
    Quota,
)
from rota.model.units import Seconds

RENEWALS_IN_A_LEASE = 11
_SHORTEST_LEASE: Seconds = 10.0


class SchedulerSettings(Struct, frozen=True):
    look_ahead: Seconds = 0.1
    host_grace: Seconds = 300.0
    slot_search: str = "auto"
    record: str | None = None
    first_job_id: int = 1
    idle_stop: Seconds = 1800.0  # of a personal cluster that started unasked
    close_after: int = 10  # tasks in a row that fail at once on a host; 0 is never

    @property
    def lease(self) -> Seconds:
        """For how long a host lets a retryable task run on after the latest renewal.

        It is the grace time and one interval between renewals, and outlasts a scheduler's restart.
        """
        return max(self.host_grace, _SHORTEST_LEASE) * (1 + 1 / (RENEWALS_IN_A_LEASE - 1))


class JobSettings(Struct, frozen=True):
    kill_grace: Seconds = 10.0
    tell_waste_after: Seconds = 60.0
    script_timeout: Seconds = 300.0
    submit_hook: str | None = None
    mailer: str | None = None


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
    container: str | None = None
    vm_launcher: str | None = None


class WebSettings(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: int | None = None
    certificate: str | None = None
    private_key: str | None = None
    max_upload: int = 100 << 20
    cpus: int = 1  # of a job of Ray's API that asks for none


class RaySettings(Struct, frozen=True):
    leases: str = "auto"
    idle_timeout: Seconds = 10.0


class RetentionSettings(Struct, frozen=True):
    history: Seconds | None = None  # of ended jobs, with their records; None is for ever
    logs: Seconds = 30 * 86400.0
    snapshots: Seconds = 7 * 86400.0  # after the job's end


class Settings(Struct, frozen=True):
    preset: str | None = None
    scheduler: SchedulerSettings = SchedulerSettings()
    jobs: JobSettings = JobSettings()
    execution: ExecutionSettings = ExecutionSettings()
    ray: RaySettings = RaySettings()
    web: WebSettings = WebSettings()
    retention: RetentionSettings = RetentionSettings()
    queues: dict[str, QueueSettings] = field(
        default_factory=lambda: {DEFAULT_QUEUE: QueueSettings()}
    )
    host_groups: dict[str, Patterns] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)
    parallel_environments: dict[str, ParallelEnvironment] = field(
        default_factory=lambda: {"smp": ParallelEnvironment(ONE_HOST), "mpi": ParallelEnvironment()}
    )
    checkpoints: dict[str, CheckpointEnvironment] = field(default_factory=dict)
    quotas: tuple[Quota, ...] = ()
    calendars: dict[str, CalendarSettings] = field(default_factory=dict)
    load: LoadSettings = field(default_factory=LoadSettings)
    backfill: BackfillSettings = BackfillSettings()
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
    gridengine: GridEngineSettings = field(default_factory=GridEngineSettings)

    @property
    def queue_variants(self) -> list[QueueSettings | Override]:
        return [each for queue in self.queues.values() for each in queue.variants]
