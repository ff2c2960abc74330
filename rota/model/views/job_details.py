"""Describes one job in full, for `rota show`, and the scripts that `rota requeue` checks."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from rota.model.cluster.usage import ProcessView, Usage
from rota.model.jobs.attempts import Grant
from rota.model.jobs.limits import Limits
from rota.model.priority import Breakdown
from rota.model.units import Bytes, Moment, Seconds
from rota.model.views.listings import JobView


class UsageView(Usage, omit_defaults=False):
    """Has every key in its JSON, even where the value is the default."""


class LimitsView(Limits, frozen=True, omit_defaults=False):
    """Has every key in its JSON, even where the value is the default."""


class EndedAttempt(Struct):
    host: str
    started_at: Moment
    ended_at: Moment
    state: str
    exit_code: int | None
    reason: str | None
    message: str | None
    warning: str | None
    max_rss: Bytes
    cpu_seconds: Seconds
    memory: Bytes | None  # what it held on all its hosts
    time_limit: Seconds | None


class StepView(Struct):
    number: int
    name: str
    state: str  # running, succeeded, failed or cancelled
    hosts: list[str]
    ranks: int
    cpus: int
    started_at: Moment
    ended_at: Moment | None = None
    exit_code: int | None = None  # the highest of its ranks', or 128 plus a signal
    signal: int | None = None
    user_cpu: Seconds | None = None
    system_cpu: Seconds | None = None
    max_rss: Bytes | None = None  # of its largest process


class ProcessTreeView(Struct):
    """A running task's processes on one host, and what they are using."""

    id: str
    host: str
    gpus: tuple[str, ...]
    allocation: tuple[Grant, ...]
    run_seconds: Seconds
    usage: UsageView
    cpu_percent: float
    rss: Bytes
    vmem: Bytes
    swap: Bytes
    process_count: int
    gpu_percent: float | None
    gpu_memory: Bytes | None
    processes: list[ProcessView]


class JobDetails(JobView, kw_only=True):
    """`rota.api.visibility` empties the private fields for other users. Add a new one there too."""

    command: list[str]
    cwd: str | None
    stdout: str | None  # as it was submitted: relative to `cwd`, and with its placeholders
    stderr: str | None
    result_file: str | None
    snapshot: str | None
    kept_files: str | None
    sweep: dict[str, int]  # the number of values of each parameter
    table_columns: list[str]  # the parameters that come from the table of --each-row
    parameters: dict[str, str]  # the values of one task of a sweep
    start_at: Moment | None
    retries: int
    preemptible: bool
    preemptions: int
    retry_memory: float | None
    retry_time: float | None
    larger_retries: list[str]  # describes the unfinished tasks that have more than the job asks for
    max_running: int | None
    department: str | None
    job_share: int
    deadline: Moment | None
    gpu_type: str | None
    resources: dict[str, str]
    preferred: dict[str, str]
    on_hosts: tuple[str, ...]
    excluded_hosts: tuple[str, ...]
    host_count: int
    ranks: int | None
    rank_cpus: int | None
    exclusive: bool
    comment: str | None
    notify: list[str]
    pe: str | None
    slots: tuple[int, int] | None
    slot_memory: Bytes | None
    reservation: str | None
    kinds: dict[str, Any]  # the options, such as `ray` or `container`, that the job has
    limits: LimitsView
    usage: UsageView
    warning: str | None
    suggestion: str | None  # the options that would have fitted a job that has ended
    suggestion_runs: int | None  # how many runs of jobs like it that stands on
    after: list[str]
    after_any: list[str]
    after_failure: list[str]
    after_start: list[str]
    one_at_a_time: bool
    after_each: list[str]
    after_each_end: list[str]
    history: list[EndedAttempt] | UnsetType = UNSET  # only for a single task
    steps: list[StepView] | UnsetType = UNSET  # the last ones of a single task's latest attempt
    priority_parts: Breakdown | None
    families: list[ProcessTreeView]


class StoredScript(Struct):
    """A script or a snapshot as it was submitted, with the jobs that would run it again."""

    path: str
    copy: bytes | None
    interpreter: list[str]
    is_native: bool
    snapshot: str | None
    is_remote: bool  # If set, `path` is on the machine that the jobs were submitted from.
    jobs: dict[str, dict[str, Any]]  # the options of each job, by its id
