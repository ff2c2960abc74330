"""Defines `Settings`, which holds the checked contents of `rota.yaml`, with their defaults."""

import math
from typing import Any

from msgspec import Struct, field

from rota.model import dialects
from rota.model.cluster.resources import Resource
from rota.model.jobs.kinds import CheckpointEnvironment
from rota.model.settings import ordering
from rota.model.settings.queues import (
    DEFAULT_QUEUE,
    ONE_HOST,
    BackfillSettings,
    CalendarSettings,
    LoadSettings,
    ParallelEnvironment,
    Patterns,
    QueueOverride,
    QueueSettings,
    Quota,
)
from rota.model.settings.webhooks import Webhook
from rota.model.units import Seconds

RENEWALS_IN_A_LEASE = 11
_SHORTEST_LEASE: Seconds = 10.0


class SchedulerSettings(Struct, frozen=True):
    look_ahead: Seconds = 0.1  # how much work per slot a host is sent ahead of time
    host_grace: Seconds = 300.0  # how long a host may be gone before its tasks count as lost
    slot_search: str = "auto"  # how a range of slots is searched for the most that fit
    record: str | None = None  # the file to which scheduling decisions are logged
    first_job_id: int = 1
    idle_stop: Seconds = 1800.0  # how long a cluster that started by itself may stay idle
    close_after: int = 10  # after how many quick failures in a row a host is closed; 0 is never

    @property
    def lease(self) -> Seconds:
        """Returns how long a host lets a retryable task run on after the latest renewal.

        This is the grace time plus one interval between renewals. It outlasts a scheduler restart.
        """
        return max(self.host_grace, _SHORTEST_LEASE) * (1 + 1 / (RENEWALS_IN_A_LEASE - 1))


class IdleGpuSettings(Struct, frozen=True):
    warn_after: Seconds
    stop_after: Seconds | None = None  # from the start of the idleness; None only warns
    stop_when: str = "all_idle"  # or "any_idle", for a task with several GPUs

    @property
    def time_to_react(self) -> Seconds:
        return (self.stop_after or math.inf) - self.warn_after


class JobSettings(Struct, frozen=True):
    kill_grace: Seconds = 10.0  # the time from SIGTERM to SIGKILL
    tell_waste_after: Seconds = 60.0  # how long a job must run to get a note on unused resources
    script_timeout: Seconds = 300.0  # the time limit of a prolog or an epilog
    submit_hook: str | None = None
    mailer: str | None = None
    idle_gpus: IdleGpuSettings | None = None


class Sensor(Struct, frozen=True):
    command: str
    interval: Seconds = 30.0
    timeout: Seconds = 10.0


class ExecutionSettings(Struct, frozen=True):
    sample_interval: Seconds = 5.0
    cgroups: bool = True
    reprioritize: bool = False
    scratch: str | None = None
    sensors: tuple[Sensor, ...] = ()
    container: str | None = None
    vm_launcher: str | None = None
    processes_per_cpu: int = 4096  # Threads count too.


class WebSettings(Struct, frozen=True):
    host: str = "127.0.0.1"
    port: int | None = None
    certificate: str | None = None
    private_key: str | None = None
    max_upload: int = 100 << 20
    cpus: int = 1  # the CPUs of a job from Ray's Jobs API that requests none
    https: bool | None = None  # None means that only loopback goes without
    token_lifetime: Seconds | None = None
    remote_folder: str | None = None  # for remote jobs' files; None is each user's home folder


class RayGuarantee(Struct, frozen=True):
    """Each amount is a number, or a percentage of the cluster."""

    cpus: int | str = "50%"
    gpus: int | str = "50%"


class RaySettings(Struct, frozen=True):
    leases: str = "auto"
    guarantee: RayGuarantee = RayGuarantee()
    lend_idle: bool = True  # whether Ray may use the part of the guarantee that no job needs
    idle_timeout: Seconds = 10.0


class RetentionSettings(Struct, frozen=True):
    history: Seconds | None = None  # how long ended jobs and records are kept; None is for ever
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
    webhooks: dict[str, Webhook] = field(default_factory=dict)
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
    order: ordering.OrderSettings = ordering.OrderSettings()
    shares: ordering.ShareSettings = field(default_factory=ordering.ShareSettings)
    preemption: ordering.PreemptionSettings = ordering.PreemptionSettings()
    tickets: ordering.TicketSettings = ordering.TicketSettings()
    urgency: ordering.UrgencySettings = ordering.UrgencySettings()
    caps: ordering.Caps = ordering.Caps()
    access: ordering.AccessSettings = ordering.AccessSettings()
    groups: dict[str, ordering.Members] = field(default_factory=dict)
    users: dict[str, ordering.User] = field(default_factory=dict)
    departments: dict[str, ordering.Department] = field(default_factory=dict)
    projects: dict[str, ordering.Project] = field(default_factory=dict)
    gridengine: dict[str, Any] = field(  # Only the dialect reads its section.
        default_factory=lambda: dialects.hook("gridengine", "default_settings").section()
    )

    @property
    def queue_variants(self) -> list[QueueSettings | QueueOverride]:
        """Returns every queue and every override of a queue."""
        return [each for queue in self.queues.values() for each in queue.variants]
