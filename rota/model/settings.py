"""The site's policy, as `rota.yaml` sets it."""

from msgspec import Struct

from rota.model.units import Seconds


class SchedulerSettings(Struct, frozen=True):
    look_ahead: Seconds = 0.1
    host_grace: Seconds = 300.0


class JobSettings(Struct, frozen=True):
    kill_grace: Seconds = 10.0


class ShareSettings(Struct, frozen=True):
    half_life: Seconds = 7 * 86400.0


class Settings(Struct, frozen=True):
    scheduler: SchedulerSettings = SchedulerSettings()
    jobs: JobSettings = JobSettings()
    shares: ShareSettings = ShareSettings()
