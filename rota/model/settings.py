"""The site's policy, as `rota.yaml` sets it."""

from msgspec import Struct, field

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
    default_time: Seconds | None = None
    default_cpu_time: Seconds | None = None
    default_memory: Bytes | None = None


class ShareSettings(Struct, frozen=True):
    half_life: Seconds = 7 * 86400.0


class Settings(Struct, frozen=True):
    scheduler: SchedulerSettings = SchedulerSettings()
    jobs: JobSettings = JobSettings()
    execution: ExecutionSettings = ExecutionSettings()
    queues: dict[str, QueueSettings] = field(
        default_factory=lambda: {DEFAULT_QUEUE: QueueSettings()}
    )
    shares: ShareSettings = ShareSettings()
