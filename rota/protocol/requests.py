"""The requests that a gateway takes. This is the edge: nothing behind it checks values again."""

from contextlib import suppress
from io import BytesIO
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
)

from rota.config.job_options import Alterable, Extras, Interaction, NewLaunch, Options
from rota.model.errors import Invalid
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol.framing import MOST_JOBS
from rota.protocol.request_fields import (
    Count,
    Glob,
    Id,
    Many,
    Model,
    Name,
    PositiveCount,
    Raw,
    State,
    Text,
    Token,
    Variables,
    Word,
)

TASK_PAGE = 5000
_MOST_MISTAKES = 10_000  # to list more would take seconds


class Records(Model):
    since: float = 0.0
    until: float | None = None
    users: Many[Text] = []
    projects: Many[Text] = []
    queues: Many[Text] = []

    @property
    def scope(self) -> Scope:
        return Scope(**self.model_dump())


class Selectors(Model):
    ids: Many[Id] | None = None
    users: Many[Text] = []
    names: Many[Glob] = []
    states: Many[State] = []
    mine: bool = False
    all: bool = False
    ended_after: float = 0.0

    def selection(self, caller: str) -> Selection:
        users = [*self.users, caller] if self.mine else self.users
        return Selection(self.ids, users, self.names, self.states, self.all, self.ended_after)


class SubmitRequest(Model):
    """With an interpreter, the frame's payload is the script."""

    op: Literal["submit"]
    token: Token
    command: Annotated[Many[Raw], Field(min_length=1)]
    interpreter: Many[Raw] = []
    cwd: Raw
    environment: Variables
    umask: Annotated[int, Field(ge=0, le=0o777)]
    options: Options
    must_fit: bool = True
    dry_run: bool = False
    gridengine: Extras | None = None
    terminal: Interaction | None = None
    attachments: dict[Word, Count] = {}  # their sizes; they follow the script in the payload
    snapshot: Raw | None = None
    makes_log_folder: bool = False
    is_native: bool = False  # as in a Launch, like the next
    filled_variables: Many[Raw] = []


class SubmitManyRequest(Model):
    """The frame's payload is that of each job in turn."""

    op: Literal["submit_many"]
    token: Token
    jobs: Annotated[Many[SubmitRequest], Field(min_length=1, max_length=MOST_JOBS)]
    sizes: Many[Count]

    def payloads(self, whole: bytes) -> list[bytes]:
        if len(self.sizes) != len(self.jobs) or sum(self.sizes) != len(whole):
            raise Invalid("sizes: they must divide the request's data among its jobs")
        if any(job.dry_run for job in self.jobs):
            raise Invalid("dry_run: it is for one job at a time")
        file = BytesIO(whole)
        return [file.read(size) for size in self.sizes]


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
    dependencies: dict[Literal["after_any", "after_each_end"], Many[Id]] = {}
    interpreter: Many[Raw] = []  # of that job's new script, which is the frame's payload


class ScriptsRequest(Model):
    """For the scripts that a requeue of the caller's own jobs would run."""

    op: Literal["scripts"]
    select: Selectors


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
    states: Many[State] = []
    skip: Annotated[int, Field(ge=0, lt=2**62)] = 0
    most: Annotated[int, Field(ge=1, le=TASK_PAGE)] = TASK_PAGE


class PanoramaRequest(Model):
    op: Literal["panorama"]
    parts: Many[
        Literal[
            "tasks", "jobs", "job_tasks", "names", "use", "usage", "waits", "timeline", "efficiency"
        ]
    ]
    period: Annotated[float, Field(ge=1, le=2**31)] = 3600.0
    since: Annotated[float, Field(ge=0)] | None = None  # in place of `period`
    until: Annotated[float, Field(ge=0)] | None = None
    text: Glob = ""
    state: State | None = None
    host: Name | None = None  # the only one on the timeline
    id: Id | None = None  # the array whose tasks `job_tasks` lists
    page: Annotated[int, Field(ge=1, lt=2**31)] = 1  # of `jobs` or `job_tasks`
    sort: (
        Literal["id", "name", "user", "state", "cpus", "time", "efficiency", "max_rss", "reason"]
        | None
    ) = None
    reverse: bool = False


