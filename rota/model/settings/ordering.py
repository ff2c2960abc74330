"""Holds the settings that decide which job starts next: shares, tickets, urgency and access."""

from collections.abc import Collection

from msgspec import Struct, field

from rota.model.units import Moment, Seconds

DEFAULT_LEAF = "default"  # In a share tree, this stands for each user who is not named beside it.
CLASSIC_ORDERS = ("by_queue", "round_robin", "strict_fifo", "one_list")
PRIORITY_ORDER, PREDICTIVE_ORDER = "priority", "predictive"
BUILT_IN_ORDERS = (PRIORITY_ORDER, PREDICTIVE_ORDER, *CLASSIC_ORDERS)

Members = tuple[str, ...]  # user names, "*", "@group" and "%unix-group"


class Budget(Struct, frozen=True):
    gpu_hours: float | None = None
    cpu_hours: float | None = None
    per: str = "month"  # one of the periods in `rota.model.periods`


class ShareNode(Struct, frozen=True):
    shares: float = 1.0
    user: bool = False
    children: dict[str, "ShareNode"] = field(default_factory=dict)
    # These two have amounts as they were written, by resource.
    guarantee: dict[str, str] = field(default_factory=dict)
    limit: dict[str, str] = field(default_factory=dict)
    budget: Budget | None = None


class PreemptionSettings(Struct, frozen=True):
    grace: Seconds = 30.0  # from the warning signal to the kill


class UsageWeights(Struct, frozen=True):
    slots: float = 1.0  # for each second that a slot is held
    gpus: float = 1.0  # for each second that a GPU is held
    cpu: float = 0.0  # for each second used
    memory: float = 0.0  # for each resident GiB, each second
    io: float = 0.0  # for each GiB read or written


class EarlierUsage(Struct, frozen=True):
    """The usage that an account had under another scheduler, decayed to the moment `at`."""

    user: str
    usage: float
    at: Moment
    project: str | None = None


class ShareSettings(Struct, frozen=True):
    half_life: Seconds = 7 * 86400.0
    compensation_factor: float = 5.0
    rule: str = "usage"
    usage: UsageWeights = UsageWeights()
    tree: dict[str, ShareNode] = field(default_factory=dict)
    earlier_usage: tuple[EarlierUsage, ...] = ()


class FunctionalWeights(Struct, frozen=True):
    user: float = 0.25
    project: float = 0.25
    department: float = 0.25
    job: float = 0.25


class TicketSettings(Struct, frozen=True):
    share_tree: float = 10000.0
    functional: float = 0.0
    functional_weights: FunctionalWeights = FunctionalWeights()
    hierarchy: str = "OFS"
    divide_functional: bool = True
    divide_override: bool = True


class UrgencySettings(Struct, frozen=True):
    cpus: float = 0.0
    gpus: float = 0.0
    memory: float = 0.0  # for each GiB
    waiting_time: float = 0.0
    deadline: float = 3_600_000.0


class PriorityWeights(Struct, frozen=True):
    priority: float = 1.0
    urgency: float = 0.1
    tickets: float = 0.01


class OrderSettings(Struct, frozen=True):
    policy: str = PRIORITY_ORDER
    weights: PriorityWeights | None = None  # With None, each part outweighs the next entirely.
    sort_by: tuple[str, ...] = ()
    max_starve: Seconds | None = None
    patience: Seconds | None = None  # With None, the predictive order follows the cluster's waits.


class Caps(Struct, frozen=True):
    running_per_user: int | None = None
    running_per_array: int | None = None
    queued_per_user: int | None = None


class TicketHolder(Struct, frozen=True):
    functional_shares: float = 0.0
    override_tickets: float = 0.0


class User(TicketHolder, frozen=True):
    default_project: str | None = None


class Department(TicketHolder, frozen=True):
    users: Members = ()


class Project(TicketHolder, frozen=True):
    users: Members = ("*",)
    excluded_users: Members = ()


class AccessSettings(Struct, frozen=True):
    users: Members = ("*",)
    excluded_users: Members = ()
    operators: Members = ()
    deadline_users: Members = ()
    reservation_users: Members = ()
    trusted_users: Members = ()  # for a shared cluster that is not run by root
    root_jobs: bool = False  # for a shared cluster that is run by root
    strict_projects: bool | None = None  # None means true as soon as the site names any project.

    def requires_known_project(self, projects: Collection[str]) -> bool:
        return bool(projects) if self.strict_projects is None else self.strict_projects
