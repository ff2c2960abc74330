"""The table of requests that a gateway serves.

Each class is one request. Its first line gives the type of the reply, the request's name on the
wire (`op`), and who may send it (`access`). Its handler is in `rota.api.handlers`. Requests are
checked once, by `Request.read`, and nothing behind the gateway checks their values again.

A running job keeps the code of the release that started it. So the requests that rota's own
processes send from inside a job, such as `carry` and `call`, must keep their names and fields.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, ValidationError

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.jobs.steps import Step
from rota.model.priority import ShareRow
from rota.model.views import cluster, usage_keys
from rota.model.views.accounting import AccountView, HistoryRow, UsageRow
from rota.model.views.attempt_listing import AttemptPage
from rota.model.views.dashboard import DashboardView
from rota.model.views.explanations import CycleStats
from rota.model.views.job_details import JobDetails, StoredScript
from rota.model.views.listings import JobView
from rota.model.views.past_workload import PastWorkload
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol import replies
from rota.protocol.field_types import (
    AlterOptions,
    Count,
    FileName,
    Glob,
    Id,
    Identifier,
    JobOptions,
    Many,
    Model,
    Name,
    Position,
    PositiveCount,
    Raw,
    RelativePath,
    ReservationOptions,
    State,
    Text,
    Token,
    UsageKey,
    Variables,
)
from rota.protocol.framing import MOST_JOBS
from rota.protocol.shared_request_fields import (
    DialectFields,
    FilePart,
    JobSelector,
    NewLaunch,
    RecordFilter,
    RemoteFields,
    SnapshotFile,
    StepEndFields,
    StepFields,
    TerminalFields,
)

TASK_PAGE = 5000
_MOST_MISTAKES = 10_000  # Listing more would take seconds.

Reply = TypeVar("Reply")
Context = TypeVar("Context")
DependencyOption = Literal[
    "after", "after_any", "after_failure", "after_start", "after_each", "after_each_end"
]

REQUESTS: dict[str, type["Request[Any]"]] = {}  # by op
HANDLERS: dict[type, Callable[[Any, Any], Awaitable[Any]]] = {}  # by the class of the request


class Access(Enum):
    """Who may send a request. `rota.api.permissions` enforces it before the handler runs.

    Rights that depend on the jobs or the settings that a command would change are checked by the
    state machine too, in the same step that makes the change.
    """

    USER = auto()  # any user that the cluster serves
    JOB_OWNER = auto()  # the owner of the job in the request's `id`, or an operator
    JOB_ACCOUNT = auto()  # the account that the job in `id` runs as, and not an operator
    OPERATOR = auto()
    CLUSTER_OWNER = auto()  # the user who started the cluster


class Request(Model, Generic[Reply]):
    op: ClassVar[str]
    access: ClassVar[Access]
    action: ClassVar[str] = "do this"  # A refusal says "only an operator may", and then this.
    is_slow: ClassVar[bool]  # Its cost grows with the store, so a user has only a few under way.
    takes_payload: ClassVar[bool] = False

    def __init_subclass__(
        cls, op: str | None = None, access: Access | None = None, is_slow: bool = False
    ) -> None:
        if op is not None:
            if access is None or op in REQUESTS:
                raise TypeError(f"{cls.__name__} needs an access rule, and an op of its own")
            cls.op, cls.access, cls.is_slow = op, access, is_slow
            REQUESTS[op] = cls

    @classmethod
    def reply_type(cls) -> Any:
        """Returns what is in the brackets of `Request[...]`."""
        bases = (base for base in cls.__mro__ if issubclass(base, Request))
        return next(each for base in bases for each in base.__pydantic_generic_metadata__["args"])

    @classmethod
    def read(cls, fields: dict[str, Any], encoding: str = "utf-8") -> Self:
        """Checks the request's fields. Raises `Invalid` with the first mistake in them."""
        try:
            return cls.model_validate(fields, context=encoding)
        except ValidationError as error:
            if error.error_count() > _MOST_MISTAKES:
                raise Invalid(f"the request has {error.error_count():,} mistakes") from None
            first = error.errors()[0]
            if first["type"] == "value_error":
                raise Invalid(str(first["ctx"]["error"])) from None
            place = ".".join(map(str, first["loc"])) or "request"
            raise Invalid(f"{place}: {first['msg']}") from None

    @classmethod
    def handler(
        cls, function: Callable[[Self, Context], Awaitable[Reply]]
    ) -> Callable[[Self, Context], Awaitable[Reply]]:
        """Decorates the function that serves this request. mypy checks the type of its reply."""
        HANDLERS[cls] = function
        return function


