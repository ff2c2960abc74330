"""Defines the keys of `rota.yaml`, reads the file into `Settings`, and writes those back."""

import re
import shlex
from typing import Annotated, Any, Literal

import msgspec
import yaml
from pydantic import AfterValidator, Field, ValidationError, create_model, model_validator

from rota.config import cross_checks, error_messages
from rota.config.presets import PRESETS, with_preset
from rota.config.sections import ordering
from rota.config.sections import queues as placement
from rota.config.sections.webhooks import Webhook, WebhookName
from rota.config.value_types import (
    Count,
    CountOrPercentage,
    Duration,
    FullPath,
    Interval,
    Members,
    Name,
    OneOrMore,
    OrEmptyDict,
    OrEmptyList,
    PositiveDuration,
    SchemaHint,
    Section,
    ShellLine,
    Size,
    between,
    one_of,
    requiring,
)
from rota.config.yaml_document import Document
from rota.model import dialects
from rota.model.errors import Invalid
from rota.model.jobs import kinds
from rota.model.settings import site as model
from rota.model.settings.queues import DEFAULT_QUEUE, ONE_HOST
from rota.model.settings.site import Settings
from rota.model.settings.webhooks import with_urls_hidden
from rota.model.units import format_size, parse_signal

_NAMES_A_FUNCTION = requiring(
    re.compile(r"(/[^\0]+|[\w.]+):\w+").fullmatch,
    "expected /full/path/of/file.py:function or module:function",
)
_LARGEST_UPLOAD = model.WebSettings().max_upload
_UPLOAD_BOUNDS = requiring(
    lambda size: 0 < size <= _LARGEST_UPLOAD,
    f"it must be above 0, and at most {format_size(_LARGEST_UPLOAD)}",
)
# A slip such as `6m` for six months would delete nearly all accounting records.
_AT_LEAST_AN_HOUR = requiring(
    lambda seconds: seconds >= 3600,
    "it must be at least 1h, such as 180d; leave it out to keep history for ever",
)
_HAS_IMAGE = requiring(
    lambda line: "{image}" in line,
    "the command must contain {image}, as in: apptainer exec {image}",
)
_CommandWords = Annotated[ShellLine, requiring(shlex.split, "it must not be empty")]
_Signal = Annotated[str, AfterValidator(lambda word: parse_signal(word).name.removeprefix("SIG"))]
_Occasions = Annotated[list[Literal["suspend", "drain", "loss"]], OneOrMore]


class _Scheduler(Section):
    look_ahead: Annotated[Duration, between(0, 10)] = model.SchedulerSettings().look_ahead
    host_grace: PositiveDuration = model.SchedulerSettings().host_grace
    slot_search: Literal["auto", "upward", "downward", "bisection"] = "auto"
    record: FullPath | None = None
    first_job_id: Count = 1
    idle_stop: Duration = model.SchedulerSettings().idle_stop
    close_after: Annotated[int, Field(ge=0, lt=2**31)] = model.SchedulerSettings().close_after


class _IdleGpus(Section):
    warn_after: PositiveDuration
    stop_after: PositiveDuration | None = None
    stop_when: Literal["all_idle", "any_idle"] = "all_idle"

    @model_validator(mode="after")
    def _warns_before_it_stops(self) -> "_IdleGpus":
        if self.stop_after is None and self.stop_when != "all_idle":
            raise Invalid("stop_when needs stop_after")
        if self.stop_after is not None and self.stop_after <= self.warn_after:
            raise Invalid("stop_after must be longer than warn_after; both count the time idle")
        return self


class _Jobs(Section):
    kill_grace: Duration = model.JobSettings().kill_grace
    tell_waste_after: Duration = model.JobSettings().tell_waste_after
    script_timeout: PositiveDuration = model.JobSettings().script_timeout
    submit_hook: Annotated[str, _NAMES_A_FUNCTION] | None = None
    mailer: ShellLine | None = None
    idle_gpus: _IdleGpus | None = None


class _Sensor(Section):
    command: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    interval: Interval = model.Sensor("").interval
    timeout: PositiveDuration = model.Sensor("").timeout