class CurveRequest(Model):
    op: Literal["curve"]
    id: Id


class EventsRequest(Model):
    op: Literal["events"]
    place: Annotated[int, Field(ge=0, lt=2**63)] | None
    follow: bool


class LatestRequest(Model):
    op: Literal["latest"]


class TokenRequest(Model):
    op: Literal["token"]
    revoke: bool = False
    user: Name | None = None


class WaitRequest(Model):
    op: Literal["wait"]
    ids: Many[Id]
    timeout: Annotated[float, Field(ge=0, le=60)]


class UsageRequest(Model):
    op: Literal["usage"]
    by: Literal["user", "project", "queue"]
    only: Records = Records()


class HistoryRequest(Model):
    op: Literal["history"]
    since: float
    after: Annotated[int, Field(ge=0, lt=2**63)]
    job: Glob | None = None


class EfficiencyRequest(Model):
    op: Literal["efficiency"]
    select: Selectors
    by: Literal["job", "user", "project", "cluster"]
    only: Records = Records()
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
    ids: Many[Annotated[int, Field(ge=0, lt=2**63)]] = []
    names: Many[Glob] = []
    users: Many[Text] = []
    ended: bool = False
    bare: bool = False
    detailed: bool = False
    successors: bool = False
    ranked: bool = False
    sampled: bool = False


class SuitableRequest(Model):
    op: Literal["suitable"]
    options: Alterable
    users: Many[Name]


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
    patterns: Annotated[Many[Name], Field(min_length=1)]
    reason: Annotated[Text, Field(max_length=1024)] = ""


class ReserveRequest(Model):
    op: Literal["reserve"]
    token: Token
    options: Alterable
    users: Many[Name] = []
    excluded_users: Many[Name] = []


class UnreserveRequest(Model):
    op: Literal["unreserve"]
    token: Token
    ids: Many[PositiveCount]


class SettingsRequest(Model):
    op: Literal["settings"]


class OutputRequest(Model):
    op: Literal["output"]
    id: Id
    stream: Literal["stdout", "stderr", "result_file"]
    position: Annotated[int, Field(gt=-(2**63), lt=2**63)]
    since: float


class CarryRequest(Model):
    """The frame's payload is for the porter of the job's files."""

    op: Literal["carry"]
    id: Id
    attempt: Annotated[int, Field(ge=0, lt=2**63)] | None = None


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
    | SubmitManyRequest
    | ControlRequest
    | AlterRequest
    | JobsRequest
    | ScriptsRequest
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
    | PanoramaRequest
    | CurveRequest
    | EventsRequest
    | TokenRequest
)
Request = DeskRequest | OutputRequest | CarryRequest | DeliverRequest | ListenRequest | CallRequest
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="op")])


def read_request(message: dict[str, Any]) -> Request:
    encoding = _known_encoding(message.pop("encoding", "utf-8"))
    try:
        return _REQUEST.validate_python(message, context=encoding)
    except ValidationError as error:
        if error.error_count() > _MOST_MISTAKES:
            raise Invalid(f"the request has {error.error_count():,} mistakes") from None
        first = error.errors()[0]
        if first["type"] == "value_error":
            raise Invalid(str(first["ctx"]["error"])) from None
        place = ".".join(map(str, first["loc"][1:])) or "request"
        raise Invalid(f"{place}: {first['msg']}") from None


def _known_encoding(name: Any) -> str:
    """That of a locale writes ASCII as ASCII."""
    with suppress(LookupError, TypeError, ValueError):
        if "/ \\\n=+".encode(name, "surrogateescape") == b"/ \\\n=+":
            return str(name)
    raise Invalid(f"encoding: {name!r:.40} is not that of a locale")