# Submitting and changing jobs. A request with a `token` is safe to repeat: the same token gets the
# same answer, and changes nothing a second time.


class JobFields(Model):
    """Describes a new job. The payload has its script, if any, and then its attachments."""

    token: Token
    command: Annotated[Many[Raw], Field(min_length=1)]
    interpreter: Many[Raw] = []  # Only a job with a script has one.
    cwd: Raw
    environment: Variables
    umask: Annotated[int, Field(ge=0, le=0o777)]
    options: JobOptions
    must_fit: bool = True
    dialect: DialectFields | None = None
    terminal: TerminalFields | None = None
    attachments: dict[Identifier, Count] = {}  # their sizes
    snapshot: Raw | None = None
    makes_log_folder: bool = False
    is_native: bool = False  # `Launch` explains this field and the next.
    filled_variables: Many[Raw] = []
    remote: RemoteFields | None = None


class Submit(JobFields, Request[replies.Change], op="submit", access=Access.USER):
    """Queues a job."""

    takes_payload = True


class DryRun(JobFields, Request[replies.DryRun], op="dry_run", access=Access.USER):
    """Says where and when a job would start, and submits nothing."""

    takes_payload = True


class BatchedJob(JobFields):
    op: Literal["submit"]


class SubmitMany(Request[replies.SubmittedMany], op="submit_many", access=Access.USER):
    """Queues jobs in order, up to the first refusal. The payload has each job's in turn."""

    takes_payload = True
    token: Token
    jobs: Annotated[Many[BatchedJob], Field(min_length=1, max_length=MOST_JOBS)]
    sizes: Many[Count]


class Copy(Request[replies.Change], op="copy", access=Access.JOB_OWNER):
    """Queues a copy of a job as the caller's own."""

    token: Token
    id: Id
    hold: bool


class Alter(Request[replies.Change], op="alter", access=Access.USER):
    """Changes the options of jobs. `launch` and `interpreter` are for one job at a time."""

    takes_payload = True
    token: Token
    select: JobSelector
    options: AlterOptions
    first: bool = False
    running_too: bool = False
    must_fit: bool = True
    launch: NewLaunch | None = None
    dependencies: dict[DependencyOption, Many[Id]] = {}  # These replace those of their kinds.
    interpreter: Many[Raw] = []  # With an interpreter, the payload is the job's new script.


class Control(Request[replies.Change]):
    """The base of the requests that change the state of the selected tasks."""

    token: Token
    select: JobSelector


class Cancel(Control, op="cancel", access=Access.USER):
    """Ends the selected tasks."""


class Hold(Control, op="hold", access=Access.USER):
    """Keeps the selected tasks from starting."""


class Release(Control, op="release", access=Access.USER):
    """Lets held tasks start, and retries those in the error state."""


class Requeue(Control, op="requeue", access=Access.USER):
    """Runs the selected tasks again."""


class Suspend(Control, op="suspend", access=Access.USER):
    """Pauses running tasks."""


class Resume(Control, op="resume", access=Access.USER):
    """Lets suspended tasks continue."""


class Signal(Request[replies.Change], op="signal", access=Access.USER):
    """Sends a signal to the processes of running tasks, or only to the ranks of one step."""

    token: Token
    select: JobSelector
    signal: Annotated[int, Field(ge=1, le=31)]
    to: Literal["handlers", "command", "steps", "all"]
    step: Count | None = None


# Running steps


class StartStep(StepFields, Request[Step], op="start_step", access=Access.JOB_ACCOUNT):
    """Gives a new step its part of a running task. Raises `Busy` while other steps hold that."""

    token: Token
    id: Id


class ServeStep(Request[None], op="serve_step", access=Access.JOB_ACCOUNT):
    """Starts the process through which a step reaches one host of its task."""

    id: Id
    attempt: Position
    number: Count
    host: Name


class EndStep(StepEndFields, Request[None], op="end_step", access=Access.JOB_ACCOUNT):
    """Records how a step has ended."""

    token: Token
    id: Id
    attempt: Position
    number: Count


# Looking at jobs


class ListJobs(Request[list[JobView]], op="jobs", access=Access.USER, is_slow=True):
    """Lists jobs."""

    select: JobSelector
    grouped: bool = False  # Unless jobs are selected by id, they may come as others' `lookalikes`.


class LatestJobs(Request[list[JobView]], op="latest", access=Access.USER):
    """Lists the caller's most recent jobs."""


