"""Describes a job task by task, as the commands of other schedulers list it."""

from collections.abc import Sequence
from typing import TypedDict

from rota.model.jobs.request import ResourceRequest
from rota.model.units import Bytes, Moment, Seconds


class StartedTask(TypedDict):
    attempt: int
    task: int | None
    started_at: Moment | None
    places: list[tuple[str, int]]  # its queue instances, each with its slots
    environment: str | None
    pauses: int
    is_ending: bool
    is_held: bool
    is_rerun: bool
    usage: dict[str, float]  # the fields of a `Usage`; empty unless the request is `sampled`
    vmem: Bytes


class _OptionalKeys(TypedDict, total=False):
    # A `bare` request leaves these out for a job that just waits, since there may be very many:
    array: str | None
    is_rerun: bool
    waits_for_jobs: bool
    running: Sequence[StartedTask]
    # Unless the request is `bare`:
    project: str | None
    department: str | None
    priority: int
    job_share: int
    override_tickets: int
    deadline: Moment | None
    queues: Sequence[str]
    rerunnable: bool
    # If the request is `detailed`:
    origin: str | None
    dialect: str  # whose record `origin` is
    request: ResourceRequest
    cpu_time: Seconds | None
    command: list[str]
    cwd: str
    predecessors: list[int]  # the unfinished jobs that it waits for as a whole
    partners: list[int]  # those that it waits for task by task
    failed_at: Moment
    message: str | None
    # If the request asks for them:
    successors: list[int]


class JobWithTasks(_OptionalKeys):
    id: int
    name: str
    user: str
    submitted_at: Moment
    cpus: int
    queued: list[tuple[str, int, int, int]]  # a state, and the first id, last id and step
