"""The requests that a gateway takes. This is the edge: nothing behind it checks values again."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from rota.model.errors import Invalid, suggestion
from rota.model.ids import TaskIds, parse_id
from rota.model.jobs import Target
from rota.model.patterns import patterns_in
from rota.model.states import LABELS
from rota.model.views import Selection
from rota.policies.efficiency import Thresholds


def _raw(text: object) -> bytes:
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("expected text with no NUL character")
    return os.fsencode(text)


def _target(text: object) -> Target:
    return Target(*parse_id(str(text)))


def _state(label: str) -> str:
    if label not in LABELS:
        raise ValueError(f'there is no state "{label}"{suggestion(label, LABELS)}')
    return label


def _gpus(amount: float) -> float:
    if amount == int(amount):
        return int(amount)
    if not 0.001 <= amount < 1:
        raise ValueError(f"GPUs come whole, or as one part from 0.001 to 0.999, and not {amount}")
    return round(amount, 3)


def _expression(text: str) -> str:
    patterns_in(text)
    return text


def _queues(text: str) -> str:
    for entry in text.split(",") if text else ():
        queue, at, hosts = entry.partition("@")
        patterns_in(queue or "*" * bool(at))
        patterns_in(hosts if at else "*")
    return text


def _address(text: str) -> str:
    """Some mailers take a path or a pipe in its place, and the mailer may be root."""
    if not re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", text):
        raise ValueError(f"{text!r} is not a mail address")
    return text


def _readable(text: object) -> object:
    return os.fsencode(text).decode(errors="replace") if isinstance(text, str) else text


Raw = Annotated[bytes, PlainValidator(_raw)]
Id = Annotated[Target, PlainValidator(_target)]
Text = Annotated[str, BeforeValidator(_readable)]
Name = Annotated[str, Field(min_length=1, max_length=512), BeforeValidator(_readable)]
Token = Annotated[str, Field(min_length=1, max_length=128)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Limit = Annotated[float, Field(gt=0, lt=2**37)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**31)]
Pattern = Annotated[Name, AfterValidator(_expression)]
Wants = Annotated[list[Annotated[tuple[Name, Name], Field(strict=False)]], Field(max_length=256)]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Alterable(_Model):
    """The options that `alter` shares with `submit`. Durations and sizes are numbers here."""

    name: Name | None = None
    cpus: PositiveCount = 1
    gpus: Annotated[float, Field(ge=0, lt=2**31), AfterValidator(_gpus)] = 0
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
    queue: Annotated[Text, Field(max_length=65536), AfterValidator(_queues)] = ""
    resource: Wants = []
    prefer: Wants = []
    host: Annotated[list[Pattern], Field(max_length=100_000)] = []
    exclude_host: Annotated[list[Pattern], Field(max_length=100_000)] = []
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
    deadline: Annotated[float, Field(ge=0, lt=2**37)] | None = None
    at: Annotated[float, Field(ge=0, lt=2**37)] | None = None


class Options(Alterable):
    array: Annotated[str, AfterValidator(lambda text: str(TaskIds.parse(text)))] | None = None
    after: list[Id] = []
    after_any: list[Id] = []
    after_each: list[Id] = []
    after_each_end: list[Id] = []
    bind: bool = False
    hold: bool = False
    now: bool = False
    stdout: Raw | None = None
    stderr: Raw | None = None


class Selectors(_Model):
    ids: list[Id] | None = None
    users: list[Text] = []
    names: list[Text] = []
    states: list[Annotated[str, AfterValidator(_state)]] = []
    mine: bool = False
    all: bool = False

    def selection(self, caller: str) -> Selection:
        users = [*self.users, caller] if self.mine else self.users
        return Selection(self.ids, users, self.names, self.states, self.all)


class Extras(_Model):
    """What only a job with Grid Engine's options has."""

    origin: str
    variables: dict[Raw, Raw]
    stdin: Raw | None
    notify: bool
    rerunnable: bool
    mail_on: Annotated[str, Field(pattern="^[abes]*$")]
    mail_to: list[Annotated[Name, AfterValidator(_address)]]


class NewLaunch(_Model):
    command: Annotated[list[Raw], Field(min_length=1)]
    interpreter: list[Raw]
    cwd: Raw
    stdout: Raw | None
    stderr: Raw | None
    gridengine: Extras


class SubmitRequest(_Model):
    """With an interpreter, the frame's payload is the script."""

    op: Literal["submit"]
    token: Token
    command: Annotated[list[Raw], Field(min_length=1)]
    interpreter: list[Raw] = []
    cwd: Raw
    environment: dict[Raw, Raw]
    umask: Annotated[int, Field(ge=0, le=0o777)]
    options: Options
    must_fit: bool = True
    dry_run: bool = False
    gridengine: Extras | None = None


class ControlRequest(_Model):
    op: Literal["cancel", "hold", "release", "requeue", "suspend", "resume"]
    token: Token
    select: Selectors


