"""Describes the parts of a job's priority, a row of the share tree, and an order plugin's input."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from rota.model.units import Bytes, Moment, Seconds


class Tickets(NamedTuple):
    share_tree: float = 0.0
    functional: float = 0.0
    override: float = 0.0


class Breakdown(Struct, frozen=True):
    """The parts of a priority. If the site sets weights, the `_part` fields make up `weighted`."""

    policy: str
    queue_priority: int
    submitted: int
    tickets: float
    share_tree_tickets: float
    functional_tickets: float
    override_tickets: float
    share_path: str
    urgency: float
    resource_urgency: float
    waiting_urgency: float
    deadline_urgency: float
    weighted: float | None = None
    submitted_part: float | None = None
    urgency_part: float | None = None
    tickets_part: float | None = None


class BudgetUse(Struct, frozen=True):
    hours: float
    spent: float
    per: str
    renews_at: Moment


class ShareRow(Struct, frozen=True):
    path: str
    shares: float
    target: float  # its fraction of the cluster if everybody has work
    usage: float
    actual: float  # its fraction of all usage
    long_term: float  # its fraction among those who have work now
    short_term: float  # the same, corrected for past usage
    slots: int
    # The next five have an amount for each resource, such as `gpus`. Memory is in bytes.
    guarantee: dict[str, float] = {}
    limit: dict[str, float] = {}
    used: dict[str, float] = {}  # what its running tasks hold
    borrowed: dict[str, float] = {}  # how much of that is beyond its guarantee
    lent: dict[str, float] = {}  # how much of its guarantee others hold
    budget: dict[str, BudgetUse] = {}  # under `gpus` and `cpus`


class QueuedJob(NamedTuple):
    """What a site's order plugin is told about a job that is ready to start."""

    id: int
    name: str
    user: str
    project: str | None
    department: str | None
    queue: str
    priority: int
    cpus: int
    memory: Bytes
    gpus: float
    time_limit: Seconds | None
    deadline: Moment | None
    waited: Seconds
    tickets: float
    urgency: float
    user_running: int


OrderFunction = Callable[[QueuedJob], float | tuple[float, ...]]  # The lowest key starts first.
