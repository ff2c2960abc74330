"""Defines the keys of `rota.yaml`, reads the file into `Settings`, and writes those back."""

import re
from typing import Annotated, Any, Literal

import msgspec
import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    create_model,
    model_validator,
)

from rota.config import cross_checks, error_messages
from rota.config.presets import PRESETS, with_preset
from rota.config.sections import job_kinds, ordering
from rota.config.sections import queues as placement
from rota.config.value_types import (
    Count,
    Duration,
    FullPath,
    Interval,
    Members,
    Name,
    OrEmptyDict,
    OrEmptyList,
    PositiveDuration,
    SchemaHint,
    Section,
    ShellLine,
    Size,
    between,
    one_of,
)
from rota.config.yaml_document import Document
from rota.model import dialects
from rota.model.errors import Invalid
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


def _hook_source(source: str) -> str:
    if not re.fullmatch(r"(/[^\0]+|[\w.]+):\w+", source):
        raise Invalid("expected /full/path/of/file.py:function or module:function")
    return source


def _upload_size(size: int) -> int:
    if not 0 < size <= (most := WebSettings().max_upload):
        raise Invalid(f"it must be above 0, and at most {format_size(most)}")
    return size


def _history_duration(seconds: float) -> float:
    """A slip such as `6m` for six months would delete nearly all accounting records."""
    if seconds < 3600:
        raise Invalid("it must be at least 1h, such as 180d; leave it out to keep history for ever")
    return seconds


class _Scheduler(Section):
    look_ahead: Annotated[Duration, between(0, 10)] = SchedulerSettings().look_ahead
    host_grace: PositiveDuration = SchedulerSettings().host_grace
    slot_search: Literal["auto", "upward", "downward", "bisection"] = "auto"
    record: FullPath | None = None
    first_job_id: Count = 1
    idle_stop: Duration = SchedulerSettings().idle_stop
    close_after: Annotated[int, Field(ge=0, lt=2**31)] = SchedulerSettings().close_after


class _Jobs(Section):
    kill_grace: Duration = JobSettings().kill_grace
    tell_waste_after: Duration = JobSettings().tell_waste_after
    script_timeout: PositiveDuration = JobSettings().script_timeout
    submit_hook: Annotated[str, AfterValidator(_hook_source)] | None = None
    mailer: ShellLine | None = None


class _Sensor(Section):
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    interval: Interval = Sensor("").interval
    timeout: PositiveDuration = Sensor("").timeout


class _Execution(Section):
    sample_interval: Interval = ExecutionSettings().sample_interval
    cgroups: bool = ExecutionSettings().cgroups
    reprioritize: bool = ExecutionSettings().reprioritize
    scratch: FullPath | None = None
    sensors: Annotated[list[_Sensor], OrEmptyList] = []
    container: job_kinds.ContainerWrapper | None = None
    vm_launcher: job_kinds.CommandWords | None = None


class _Ray(Section):
    leases: Literal["auto", "whole", "on_demand"] = "auto"
    idle_timeout: PositiveDuration = RaySettings().idle_timeout


class _Web(Section):
    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] = WebSettings().host
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    certificate: FullPath | None = None
    private_key: FullPath | None = None
    max_upload: Annotated[Size, AfterValidator(_upload_size)] = WebSettings().max_upload
    cpus: Annotated[int, Field(ge=1, le=10**6)] = WebSettings().cpus

    @model_validator(mode="after")
    def _has_key_only_for_certificate(self) -> "_Web":
        if self.private_key and not self.certificate:
            raise Invalid("a private_key needs a certificate")
        return self


class _Retention(Section):
    history: Annotated[Duration, AfterValidator(_history_duration)] | None = None
    logs: PositiveDuration = RetentionSettings().logs
    snapshots: PositiveDuration = RetentionSettings().snapshots


class _CoreSections(Section):
    preset: Annotated[str, one_of("preset", PRESETS), SchemaHint(enum=list(PRESETS))] | None = None
    scheduler: _Scheduler = _Scheduler()
    jobs: _Jobs = _Jobs()
    execution: _Execution = _Execution()
    ray: _Ray = _Ray()
    web: _Web = _Web()
    retention: _Retention = _Retention()
    queues: Annotated[dict[placement.Word, placement.Queue], Field(min_length=1)] = {
        DEFAULT_QUEUE: placement.Queue()
    }
    host_groups: Annotated[dict[placement.Word, placement.Patterns], OrEmptyDict] = {}
    resources: Annotated[dict[placement.Word, placement.Resource], OrEmptyDict] = {}
    parallel_environments: Annotated[
        dict[placement.Word, placement.ParallelEnvironment], OrEmptyDict
    ] = {
        "smp": placement.ParallelEnvironment(allocation=ONE_HOST),
        "mpi": placement.ParallelEnvironment(),
    }
    checkpoints: Annotated[dict[Name, job_kinds.CheckpointEnvironment], OrEmptyDict] = {}
    quotas: Annotated[list[placement.Quota], OrEmptyList] = []
    calendars: Annotated[dict[placement.Word, placement.Calendar], OrEmptyDict] = {}
    load: placement.Load = placement.Load()
    backfill: placement.Backfill = placement.Backfill()
    order: ordering.Order = ordering.Order()
    shares: ordering.Shares = ordering.Shares()
    tickets: ordering.Tickets = ordering.Tickets()
    urgency: ordering.Urgency = ordering.Urgency()
    caps: ordering.Caps = ordering.Caps()
    access: ordering.Access = ordering.Access()
    groups: Annotated[dict[Name, Members], OrEmptyDict] = {}
    users: Annotated[dict[Name, ordering.User], OrEmptyDict] = {}
    departments: Annotated[dict[Name, ordering.Department], OrEmptyDict] = {}
    projects: Annotated[dict[Name, ordering.Project], OrEmptyDict] = {}


def _with_dialect_sections() -> type[Section]:
    fields: dict[str, Any] = {}
    for dialect in dialects.DIALECTS.values():
        section = dialects.hook(dialect, "settings_section").SECTION
        fields[dialect] = section, section()
    return create_model("SiteFile", __base__=_CoreSections, **fields)


SiteFile = _with_dialect_sections()


def read_settings(content: bytes, name: str) -> Settings:
    """Raises `Invalid` with a line for each mistake. `name` is the file's name, for those lines."""
    document = Document(content, name)
    try:
        site = SiteFile.model_validate(with_preset(document.value))
    except ValidationError as error:
        lines = (error_messages.describe_error(document, SiteFile, each) for each in error.errors())
        raise Invalid("\n".join(lines)) from None
    settings = msgspec.convert(_plain(site), Settings)
    if mistakes := list(cross_checks.mistakes(settings)):
        raise Invalid("\n".join(error_messages.with_place(document, *each) for each in mistakes))
    return settings


def export_settings(settings: Settings) -> dict[str, Any]:
    """Returns every key, as `values` for JSON and as `yaml` that reads back the same."""
    values = msgspec.json.decode(msgspec.json.encode(settings))
    site = SiteFile.model_validate(values, context={"checked": True})
    text = yaml.safe_dump(site.model_dump(), sort_keys=False)
    return {"values": values, "yaml": text}


def _plain(value: Any) -> Any:
    """Works like `model_dump`, but leaves durations and sizes as numbers."""
    if isinstance(value, BaseModel | dict):
        return {key: _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
