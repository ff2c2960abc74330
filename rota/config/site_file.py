"""The keys of `rota.yaml`, and what their values may be."""

import re
from typing import Annotated, Any, Literal

import msgspec
import yaml
from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from rota.config import cross_checks, error_messages
from rota.config.presets import PRESETS, with_preset
from rota.config.sections import job_kinds, ordering
from rota.config.sections import queues as placing
from rota.config.value_types import (
    Count,
    Duration,
    Folder,
    Interval,
    Members,
    Name,
    OrEmpty,
    OrNothing,
    PositiveDuration,
    Section,
    Shape,
    ShellLine,
    Size,
    between,
)
from rota.config.yaml_document import Document
from rota.dialects.gridengine.hooks.settings_section import GridEngine
from rota.model.errors import Invalid, suggestion
from rota.model.settings.queues import DEFAULT_QUEUE, ONE_HOST
from rota.model.settings.site import (
    ExecutionSettings,
    JobSettings,
    RaySettings,
    RetentionSettings,
    SchedulerSettings,
    Sensor,
    Settings,
    WebSettings,
)
from rota.model.units import format_size


def _function(source: str) -> str:
    if not re.fullmatch(r"(/[^\0]+|[\w.]+):\w+", source):
        raise Invalid("expected /full/path/of/file.py:function or module:function")
    return source


def _upload_size(size: int) -> int:
    if not 0 < size <= (most := WebSettings().max_upload):
        raise Invalid(f"it must be above 0, and at most {format_size(most)}")
    return size


def _history(seconds: float) -> float:
    """A slip, as of `30` or `6m` for days or months, would wipe out the accounting."""
    if seconds < 3600:
        raise Invalid("it must be at least 1h, such as 180d; leave it out to keep all")
    return seconds


class _Scheduler(Section):
    look_ahead: Annotated[Duration, between(0, 10)] = SchedulerSettings().look_ahead
    host_grace: PositiveDuration = SchedulerSettings().host_grace
    slot_search: Literal["auto", "upward", "downward", "bisection"] = "auto"
    record: Folder | None = None
    first_job_id: Count = 1
    idle_stop: Duration = SchedulerSettings().idle_stop
    close_after: Annotated[int, Field(ge=0, lt=2**31)] = SchedulerSettings().close_after


class _Jobs(Section):
    kill_grace: Duration = JobSettings().kill_grace
    tell_waste_after: Duration = JobSettings().tell_waste_after
    script_timeout: PositiveDuration = JobSettings().script_timeout
    submit_hook: Annotated[str, AfterValidator(_function)] | None = None
    mailer: ShellLine | None = None


class _Sensor(Section):
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    interval: Interval = Sensor("").interval
    timeout: PositiveDuration = Sensor("").timeout


class _Execution(Section):
    sample_interval: Interval = ExecutionSettings().sample_interval
    cgroups: bool = ExecutionSettings().cgroups
    reprioritize: bool = ExecutionSettings().reprioritize
    scratch: Folder | None = None
    sensors: Annotated[list[_Sensor], OrNothing] = []
    container: job_kinds.ContainerWrapper | None = None
    vm_launcher: job_kinds.CommandWords | None = None


class _Ray(Section):
    leases: Literal["auto", "whole", "on_demand"] = "auto"
    idle_timeout: PositiveDuration = RaySettings().idle_timeout


class _Web(Section):
    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] = WebSettings().host
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    certificate: Folder | None = None
    private_key: Folder | None = None
    max_upload: Annotated[Size, AfterValidator(_upload_size)] = WebSettings().max_upload
    cpus: Annotated[int, Field(ge=1, le=10**6)] = WebSettings().cpus

    @model_validator(mode="after")
    def _has_key_only_for_certificate(self) -> "_Web":
        if self.private_key and not self.certificate:
            raise Invalid("a private_key needs a certificate")
        return self


class _Retention(Section):
    history: Annotated[Duration, AfterValidator(_history)] | None = None
    logs: PositiveDuration = RetentionSettings().logs
    snapshots: PositiveDuration = RetentionSettings().snapshots


def _preset(name: str) -> str:
    if name not in PRESETS:
        raise Invalid(f'unknown preset "{name}"{suggestion(name, PRESETS)}')
    return name


class Site(Section):
    preset: Annotated[str, AfterValidator(_preset), Shape(enum=list(PRESETS))] | None = None
    scheduler: _Scheduler = _Scheduler()
    jobs: _Jobs = _Jobs()
    execution: _Execution = _Execution()
    ray: _Ray = _Ray()
    web: _Web = _Web()
    retention: _Retention = _Retention()
    queues: Annotated[dict[placing.Word, placing.Queue], Field(min_length=1)] = {
        DEFAULT_QUEUE: placing.Queue()
    }
    host_groups: Annotated[dict[placing.Word, placing.Patterns], OrEmpty] = {}
    resources: Annotated[dict[placing.Word, placing.Resource], OrEmpty] = {}
    parallel_environments: Annotated[dict[placing.Word, placing.ParallelEnvironment], OrEmpty] = {
        "smp": placing.ParallelEnvironment(allocation=ONE_HOST),
        "mpi": placing.ParallelEnvironment(),
    }
    checkpoints: Annotated[dict[Name, job_kinds.CheckpointEnvironment], OrEmpty] = {}
    quotas: Annotated[list[placing.Quota], OrNothing] = []
    calendars: Annotated[dict[placing.Word, placing.Calendar], OrEmpty] = {}
    load: placing.Load = placing.Load()
    backfill: placing.Backfill = placing.Backfill()
    order: ordering.Order = ordering.Order()
    shares: ordering.Shares = ordering.Shares()
    tickets: ordering.Tickets = ordering.Tickets()
    urgency: ordering.Urgency = ordering.Urgency()
    caps: ordering.Caps = ordering.Caps()
    access: ordering.Access = ordering.Access()
    groups: Annotated[dict[Name, Members], OrEmpty] = {}
    users: Annotated[dict[Name, ordering.User], OrEmpty] = {}
    departments: Annotated[dict[Name, ordering.Department], OrEmpty] = {}
    projects: Annotated[dict[Name, ordering.Project], OrEmpty] = {}
    gridengine: GridEngine = GridEngine()


def read_settings(content: bytes, name: str) -> Settings:
    """Raises `Invalid` with a line for each mistake."""
    document = Document(content, name)
    try:
        site = Site.model_validate(with_preset(document.value))
    except ValidationError as error:
        lines = (error_messages.explained(document, Site, each) for each in error.errors())
        raise Invalid("\n".join(lines)) from None
    settings = msgspec.convert(_plain(site), Settings)
    if found := [
        error_messages.placed(document, *each) for each in cross_checks.mistakes(settings)
    ]:
        raise Invalid("\n".join(found))
    return settings


def present(settings: Settings) -> dict[str, Any]:
    """Every key: as `values` for JSON, and as `yaml` that reads back as the same settings."""
    values = msgspec.json.decode(msgspec.json.encode(settings))
    site = Site.model_validate(values, context={"checked": True})
    text = yaml.safe_dump(site.model_dump(), sort_keys=False)
    return {"values": values, "yaml": text}


def _plain(value: Any) -> Any:
    """Like `model_dump`, but with durations left as numbers."""
    if isinstance(value, BaseModel | dict):
        return {key: _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