class AlterRequest(_Model):
    op: Literal["alter"]
    token: Token
    select: Selectors
    options: Alterable
    first: bool = False
    must_fit: bool = True
    launch: NewLaunch | None = None  # of the one job that is selected
    dependencies: dict[Literal["after_any", "after_each_end"], list[Id]] = {}


class JobsRequest(_Model):
    op: Literal["jobs"]
    select: Selectors


class ShowRequest(_Model):
    op: Literal["show"]
    id: Id


class StartedRequest(_Model):
    op: Literal["started"]
    id: Id


class WaitRequest(_Model):
    op: Literal["wait"]
    ids: list[Id]
    timeout: Annotated[float, Field(ge=0, le=60)]


class UsageRequest(_Model):
    op: Literal["usage"]
    by: Literal["user", "project", "queue"]


class HistoryRequest(_Model):
    op: Literal["history"]
    since: float
    after: Annotated[int, Field(ge=0, lt=2**63)]
    job: Text | None = None


class EfficiencyRequest(_Model):
    op: Literal["efficiency"]
    select: Selectors
    by: Literal["job", "user", "project", "cluster"]
    below: Annotated[float, Field(ge=0)] = Thresholds().below
    above: Annotated[float, Field(ge=0)] = Thresholds().above


class ChargeRequest(_Model):
    op: Literal["charge"]
    id: Id
    pid: PositiveCount | None = None
    cpus: Annotated[float, Field(ge=0, le=10**6)] = 0.0


class SharesRequest(_Model):
    op: Literal["shares"]


class ResetRequest(_Model):
    op: Literal["reset"]
    token: Token
    path: Text


class ApplyRequest(_Model):
    """The frame's payload is the file."""

    op: Literal["apply"]
    token: Token
    file: Text


class CloseRequest(_Model):
    op: Literal["close"]
    token: Token
    kill: bool
    only_here: bool = False


class StatusRequest(_Model):
    op: Literal["status"]


class HostsRequest(_Model):
    op: Literal["hosts"]


class WhyRequest(_Model):
    op: Literal["why"]
    id: Id


class ViewRequest(_Model):
    op: Literal["queues", "resources", "quotas", "reservations", "cycles", "vocabulary"]


class TasksRequest(_Model):
    op: Literal["tasks"]
    ids: list[Annotated[int, Field(ge=0, lt=2**63)]] = []
    names: list[Text] = []
    users: list[Text] = []
    ended: bool = False
    detailed: bool = False
    successors: bool = False
    ranked: bool = False
    sampled: bool = False


class SuitableRequest(_Model):
    op: Literal["suitable"]
    options: Alterable
    users: list[Name]


class CopyRequest(_Model):
    op: Literal["copy"]
    token: Token
    id: Id
    hold: bool


class OperateRequest(_Model):
    op: Literal["operate"]
    token: Token
    kind: Literal["disabled", "suspended", "error", "drained"]
    is_on: bool
    patterns: Annotated[list[Name], Field(min_length=1)]
    reason: Annotated[Text, Field(max_length=1024)] = ""


class ReserveRequest(_Model):
    op: Literal["reserve"]
    token: Token
    options: Alterable
    users: list[Name] = []
    excluded_users: list[Name] = []


class UnreserveRequest(_Model):
    op: Literal["unreserve"]
    token: Token
    ids: list[PositiveCount]


class SettingsRequest(_Model):
    op: Literal["settings"]


class OutputRequest(_Model):
    op: Literal["output"]
    id: Id
    stream: Literal["stdout", "stderr"]
    position: Annotated[int, Field(ge=0, lt=2**63)]
    since: float


class ListenRequest(_Model):
    op: Literal["listen"]
    channel: Token


class CallRequest(_Model):
    op: Literal["call"]
    host: Name
    channel: Token


DeskRequest = (
    SubmitRequest
    | ControlRequest
    | AlterRequest
    | JobsRequest
    | ShowRequest
    | StartedRequest
    | WaitRequest
    | UsageRequest
    | HistoryRequest
    | EfficiencyRequest
    | ChargeRequest
    | SharesRequest
    | ResetRequest
    | ApplyRequest
    | CloseRequest
    | StatusRequest
    | HostsRequest
    | WhyRequest
    | TasksRequest
    | SuitableRequest
    | CopyRequest
    | ViewRequest
    | OperateRequest
    | ReserveRequest
    | UnreserveRequest
    | SettingsRequest
)
Request = DeskRequest | OutputRequest | ListenRequest | CallRequest
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="op")])


def read_request(message: dict[str, Any]) -> Request:
    try:
        return _REQUEST.validate_python(message)
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "value_error":
            raise Invalid(str(first["ctx"]["error"])) from None
        place = ".".join(map(str, first["loc"][1:])) or "request"
        raise Invalid(f"{place}: {first['msg']}") from None
