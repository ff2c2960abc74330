"""Defines a job: what its owner requested (`JobSpec`), and how far it has come (`Progress`)."""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from rota.model.cluster.usage import Usage
from rota.model.errors import NotFound
from rota.model.jobs.growth import Growth
from rota.model.jobs.ids import Span, TaskIds, task_number
from rota.model.jobs.kinds import Kinds, RemoteFolder
from rota.model.jobs.limits import Limits
from rota.model.jobs.request import ResourceRequest
from rota.model.jobs.states import FIRST_ENDED, State, count_on_hosts, overall_state
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.units import (
    Cpus,
    Moment,
    Seconds,
)
from rota.model.users import Account

_PENDING = int(State.PENDING)  # for a hot path
_task_ids = lru_cache(maxsize=1024)(TaskIds.parse)


class Cause(Struct, frozen=True, gc=False):
    """Why something waits or how it ended: a code for programs and a sentence for people."""

    code: str
    message: str

    @classmethod
    def of_exit(cls, status: int | None) -> "Cause":
        return cls("exit_code", f"it exited with status {status}")


class Target(Struct, frozen=True, omit_defaults=True, gc=False):
    """Refers to a job, or to its tasks from one id to another."""

    job: int
    tasks: tuple[int, int] | None = None

    def __str__(self) -> str:
        if self.tasks is None:
            return str(self.job)
        first, last = self.tasks
        return f"{self.job}.{first}" if first == last else f"{self.job}.{first}-{last}"


class DependencyKind(Enum):
    SUCCESS = "after"
    ANY = "after_any"
    FAILURE = "after_failure"
    START = "after_start"
    EACH = "after_each"
    EACH_END = "after_each_end"  # Any outcome counts, and the arrays may have different steps.


class Dependency(Struct, frozen=True, gc=False):
    kind: DependencyKind
    target: Target


class RerunAndMail(Struct, frozen=True, omit_defaults=True, gc=False):
    """A dialect's rules for a job."""

    rerunnable: bool = False  # It runs again if its host is lost.
    # The letters are b for begin, e for end, a for abort, f for failure and s for suspension.
    # With o, an array gets only one mail for its beginning and one for its end.
    mail_on: str = ""
    mail_to: tuple[str, ...] = ()
    # If this is set, the job reruns on exit status 99, and is in error on 100. If not, those are
    # plain failures, and so is a folder or an output file that cannot be opened.
    has_error_state: bool = True


class JobSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the scheduler needs to know about a job. Its `Launch` stays in the store."""

    user: str
    name: str
    launch: bytes  # the digest of a Launch
    request: ResourceRequest = ResourceRequest()
    limits: Limits = Limits()
    project: str | None = None
    department: str | None = None
    unix_groups: frozenset[str] = frozenset()  # the user's groups at submission
    priority: int = 0
    job_share: int = 0
    override_tickets: int = 0
    deadline: Moment | None = None
    arrival_rank: int | None = field(default=None, name="place")  # None: the job's id
    array: str | None = None
    max_running: int | None = None
    retries: int = 0
    retry_memory: float = 0  # A retry gets this many times the memory that the task ran out of.
    retry_time: float = 0
    start_at: Moment | None = None
    dependencies: tuple[Dependency, ...] = ()
    rerun_and_mail: RerunAndMail | None = field(default=None, name="manner")
    kinds: Kinds | None = None
    comment: str | None = None
    notify: tuple[str, ...] = ()  # the mail addresses and webhooks that are told of its end
    one_at_a_time: bool = False  # It waits for its owner's earlier jobs of the same name.
    reserves_task_numbers: bool = False  # No later job has a `task_number` of this one as its id.

    @property
    def has_conditions(self) -> bool:
        """Says whether it may have to wait for something other than room."""
        return bool(self.dependencies) or self.start_at is not None or self.one_at_a_time

    @property
    def account(self) -> Account:
        return self.user, self.project or ""

    @property
    def task_ids(self) -> TaskIds | None:
        return None if self.array is None else _task_ids(self.array)

    @property
    def size(self) -> int:
        return 1 if self.array is None else len(_task_ids(self.array))

    def with_growth(self, growth: Growth | None) -> "JobSpec":
        """Returns the spec of a task that is retried with more."""
        if growth is None:
            return self
        own = self.request
        request = replace(
            own,
            resources=replace(own.resources, memory=growth.memory or own.resources.memory),
            slot_memory=growth.slot_memory or own.slot_memory,
            time_limit=growth.time_limit or own.time_limit,
        )
        limits = growth.scaled(self.limits, own.memory_with(1), own.time_limit)
        return replace(self, request=request, limits=limits)

    def migrates_on(self, occasion: str) -> bool:
        checkpoint = None if self.kinds is None else self.kinds.checkpoint
        return checkpoint is not None and occasion in checkpoint.environment.when

    def task_id(self, index: int) -> int | None:
        return None if self.array is None else _task_ids(self.array)[index]

    @property
    def remote_folder(self) -> RemoteFolder | None:
        staging = None if self.kinds is None else self.kinds.staging
        return None if staging is None else staging.remote

    def span(self, target: Target) -> Span:
        if target.tasks is None:
            return 0, self.size
        if self.array is None:
            raise NotFound(f"there is no task {target}: job {target.job} is not an array")
        start, stop = _task_ids(self.array).span(*target.tasks)
        if start == stop:
            raise NotFound(f"there is no task {target}: job {target.job} has tasks {self.array}")
        return start, stop


# This maps the path of a spec's field, such as "request.resources.cpus", to its new value.
SpecChanges = dict[str, Any]


def with_changes(spec: JobSpec, changes: SpecChanges) -> JobSpec:
    for path, value in changes.items():
        spec = _with_field(spec, path, value)
    return spec


def _with_field(struct: Any, path: str, value: object) -> Any:
    name, _, rest = path.partition(".")
    if rest:
        value = _with_field(getattr(struct, name), rest, value)
    return replace(struct, **{name: value})


def without_defaults(spec: JobSpec) -> JobSpec:
    """Removes the defaults of the job's queue, which leaves what its owner asked for."""
    request, limits, defaulted = spec.request, spec.limits, spec.limits.defaulted
    if "memory" in defaulted:
        request = replace(request, resources=replace(request.resources, memory=0), slot_memory=0)
    time_limit = None if "time" in defaulted else request.time_limit
    queue = "" if "queue" in defaulted else request.queue
    cpu_time = None if "cpu_time" in defaulted else limits.cpu_time
    return replace(
        spec,
        request=replace(request, time_limit=time_limit, queue=queue),
        limits=replace(limits, cpu_time=cpu_time, defaulted=()),
    )


