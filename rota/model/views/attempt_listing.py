"""Describes jobs with a row for each attempt, and one for each group of tasks that have none."""

from typing import NamedTuple

from msgspec import Struct

from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import Grant
from rota.model.jobs.job import Dependency, Target
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Bytes, Cpus, Moment, Seconds
from rota.model.views.job_details import StepView
from rota.model.views.listings import Lookalike


class AttemptQuery(NamedTuple):
    """Selects the jobs that meet every condition that is given."""

    ids: list[Target] | None  # Those that do not exist are left out.
    users: list[str]
    names: list[str]  # without wildcards
    projects: list[str]
    ended_after: Moment | None  # With None, nothing that has ended is listed.
    submitted_before: Moment | None
    superseded: bool  # An attempt is listed even if its task was queued again.
    steps: bool
    detailed: bool  # Each job gets its `launch`, and each running attempt its `grants`.
    start: tuple[int, int]  # the job and the index of the task at which the page starts
    grouped: bool = False  # Without `ids` and `detailed`, jobs may come as others' `lookalikes`.


class AttemptRow(Struct, omit_defaults=True, gc=False):
    """One attempt or, if it has no `started_at`, tasks that wait or were cancelled meanwhile."""

    state: str
    reason: str | None = None
    task: int | None = None  # of an attempt in an array
    tasks: list[tuple[int, int, int]] | None = None  # each range's first id, last id and step
    restarts: int = 0  # the number of earlier attempts
    attempt: int | None = None
    is_superseded: bool = False
    stop_reason: str | None = None  # why a running attempt is being stopped, such as `cancel`
    queue: str | None = None
    hosts: list[str] = []
    cpus: Cpus = 0
    memory: Bytes = 0
    gpus: float = 0
    time_limit: Seconds | None = None
    started_at: Moment | None = None
    ended_at: Moment | None = None
    suspended_seconds: Seconds = 0.0
    exit_code: int | None = None
    usage: Usage | None = None
    steps: list[StepView] = []
    grants: tuple[Grant, ...] = ()


class LaunchView(Struct):
    """The private part of a job. The names of its files may have placeholders."""

    command: list[str]
    cwd: str
    stdin: str | None
    stdout: str
    stderr: str
    dialect: str | None
    origin: str | None  # that dialect's own record of the job


class JobWithAttempts(Struct, omit_defaults=True, gc=False):
    id: int
    name: str
    user: str
    submitted_at: Moment
    request: ResourceRequest
    rows: list[AttemptRow]
    project: str | None = None
    comment: str | None = None
    priority: int = 0
    start_at: Moment | None = None
    has_started: bool = False  # Some task of it has.
    max_running: int | None = None
    awaited: list[Dependency] = []  # its dependencies on jobs that have not ended
    one_at_a_time: bool = False
    has_task_numbers: bool = False
    is_interactive: bool = False
    launch: LaunchView | None = None
    lookalikes: list[Lookalike] = []


class AttemptPage(Struct):
    jobs: list[JobWithAttempts]  # A large array may go on in the next page.
    next: tuple[int, int] | None = None  # the `start` of that page
    ranked: list[int] = []  # the first waiting jobs of the whole cluster, in the scheduler's order