class ListJobsWithTasks(
    Request[replies.JobsWithTasks], op="tasks", access=Access.USER, is_slow=True
):
    """Lists jobs with a row for each running task, as other schedulers' commands show them."""

    ids: Many[Position] = []
    names: Many[Glob] = []
    users: Many[Text] = []
    ended: bool = False
    bare: bool = False
    detailed: bool = False
    successors: bool = False
    ranked: bool = False
    sampled: bool = False


class ListAttempts(Request[AttemptPage], op="attempts", access=Access.USER, is_slow=True):
    """Gives a page of jobs with their attempts. `AttemptQuery` explains most of the fields."""

    ids: Many[Id] | None = None
    users: Many[Text] = []
    names: Many[Text] = []
    projects: Many[Text] = []
    ended_after: float | None = None
    submitted_before: float | None = None
    superseded: bool = False
    steps: bool = False
    detailed: bool = False
    ranked: bool = False  # The page lists the first waiting jobs in their order.
    grouped: bool = False
    start: Annotated[tuple[Position, Position], Field(strict=False)] = (0, 0)


class ListTasks(Request[replies.TaskPage], op="task_rows", access=Access.USER, is_slow=True):
    """Gives a page of a job's tasks."""

    id: Id
    states: Many[State] = []
    skip: Annotated[int, Field(ge=0, lt=2**62)] = 0
    most: Annotated[int, Field(ge=1, le=TASK_PAGE)] = TASK_PAGE


class StartedTasks(Request[list[int]], op="started", access=Access.USER, is_slow=True):
    """Lists the ids of an array's tasks that have had an attempt."""

    id: Id


class FindNumbers(Request[list[str | None]], op="find_numbers", access=Access.USER):
    """Gives the id of the job, or of the task, that has each of these as its id or task number."""

    numbers: Many[Position]


class Show(Request[JobDetails], op="show", access=Access.USER):
    """Gives the details of a job or task."""

    id: Id


class Why(Request[replies.Why], op="why", access=Access.USER):
    """Says why a job waits, or how it ended."""

    id: Id


class UsageCurve(Request[replies.UsageCurve], op="curve", access=Access.USER):
    """Gives a task's CPU and memory use over time."""

    id: Id


class Wait(Request[replies.Waited], op="wait", access=Access.USER):
    """Waits up to `timeout` seconds for jobs to end, and lists them."""

    ids: Many[Id]
    timeout: Annotated[float, Field(ge=0, le=60)]


class Scripts(Request[list[StoredScript]], op="scripts", access=Access.USER, is_slow=True):
    """Gives the scripts that a requeue of the caller's own jobs would run."""

    select: JobSelector


class Script(Request[replies.WithPayload[None]], op="script", access=Access.JOB_OWNER):
    """Gives a job's script, as it was submitted, in the payload."""

    id: Id


class Events(Request[replies.EventPage], op="events", access=Access.USER):
    """Gives the changes of state after `place`. With `follow`, it waits a while for some."""

    place: Position | None
    follow: bool
    audit: bool = False  # only the audit records


# Accounting


class Usage(Request[list[UsageRow]], op="usage", access=Access.USER, is_slow=True):
    """Sums up what jobs have used."""

    by: Annotated[Many[UsageKey], Field(min_length=1, max_length=len(usage_keys.KEYS))]
    only: RecordFilter = RecordFilter()
    days: dict[Name, float] = {}  # for the key `day`: when each day begins in the caller's zone


class FirstUsage(Request[float | None], op="first_usage", access=Access.USER, is_slow=True):
    """Gives the time at which the earliest of these attempts started."""

    only: RecordFilter = RecordFilter()


class History(Request[list[HistoryRow]], op="history", access=Access.USER, is_slow=True):
    """Gives a page of accounting records, beginning after the record with the number `after`."""

    since: float
    after: Position
    job: Glob | None = None


class PastWorkloadPage(Request[PastWorkload], op="past_workload", access=Access.USER, is_slow=True):
    """Gives the simulator the attempts that follow the record with the number `after`."""

    since: float
    after: Position


class Efficiency(
    Request[replies.EfficiencyReport], op="efficiency", access=Access.USER, is_slow=True
):
    """Compares what jobs used with what they requested."""

    select: JobSelector
    by: Literal["job", "user", "project", "cluster"]
    only: RecordFilter = RecordFilter()
    below: Annotated[float, Field(ge=0)] = Thresholds().below
    above: Annotated[float, Field(ge=0)] = Thresholds().above


class Charge(Request[None], op="charge", access=Access.JOB_OWNER):
    """Counts a process outside a running task, or a rate of CPU use, towards that task."""

    id: Id
    pid: PositiveCount | None = None
    cpus: Annotated[float, Field(ge=0, le=10**6)] = 0.0
    token: Token | None = None  # With one, a repeat does not add a second audit record.


