"""Defines the replies that handlers put together. A client gets each as a JSON object.

What the store's queries and the state machine build is defined in `rota.model.views`.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypedDict, TypeVar

from msgspec import UNSET, Struct, UnsetType

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.ray_capacity import GuaranteeView
from rota.model.cluster.usage import HostLoad
from rota.model.jobs.job import Cause
from rota.model.priority import Breakdown
from rota.model.units import Bytes, Cpus, Moment
from rota.model.views.accounting import GroupEfficiency, JobEfficiency
from rota.model.views.events import Event
from rota.model.views.listings import JobView, TaskRow
from rota.model.views.per_task_listing import JobWithTasks

Result = TypeVar("Result")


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


class Why(Struct):
    id: str | None
    state: str | None
    reasons: list[Cause]
    expected_start: Moment | None
    likely_start: Moment | None
    suggestion: str | None


class DryRun(Why):
    """The answer of `rota why` for a job that does not exist, so `id` and `state` are None."""

    notes: list[str]


class Submitted(Struct):
    id: str
    notes: list[str]


class SubmittedMany(Struct):
    taken: list[Submitted]
    refusal: dict[str, str] | None  # of the first job not taken, from `framing.encode_error`


class JobsWithTasks(Struct):
    jobs: list[JobWithTasks]
    priorities: list[tuple[int, Breakdown]]  # each with the id of its job


class TaskPage(Struct):
    rows: list[TaskRow]
    skip: int | None  # where the next page starts, if there is one


class UsageCurve(Struct):
    points: Sequence[Sequence[float]]  # each has the seconds run, the busy CPUs and the memory
    cpus: Cpus | None  # None if the task's CPUs are spread over several hosts
    memory: Bytes


class EventPage(TypedDict):
    events: list[Event]
    place: int  # where the next page starts


class EfficiencyRows(Struct, Generic[Result]):
    rows: list[Result]
    total: GroupEfficiency | None


EfficiencyReport = EfficiencyRows[JobEfficiency] | EfficiencyRows[GroupEfficiency]


class Waited(Struct):
    settled: bool  # whether every job has ended or is in error
    jobs: list[JobView]


class Output(Struct, omit_defaults=True):
    """Has either the position after the payload, or the reason why the file cannot be read."""

    position: int | None = None
    problem: str | None = None


class WebToken(Struct):
    """Has `revoked` after a revocation, and otherwise the fields that follow it."""

    user: str
    revoked: bool | UnsetType = UNSET
    name: str | UnsetType = UNSET
    token: str | UnsetType = UNSET
    expires_at: Moment | UnsetType | None = UNSET
    key: str | UnsetType = UNSET  # logs a browser in to the page, where it can only look
    page_key: str | UnsetType = UNSET  # logs a browser in to the page, where it can act too
    web_url: str | UnsetType | None = UNSET


class TokenRow(Struct):
    name: str
    created_at: Moment
    expires_at: Moment | None


class WhoAmI(Struct):
    user: str
    uid: int  # This and the next are those of the account that the user's jobs run as.
    gid: int
    token_expires_at: Moment | None
    version: str  # of rota on the cluster
    python: str  # the path of the cluster's Python
    python_version: str


class Snapshot(Struct):
    id: str | None  # None for as long as any content is missing
    missing: list[str]  # the digests of the files to upload


class JobFile(Struct):
    name: str
    size: Bytes
    modified_ns: int
    mode: int
    inode: int  # changes if the file is replaced


class HostRow(Struct):
    name: str
    state: str
    reason: str | None
    address: str
    arch: str
    running: int
    cpus: int
    cpus_used: Cpus
    memory: Bytes
    memory_used: Bytes
    gpus: int
    gpus_used: float
    gpu_types: dict[str, str]
    gpu_memory: dict[str, Bytes]  # of the GPUs whose size is known
    cpus_leased: int
    gpus_leased: float
    labels: dict[str, str]
    capabilities: Capabilities
    load: HostLoad | None


class Settings(Struct):
    values: dict[str, Any]  # the whole settings document
    yaml: str


class ProcessRow(Struct):
    role: str
    host: str
    pid: int


class Status(Struct):
    healthy: bool
    refusal: str | None  # why the store takes no new jobs
    stopping: bool
    problems: list[str]
    home: str
    head: str
    host: str
    has_joined: bool
    shared: bool
    jobs_run_as: str | None  # None if jobs run as their submitters
    hosts: int
    hosts_up: int
    running: int
    ray_address: str | None
    ray_share: GuaranteeView | None  # None unless rota shares nodes with Ray's own work
    dashboard_url: str | None
    metrics_url: str | None
    web_url: str | None
    processes: list[ProcessRow]
