"""The replies to requests. On the wire, and to the client, each is a JSON object."""

from typing import Any, Generic, TypeVar

from msgspec import UNSET, Struct, UnsetType

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.usage import Load
from rota.model.jobs.job import Cause
from rota.model.units import Bytes, Moment
from rota.model.views.listings import JobView

Result = TypeVar("Result")

JobsWithTasks = dict[str, Any]
JobDetails = dict[str, Any]
WhyReply = dict[str, Any]
UsageCurve = dict[str, Any]
StoredScript = dict[str, Any]
EventPage = dict[str, Any]
HistoryRow = dict[str, Any]
EfficiencyReport = dict[str, Any]
Status = dict[str, Any]
QueueRow = dict[str, Any]
SettingsReply = dict[str, Any]
SiteInfo = dict[str, Any]
Dashboard = dict[str, Any]


class WithPayload(Struct, Generic[Result]):
    """A reply that comes with raw bytes, which travel outside its JSON."""

    result: Result
    payload: bytes


class Change(Struct):
    """What a request that changes something has done."""

    id: str | None  # of the new job or advance reservation
    changed: dict[str, int]  # the number of tasks, by job
    unaffected: list[str]  # why it could not apply to a job that was named
    left_out: list[str]  # why a selector did not reach some tasks
    problems: list[str]  # hosts that have not confirmed the change
    notes: list[str]


class DryRun(Struct):
    """The answer of `rota why` for a job that does not exist, so `id` and `state` are None."""

    id: None
    state: None
    reasons: list[Cause]
    expected_start: Moment | None
    likely_start: Moment | None
    suggestion: str | None
    notes: list[str]


class Submitted(Struct):
    id: str
    notes: list[str]


class SubmittedMany(Struct):
    taken: list[Submitted]
    refusal: dict[str, str] | None  # of the first job that was not taken, as `framing.failure`


class TaskPage(Struct):
    rows: list[dict[str, Any]]
    skip: int | None  # where the next page starts, if there is one


class Waited(Struct):
    settled: bool  # whether every job has ended or is in error
    jobs: list[JobView]


class Output(Struct, omit_defaults=True):
    """Has either the position after the payload, or the reason why the file cannot be read."""

    position: int | None = None
    problem: str | None = None


class WebToken(Struct):
    """Has `revoked` after a revocation, and otherwise the other three fields."""

    user: str
    revoked: bool | UnsetType = UNSET
    token: str | UnsetType = UNSET
    key: str | UnsetType = UNSET  # logs a browser in to the page
    web_url: str | UnsetType | None = UNSET


class HostRow(Struct):
    name: str
    state: str
    reason: str | None
    address: str
    arch: str
    running: int
    cpus: int
    cpus_used: int
    memory: Bytes
    memory_used: Bytes
    gpus: int
    gpus_used: float
    gpu_types: dict[str, str]
    cpus_leased: int
    gpus_leased: float
    labels: dict[str, str]
    capabilities: Capabilities
    load: Load | None