class Shares(Request[list[ShareRow]], op="shares", access=Access.USER):
    """Lists the nodes of the share tree."""


class Accounts(Request[list[AccountView]], op="accounts", access=Access.USER):
    """Lists the projects that users have charged, and those that the caller may charge."""


class ResetUsage(Request[replies.Change], op="reset", access=Access.OPERATOR):
    """Makes fair share forget the usage at and below a path of the share tree."""

    action = "reset usage"
    token: Token
    path: Text


# Looking at the cluster


class Status(Request[replies.Status], op="status", access=Access.USER):
    """Says whether the cluster takes jobs, and lists its processes."""


class Hosts(Request[list[replies.HostRow]], op="hosts", access=Access.USER):
    """Lists the hosts."""


class Queues(Request[list[cluster.QueueView]], op="queues", access=Access.USER):
    """Lists the queues."""


class Resources(Request[list[cluster.ResourceView]], op="resources", access=Access.USER):
    """Lists the site's resources."""


class Quotas(Request[list[cluster.QuotaView]], op="quotas", access=Access.USER):
    """Lists the quotas and their use."""


class Cycles(Request[list[CycleStats]], op="cycles", access=Access.USER):
    """Lists the latest scheduling cycles."""


class Settings(Request[replies.Settings], op="settings", access=Access.USER):
    """Gives the settings that are in force."""


class SiteInfo(Request[cluster.SiteInfo], op="site_info", access=Access.USER):
    """Gives the names of the site's queues, resources and environments."""


class SuitableQueues(Request[list[str]], op="suitable", access=Access.USER):
    """Lists the queue instances that could run such a job of these users, if they were idle."""

    options: AlterOptions
    users: Many[Name]


class Dashboard(Request[DashboardView], op="dashboard", access=Access.USER, is_slow=True):
    """Gives the parts of the data behind the web page, `rota top` and `rota report`."""

    parts: Many[
        Literal[
            "tasks", "jobs", "job_tasks", "names", "use", "usage", "waits", "timeline",
            "efficiency", "dependencies", "team_gpus",
        ]
    ]  # fmt: skip
    period: Annotated[float, Field(ge=1, le=2**31)] = 3600.0
    since: Annotated[float, Field(ge=0)] | None = None  # in place of `period`
    until: Annotated[float, Field(ge=0)] | None = None
    text: Glob = ""
    state: State | None = None
    host: Name | None = None  # the only host on the timeline
    id: Id | None = None  # the job that `job_tasks` and `dependencies` are about
    page: Annotated[int, Field(ge=1, lt=2**31)] = 1  # of `jobs` or `job_tasks`
    sort: (
        Literal["id", "name", "user", "state", "cpus", "time", "efficiency", "max_rss", "reason"]
        | None
    ) = None
    reverse: bool = False


# Advance reservations


class Reservations(Request[list[cluster.ReservationView]], op="reservations", access=Access.USER):
    """Lists the advance reservations, and those that backfill has made for waiting jobs."""


class Reserve(Request[replies.Change], op="reserve", access=Access.USER):
    """Makes an advance reservation."""

    token: Token
    options: ReservationOptions
    users: Many[Name] = []
    excluded_users: Many[Name] = []


class CancelReservations(Request[replies.Change], op="unreserve", access=Access.USER):
    """Ends advance reservations."""

    token: Token
    ids: Many[PositiveCount]


# Administration


class ApplySettings(Request[replies.Change], op="apply", access=Access.OPERATOR):
    """Puts the `rota.yaml` in the payload in force. Reading that file can load plug-ins."""

    action = "change the settings"
    takes_payload = True
    token: Token
    file: Text  # its name, for messages


class SetQueueState(Request[replies.Change], op="operate", access=Access.OPERATOR):
    """Sets or clears a state of queues or hosts."""

    action = "change the state of a queue or host"
    token: Token
    kind: Literal["disabled", "suspended", "error", "drained"]
    is_on: bool
    patterns: Annotated[Many[Name], Field(min_length=1)]
    reason: Annotated[Text, Field(max_length=1024)] = ""


class StopCluster(Request[replies.Change], op="close", access=Access.CLUSTER_OWNER):
    """Starts nothing more, because the cluster, or only this host, is about to stop."""

    action = "stop it"
    token: Token
    kill: bool
    only_here: bool = False


class WebToken(Request[replies.WebToken], op="token", access=Access.USER):
    """Gives the caller's token of this name, and makes it if there is none. Or revokes tokens.

    Without a name, it gives the token in use or the default one, and revokes all of them. An
    operator may revoke another user's.
    """

    token: Token | None = None  # With this, a revocation that is sent again gets the same answer.
    revoke: bool = False
    user: Name | None = None
    name: FileName | None = None
    lifetime: Annotated[float, Field(gt=0, le=2**32)] | None = None


