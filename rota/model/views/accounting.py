"""Describes past usage: accounting records, their totals, and the efficiency of jobs."""

from typing import TypedDict

from msgspec import UNSET, Struct, UnsetType

from rota.model.units import Bytes, Cpus, Moment, Seconds


class UsageRow(Struct, kw_only=True):
    name: str | None  # the keys of the group, with slashes between them
    user: str | UnsetType | None = UNSET
    project: str | UnsetType | None = UNSET
    queue: str | UnsetType | None = UNSET
    gpu_type: str | UnsetType | None = UNSET
    day: str | UnsetType | None = UNSET
    jobs: int
    attempts: int
    failed: int
    run_seconds: Seconds
    slot_seconds: Seconds
    gpu_seconds: Seconds
    cpu_seconds: Seconds
    max_rss: Bytes
    efficiency: float | None
    gpu_hours: float


class AccountView(Struct):
    """A user in a project, or in none."""

    user: str
    project: str | None
    is_default: bool  # The user's jobs are charged to it unless they name another.
    path: str | None  # the leaf of the share tree that it counts for, if there is one yet


class HistoryRow(Struct, gc=False):
    """The accounting record of one attempt."""

    number: int
    job: int
    task: int | None
    name: str
    user: str
    project: str | None
    department: str | None
    queue: str
    host: str
    environment: str | None
    host_count: int
    reservation: int | None
    cpus: Cpus
    memory: Bytes
    gpus: float
    time_limit: Seconds | None
    submitted_at: Moment
    started_at: Moment
    ended_at: Moment
    run_seconds: Seconds
    state: str
    exit_code: int | None
    reason: str | None
    message: str | None
    cpu_seconds: Seconds
    user_cpu: Seconds
    max_rss: Bytes
    max_vmem: Bytes
    rss_seconds: float
    read_bytes: Bytes
    written_bytes: Bytes


class DetailedHistoryRow(HistoryRow):
    origin: str | None  # the dialect's own record of the job
    dialect: str  # whose record that is
    cpu_time_limit: Seconds | None
    slot_memory: Bytes | None


class Efficiency(TypedDict):
    run_seconds: Seconds
    slot_seconds: Seconds
    cpu_seconds: Seconds
    max_rss: Bytes
    efficiency: float
    memory_efficiency: float | None
    gpu_efficiency: float | None
    flags: list[str]


class IdleGpuRow(TypedDict):
    """A GPU that a running task holds, and has not computed on for a while."""

    task: str
    host: str
    gpu: str
    idle_seconds: Seconds
    memory: Bytes  # what the task has on it


class JobEfficiency(Efficiency):
    id: str
    name: str
    user: str
    project: str | None
    state: str
    cpus: Cpus
    memory: Bytes | None
    gpus: float
    suggestion: str | None  # the options that would have fitted the job
    idle_gpus: list[IdleGpuRow]
    suggestion_runs: int | None  # how many runs of jobs like it the suggestion stands on


class GroupEfficiency(Efficiency):
    name: str | None  # a user, a project, or "cluster"
    jobs: int
