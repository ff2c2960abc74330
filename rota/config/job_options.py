"""The parts of requests that describe a job."""

from typing import Annotated, ClassVar, Literal

from pydantic import (
    AfterValidator,
    Field,
)

from rota.dialects.gridengine.hooks.stored_options import check_origin
from rota.protocol.request_fields import (
    Axis,
    Count,
    Hosts,
    Id,
    Limit,
    Many,
    Model,
    Moment,
    Name,
    Paths,
    Pattern,
    PositiveCount,
    Raw,
    Side,
    Text,
    Token,
    Variables,
    Wants,
    check_address,
    check_array,
    check_gpus,
    check_queues,
)


class Alterable(Model):
    """The options that `alter` shares with `submit`. Durations and sizes are numbers here."""

    name: Name | None = None
    cpus: PositiveCount = 1
    gpus: Annotated[float, Field(ge=0, lt=2**31), AfterValidator(check_gpus)] = 0
    gpu_type: Pattern | None = None
    memory: Annotated[int, Field(ge=0, lt=2**60)] = 0
    time: Limit | None = None
    cpu_time: Limit | None = None
    soft_time: Limit | None = None
    soft_cpu_time: Limit | None = None
    soft_memory: Annotated[int, Field(gt=0, lt=2**60)] | None = None
    signal: (
        Annotated[tuple[Annotated[int, Field(ge=1, le=31)], Limit], Field(strict=False)] | None
    ) = None
    queue: Annotated[Text, Field(max_length=65536), AfterValidator(check_queues)] = ""
    resource: Wants = []
    prefer: Wants = []
    host: Hosts = []
    exclude_host: Hosts = []
    hosts: PositiveCount = 1
    pe: Pattern | None = None
    slots: Annotated[tuple[PositiveCount, PositiveCount], Field(strict=False)] | None = None
    slot_memory: Annotated[int, Field(ge=0, lt=2**60)] = 0
    reservation: Count | None = None
    project: Name | None = None
    priority: Annotated[int, Field(ge=-1023, le=1024)] = 0
    max_running: PositiveCount | None = None
    retries: Count = 0
    job_share: Count = 0
    override_tickets: Count = 0
    deadline: Moment | None = None
    at: Moment | None = None


class Options(Alterable):
    array: Annotated[Text, AfterValidator(check_array)] | None = None
    after: Many[Id] = []
    after_any: Many[Id] = []
    after_each: Many[Id] = []
    after_each_end: Many[Id] = []
    bind: bool = False
    hold: bool = False
    now: bool = False
    stdout: Raw | None = None
    stderr: Raw | None = None

    stage_in: Paths = []
    stage_out: Paths = []
    encrypt: Paths = []
    each_host: bool = False
    checkpoint: Name | None = None
    defer: Moment | None = None
    defer_window: Limit = 1.0
    defer_lead: Limit = 60.0
    container: Raw | None = None
    java: bool = False
    class_path: Paths = []
    vm: Literal["disk", "kernel"] | None = None
    tool: Raw | None = None
    tool_first: bool = False
    ray: bool = False
    sweep: Annotated[Many[Axis], Field(max_length=64)] = []

    OF_KINDS: ClassVar = frozenset({
        "stage_in", "stage_out", "encrypt", "each_host", "checkpoint", "defer", "defer_window",
        "defer_lead", "container", "java", "class_path", "vm", "tool", "tool_first", "ray",
    })  # fmt: skip


class Interaction(Model):
    channel: Token
    size: Annotated[tuple[Side, Side], Field(strict=False)] | None


class Extras(Model):
    """What only a job with Grid Engine's options has."""

    origin: Annotated[Text, AfterValidator(check_origin)]
    variables: Variables
    stdin: Raw | None
    notify: bool
    rerunnable: bool
    mail_on: Annotated[str, Field(pattern="^[abes]*$")]
    mail_to: Many[Annotated[Name, AfterValidator(check_address)]]


class NewLaunch(Model):
    command: Annotated[Many[Raw], Field(min_length=1)]
    interpreter: Many[Raw]
    cwd: Raw
    stdout: Raw | None
    stderr: Raw | None
    gridengine: Extras


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