class ListTokens(Request[list[replies.TokenRow]], op="tokens", access=Access.USER):
    """Lists the caller's tokens, without their secrets. An operator may list another user's."""

    user: Name | None = None


class WhoAmI(Request[replies.WhoAmI], op="whoami", access=Access.USER):
    """Says who the caller is on the cluster, and which rota and Python the cluster has."""


# Files and streams


class Output(Request[replies.WithPayload[replies.Output]], op="output", access=Access.JOB_OWNER):
    """Reads a piece of a task's output. The store says which file that is."""

    id: Id
    stream: Literal["stdout", "stderr", "result_file"]
    position: Annotated[int, Field(gt=-(2**63), lt=2**63)]
    since: float


class StageFiles(Request[replies.WithPayload[None]], op="carry", access=Access.JOB_ACCOUNT):
    """Passes a task's staging message, which is the payload, to the submitter's host."""

    takes_payload = True
    id: Id
    attempt: Position | None = None


class OpenStream(Request[replies.WithPayload[None]], op="open_stream", access=Access.JOB_ACCOUNT):
    """Opens a direct stream for a task's staged files. The payload is empty if none is free."""

    id: Id
    attempt: Position
    is_for_outputs: bool


class DeliverOutputs(Request[int | None], op="deliver", access=Access.JOB_OWNER):
    """Moves one chunk of a task's undelivered outputs, and gives the position of the next."""

    token: Token
    id: Id
    position: Position


class MakeSnapshot(Request[replies.Snapshot], op="snapshot", access=Access.USER):
    """Makes a folder for a remote job on the head, or says which contents must be uploaded."""

    files: Annotated[Many[SnapshotFile], Field(max_length=size_limits.REMOTE_FILES.maximum)]
    folders: Annotated[Many[RelativePath], Field(max_length=size_limits.REMOTE_FILES.maximum)] = []


class Upload(Request[None], op="upload", access=Access.USER):
    """Stores contents for snapshots. The payload has the bytes of each part in turn."""

    takes_payload = True
    parts: Annotated[Many[FilePart], Field(max_length=size_limits.REMOTE_FILES.maximum)]


class ListJobFiles(Request[list[replies.JobFile]], op="job_files", access=Access.JOB_OWNER):
    """Lists the files that a remote job has written in its folder."""

    id: Id


class ReadJobFile(Request[replies.WithPayload[None]], op="job_file", access=Access.JOB_OWNER):
    """Gives a piece of a file that `job_files` has listed, in the payload."""

    id: Id
    name: RelativePath
    inode: Annotated[int, Field(ge=0, lt=2**64)]
    offset: Position


class Listen(Request[str], op="listen", access=Access.USER):
    """Opens a channel on which the caller's jobs can call the caller, and gives its host.

    On the socket, the calls then arrive on the same connection. Over HTTP, `next_calls` gets them.
    """

    channel: Token


class NextCalls(Request[replies.WithPayload[dict[str, int]]], op="next_calls", access=Access.USER):
    """Waits a while for calls on a channel, and gives the size of each, by its id.

    The payload has each call's in turn. A call is given again until `received` names it.
    """

    channel: Token
    received: Many[Token] = []


class AnswerCalls(Request[None], op="answer_calls", access=Access.USER):
    """Answers calls from `next_calls`. The payload has each answer in turn."""

    takes_payload = True
    channel: Token
    sizes: dict[Token, Count]  # by the id of the call


class Call(Request[replies.WithPayload[None]], op="call", access=Access.USER):
    """Sends the payload to whoever listens on a channel of a host, and gives their answer."""

    takes_payload = True
    host: Name
    channel: Token


def read_request(message: dict[str, Any]) -> Request[Any]:
    """Checks a decoded message of any `op`."""
    fields = dict(message)
    op, encoding = fields.pop("op", None), _locale_encoding(fields.pop("encoding", "utf-8"))
    if not isinstance(op, str) or op not in REQUESTS:
        raise Invalid(f"op: there is no request {op!a:.40}")
    return REQUESTS[op].read(fields, encoding)


def _locale_encoding(name: Any) -> str:
    """Accepts only an encoding that writes ASCII as ASCII, as that of every locale does."""
    with suppress(LookupError, TypeError, ValueError):
        if "/ \\\n=+".encode(name, "surrogateescape") == b"/ \\\n=+":
            return str(name)
    raise Invalid(f"encoding: {name!r:.40} is not that of a locale")
