"""The requests that a gateway takes. This is the edge: nothing behind it checks values again."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
)

from rota.config.request_values import (
    Axis,
    Count,
    Id,
    Limit,
    Model,
    Name,
    Paths,
    Pattern,
    PositiveCount,
    Raw,
    Side,
    Text,
    Token,
    Wants,
    Word,
    check_address,
    check_gpus,
    check_queues,
    check_state,
)
from rota.model.errors import Invalid
from rota.model.ids import TaskIds
from rota.model.views import Selection
from rota.policies.efficiency import Thresholds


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

    stage_in: Paths = []
    stage_out: Paths = []
    encrypt: Paths = []
    each_host: bool = False
    checkpoint: Name | None = None
    defer: Annotated[float, Field(ge=0, lt=2**37)] | None = None
    defer_window: Limit = 1.0
    defer_lead: Limit = 60.0
    container: Raw | None = None
    java: bool = False
    class_path: Paths = []
    vm: Literal["disk", "kernel"] | None = None
    tool: Raw | None = None
    tool_first: bool = False
    ray: bool = False
    sweep: Annotated[list[Axis], Field(max_length=64)] = []

    OF_KINDS: ClassVar = frozenset({
        "stage_in", "stage_out", "encrypt", "each_host", "checkpoint", "defer", "defer_window",
        "defer_lead", "container", "java", "class_path", "vm", "tool", "tool_first", "ray",
    })  # fmt: skip


class Interaction(Model):
    channel: Token
    size: Annotated[tuple[Side, Side], Field(strict=False)] | None


class Selectors(Model):
    ids: list[Id] | None = None
    users: list[Text] = []
    names: list[Text] = []
    states: list[Annotated[str, AfterValidator(check_state)]] = []
    mine: bool = False
    all: bool = False

    def selection(self, caller: str) -> Selection:
        users = [*self.users, caller] if self.mine else self.users
        return Selection(self.ids, users, self.names, self.states, self.all)


class Extras(Model):
    """What only a job with Grid Engine's options has."""

    origin: str
    variables: dict[Raw, Raw]
    stdin: Raw | None
    notify: bool
    rerunnable: bool
    mail_on: Annotated[str, Field(pattern="^[abes]*$")]
    mail_to: list[Annotated[Name, AfterValidator(check_address)]]


class NewLaunch(Model):
    command: Annotated[list[Raw], Field(min_length=1)]
    interpreter: list[Raw]
    cwd: Raw
    stdout: Raw | None
    stderr: Raw | None
    gridengine: Extras


class SubmitRequest(Model):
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
    terminal: Interaction | None = None
    attachments: dict[Word, Count] = {}  # their sizes; they follow the script in the payload
    snapshot: Raw | None = None
    makes_log_folder: bool = False


class ControlRequest(Model):
    op: Literal["cancel", "hold", "release", "requeue", "suspend", "resume"]
    token: Token
    select: Selectors


class AlterRequest(Model):
    op: Literal["alter"]
    token: Token
    select: Selectors
    options: Alterable
    first: bool = False
    must_fit: bool = True
    launch: NewLaunch | None = None  # of the one job that is selected
    dependencies: dict[Literal["after_any", "after_each_end"], list[Id]] = {}


class JobsRequest(Model):
    op: Literal["jobs"]
    select: Selectors


class ShowRequest(Model):
    op: Literal["show"]
    id: Id


class StartedRequest(Model):
    op: Literal["started"]
    id: Id


class TaskRowsRequest(Model):
    op: Literal["task_rows"]
    id: Id
    states: list[Annotated[str, AfterValidator(check_state)]] = []
    skip: Annotated[int, Field(ge=0, lt=2**62)] = 0


class LatestRequest(Model):
    op: Literal["latest"]


class TokenRequest(Model):
    op: Literal["token"]
    revoke: bool = False
    user: Name | None = None


class WaitRequest(Model):
    op: Literal["wait"]
    ids: list[Id]
    timeout: Annotated[float, Field(ge=0, le=60)]


class UsageRequest(Model):
    op: Literal["usage"]
    by: Literal["user", "project", "queue"]


class HistoryRequest(Model):
    op: Literal["history"]
    since: float
    after: Annotated[int, Field(ge=0, lt=2**63)]
    job: Text | None = None


class EfficiencyRequest(Model):
    op: Literal["efficiency"]
    select: Selectors
    by: Literal["job", "user", "project", "cluster"]
    below: Annotated[float, Field(ge=0)] = Thresholds().below
    above: Annotated[float, Field(ge=0)] = Thresholds().above


class ChargeRequest(Model):
    op: Literal["charge"]
    id: Id
    pid: PositiveCount | None = None
    cpus: Annotated[float, Field(ge=0, le=10**6)] = 0.0


class SharesRequest(Model):
    op: Literal["shares"]


class ResetRequest(Model):
    op: Literal["reset"]
    token: Token
    path: Text


class ApplyRequest(Model):
    """The frame's payload is the file."""

    op: Literal["apply"]
    token: Token
    file: Text


class CloseRequest(Model):
    op: Literal["close"]
    token: Token
    kill: bool
    only_here: bool = False


class StatusRequest(Model):
    op: Literal["status"]


class HostsRequest(Model):
    op: Literal["hosts"]


class WhyRequest(Model):
    op: Literal["why"]
    id: Id


class ViewRequest(Model):
    op: Literal["queues", "resources", "quotas", "reservations", "cycles", "vocabulary"]


class TasksRequest(Model):
    op: Literal["tasks"]
    ids: list[Annotated[int, Field(ge=0, lt=2**63)]] = []
    names: list[Text] = []
    users: list[Text] = []
    ended: bool = False
    detailed: bool = False
    successors: bool = False
    ranked: bool = False
    sampled: bool = False


class SuitableRequest(Model):
    op: Literal["suitable"]
    options: Alterable
    users: list[Name]


class CopyRequest(Model):
    op: Literal["copy"]
    token: Token
    id: Id
    hold: bool


class OperateRequest(Model):
    op: Literal["operate"]
    token: Token
    kind: Literal["disabled", "suspended", "error", "drained"]
    is_on: bool
    patterns: Annotated[list[Name], Field(min_length=1)]
    reason: Annotated[Text, Field(max_length=1024)] = ""


class ReserveRequest(Model):
    op: Literal["reserve"]
    token: Token
    options: Alterable
    users: list[Name] = []
    excluded_users: list[Name] = []


class UnreserveRequest(Model):
    op: Literal["unreserve"]
    token: Token
    ids: list[PositiveCount]


class SettingsRequest(Model):
    op: Literal["settings"]


class OutputRequest(Model):
    op: Literal["output"]
    id: Id
    stream: Literal["stdout", "stderr", "result_file"]
    position: Annotated[int, Field(ge=0, lt=2**63)]
    since: float


class CarryRequest(Model):
    """The frame's payload is for the porter of the job's files."""

    op: Literal["carry"]
    id: Id


class DeliverRequest(Model):
    op: Literal["deliver"]
    token: Token
    id: Id
    position: Annotated[int, Field(ge=0, lt=2**63)]


class ListenRequest(Model):
    op: Literal["listen"]
    channel: Token


class CallRequest(Model):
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
    | TaskRowsRequest
    | LatestRequest
    | TokenRequest
)
Request = DeskRequest | OutputRequest | CarryRequest | DeliverRequest | ListenRequest | CallRequest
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
