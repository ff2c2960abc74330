"""Describes the data behind the web page, `rota top` and `rota report`."""

from typing import TypedDict

from rota.model.paging import Page
from rota.model.priority import ShareRow
from rota.model.units import Moment
from rota.model.views.accounting import JobEfficiency, UsageRow
from rota.model.views.cluster import HostSummary, QueueSummary, ReservationView
from rota.model.views.listings import JobView, TaskRow
from rota.model.views.trends import CpuUse


class NameGroup(TypedDict):
    """The recent jobs of one user that have one name."""

    name: str
    user: str
    latest: str  # the id of the newest
    jobs: int
    tasks: dict[str, int]  # by state


class NameGroups(TypedDict):
    groups: list[NameGroup]
    jobs_left_out: int


class Bar(TypedDict):
    """An attempt's run on one host."""

    id: str | None  # None for an advance reservation
    name: str
    user: str
    state: str
    start: Moment
    end: Moment
    limit: Moment | None  # when a running task reaches its time limit
    host: str
    cpus: float


class Failures(TypedDict):
    """The attempts that failed on one host in one step of the period."""

    host: str
    count: int
    at: Moment  # when the last one failed
    id: str  # the task of the last one


class Timeline(TypedDict):
    since: Moment
    until: Moment
    host: str | None
    bars: list[Bar]
    failures: list[Failures]
    ended_left_out: int
    running_left_out: int


class FlaggedJobs(TypedDict):
    flagged: list[JobEfficiency]
    jobs: int  # how many were looked at


class DependencyNode(TypedDict):
    """A whole job. Its name, user and state are None if it has been pruned."""

    id: int
    name: str | None
    user: str | None
    state: str | None
    more_awaited: int  # how many of the jobs that it waits for are left out of the graph
    more_dependants: int  # the same for the jobs that wait for it


class DependencyEdge(TypedDict):
    awaited: int
    dependant: int
    kind: str  # the name of the submit option, such as `after_any`
    tasks: str | None  # such as "12.3", if only some tasks of an array are awaited


class DependencyGraph(TypedDict):
    """The jobs around one job. It has only what every user may see of any job."""

    job: int
    nodes: list[DependencyNode]
    edges: list[DependencyEdge]
    unfinished_dependants: int  # of that one job, whether they are in the graph or not


class TeamGpus(TypedDict):
    """The GPUs of one team. An amount that does not apply to it is None."""

    team: str | None  # a path in the share tree, another project, or None for no project
    gpu_type: str | None  # None for GPUs of every type
    used: float
    guarantee: float | None
    borrowed: float | None
    lent: float | None
    limit: float | None


class DashboardParts(TypedDict, total=False):
    """A reply has only the parts that its request names."""

    tasks: dict[str, int]
    jobs: Page[JobView]
    job_tasks: Page[TaskRow]
    names: NameGroups
    use: CpuUse
    usage: dict[str, list[UsageRow]]  # under "user" and "project"
    waits: list[int]
    timeline: Timeline
    efficiency: FlaggedJobs | None  # None while the scheduler is down
    dependencies: DependencyGraph
    team_gpus: list[TeamGpus]  # empty while the scheduler is down


class DashboardView(DashboardParts):
    now: Moment
    is_down: bool  # If the scheduler is down, the lists below are empty.
    pruned_before: Moment | None  # set if the period reaches back to jobs that have been pruned
    problems: list[str]
    hosts: list[HostSummary]
    queues: list[QueueSummary]
    reservations: list[ReservationView]
    shares: list[ShareRow]