class _Execution(Section):
    sample_interval: Interval = model.ExecutionSettings().sample_interval
    cgroups: bool = model.ExecutionSettings().cgroups
    processes_per_cpu: Annotated[Count, Field(ge=16)] = model.ExecutionSettings().processes_per_cpu
    reprioritize: bool = model.ExecutionSettings().reprioritize
    scratch: FullPath | None = None
    sensors: Annotated[list[_Sensor], OrEmptyList] = []
    container: Annotated[_CommandWords, _HAS_IMAGE] | None = None
    vm_launcher: _CommandWords | None = None


class _CheckpointEnvironment(Section):
    signal: _Signal | None = None
    command: ShellLine | None = None
    migrate_command: ShellLine | None = None
    restart_command: ShellLine | None = None
    clean_command: ShellLine | None = None
    interval: PositiveDuration | None = None
    when: _Occasions = ["suspend", "drain", "loss"]
    grace: Duration = kinds.CheckpointEnvironment().grace
    folder: FullPath | None = None

    @model_validator(mode="after")
    def _has_signal_or_command(self) -> "_CheckpointEnvironment":
        if self.signal and self.command:
            raise Invalid("a checkpoint is taken by a signal or by a command; give one of them")
        if self.interval and not (self.signal or self.command):
            raise Invalid("an interval needs a signal or a command")
        return self


class _RayGuarantee(Section):
    cpus: CountOrPercentage = model.RayGuarantee().cpus
    gpus: CountOrPercentage = model.RayGuarantee().gpus


class _Ray(Section):
    leases: Literal["auto", "whole", "on_demand"] = "auto"
    guarantee: _RayGuarantee = _RayGuarantee()
    lend_idle: bool = model.RaySettings().lend_idle
    idle_timeout: PositiveDuration = model.RaySettings().idle_timeout


class _Web(Section):
    host: Annotated[str, Field(pattern=r"^[\w.:-]+$")] = model.WebSettings().host
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    certificate: FullPath | None = None
    private_key: FullPath | None = None
    max_upload: Annotated[Size, _UPLOAD_BOUNDS] = _LARGEST_UPLOAD
    cpus: Annotated[int, Field(ge=1, le=10**6)] = model.WebSettings().cpus
    https: bool | None = None
    token_lifetime: PositiveDuration | None = None
    remote_folder: FullPath | None = None

    @model_validator(mode="after")
    def _has_key_only_for_certificate(self) -> "_Web":
        if self.private_key and not self.certificate:
            raise Invalid("a private_key needs a certificate")
        if self.certificate and self.https is False:
            raise Invalid("a certificate has no use with `https: false`")
        return self


class _Retention(Section):
    history: Annotated[Duration, _AT_LEAST_AN_HOUR] | None = None
    logs: PositiveDuration = model.RetentionSettings().logs
    snapshots: PositiveDuration = model.RetentionSettings().snapshots


class _CoreSections(Section):
    preset: Annotated[str, one_of("preset", PRESETS), SchemaHint(enum=list(PRESETS))] | None = None
    scheduler: _Scheduler = _Scheduler()
    jobs: _Jobs = _Jobs()
    execution: _Execution = _Execution()
    ray: _Ray = _Ray()
    web: _Web = _Web()
    retention: _Retention = _Retention()
    webhooks: Annotated[dict[WebhookName, Webhook], OrEmptyDict] = {}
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
    checkpoints: Annotated[dict[Name, _CheckpointEnvironment], OrEmptyDict] = {}
    quotas: Annotated[list[placement.Quota], OrEmptyList] = []
    calendars: Annotated[dict[placement.Word, placement.Calendar], OrEmptyDict] = {}
    load: placement.Load = placement.Load()
    backfill: placement.Backfill = placement.Backfill()
    order: ordering.Order = ordering.Order()
    shares: ordering.Shares = ordering.Shares()
    preemption: ordering.Preemption = ordering.Preemption()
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
    for dialect in dialects.WITH_SETTINGS:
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
    """Returns every key, as `values` for JSON and as `yaml` that reads back the same.

    Every user may read the result, so the webhooks' URLs are hidden.
    """
    settings = msgspec.structs.replace(settings, webhooks=with_urls_hidden(settings.webhooks))
    values = msgspec.json.decode(msgspec.json.encode(settings))
    site = SiteFile.model_validate(values, context={"checked": True})
    text = yaml.safe_dump(site.model_dump(), sort_keys=False)
    return {"values": values, "yaml": text}


def _plain(value: Any) -> Any:
    """Works like `model_dump`, but leaves durations and sizes as numbers."""
    if isinstance(value, Section | dict):
        return {key: _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