def intern_spec(spec: JobSpec) -> JobSpec:
    """Returns an equal spec that shares its common parts with other specs, to save memory."""
    return replace(
        spec,
        user=_interned(spec.user),
        name=_interned(spec.name),
        launch=_interned(spec.launch),
        request=_interned(spec.request),
        limits=_interned(spec.limits),
        project=spec.project and _interned(spec.project),
        department=spec.department and _interned(spec.department),
        unix_groups=_interned(spec.unix_groups),
        rerun_and_mail=spec.rerun_and_mail and _interned(spec.rerun_and_mail),
        notify=spec.notify and _interned(spec.notify),
    )


@lru_cache(maxsize=1 << 15)
def _interned(value: Any) -> Any:
    return value


class Progress(Struct, omit_defaults=True, gc=False):
    """A running summary of a job's attempts, so that a listing need not read them."""

    submitted_at: Moment
    waiting_since: Moment = 0.0  # when it became ready, or last had a task started
    started_at: Moment | None = None
    ended_at: Moment | None = None
    exit_code: int | None = None  # of the task that ended last
    cause: Cause | None = None  # of the same task
    # These say why tasks were last cancelled before they started, and why one was last suspended.
    cancel_cause: Cause | None = field(default=None, name="withdrawn")
    suspend_cause: Cause | None = field(default=None, name="paused")
    hosts: tuple[str, ...] = ()
    granted: tuple[str, Cpus] | None = None  # the latest queue and CPUs, if there was a choice
    granted_gpus: float = 0  # the latest fraction that a request for GPU memory worked out at
    spread_gpus: float = 0  # on all the hosts of the latest task, if it had several
    attempts: int = 0
    usage: Usage | None = None  # This and `retries_used` are made when needed: most jobs only wait.
    slot_seconds: Seconds = 0.0  # while not suspended
    requeued: bool = False  # Some task has returned to the queue after an attempt.
    was_warned: bool = False  # Some attempt was warned of a limit.
    # The next three let a job with dependencies come back when one of those is requeued.
    dependency_failed: bool = False  # The store has an index on this name.
    cancelled_on_request: tuple[Span, ...] = ()
    cancelled_while_held: tuple[Span, ...] = ()
    retries_used: dict[int, int] | None = None  # by index, for unfinished tasks
    grown: list[tuple[Growth, set[int]]] | None = None  # the unfinished tasks that have each
    next_growth: Growth | None = None  # that of the task which starts next

    def growth_of(self, index: int) -> Growth | None:
        return next((growth for growth, tasks in self.grown or () if index in tasks), None)


class Job(Struct, eq=False, gc=False):
    id: int
    spec: JobSpec
    progress: Progress
    tasks: TaskStateMap
    slots: Cpus = 0  # The CPUs that its running tasks hold. They are recounted, and not stored.

    @property
    def arrival_rank(self) -> int:
        return self.spec.arrival_rank or self.id

    @property
    def next_spec(self) -> JobSpec:
        """Returns the spec with the request of the task that starts next, which may have grown."""
        growth = self.progress.next_growth
        return self.spec if growth is None else self.spec.with_growth(growth)

    @property
    def last_id(self) -> int:
        """Returns the highest job id that this job uses up."""
        if not self.spec.reserves_task_numbers:
            return self.id
        return task_number(self.id, self.spec.task_id(self.tasks.size - 1))

    @property
    def all_tasks(self) -> Span:
        return 0, self.tasks.size

    @property
    def state(self) -> State:
        return overall_state(self.tasks.counts)

    @property
    def ended(self) -> bool:
        return sum(self.tasks.counts[FIRST_ENDED:]) == self.tasks.size

    @property
    def ready(self) -> bool:
        """Says whether a task could start now if there were room."""
        counts = self.tasks.counts
        return counts[_PENDING] > 0 and (
            self.spec.max_running is None or not at_max_running(self.spec, counts)
        )

    def reruns_if_host_lost(self, index: int) -> bool:
        spec = self.spec
        if spec.retries and (self.progress.retries_used or {}).get(index, 0) < spec.retries:
            return True
        is_rerunnable = spec.rerun_and_mail is not None and spec.rerun_and_mail.rerunnable
        return is_rerunnable or spec.migrates_on("loss")

    @property
    def startable(self) -> int:
        """Returns how many tasks could start now if there were room."""
        counts, cap = self.tasks.counts, self.spec.max_running
        return min(counts[_PENDING], cap - count_on_hosts(counts)) if cap else counts[_PENDING]


def at_max_running(spec: JobSpec, counts: Sequence[int]) -> bool:
    return spec.max_running is not None and count_on_hosts(counts) >= spec.max_running
