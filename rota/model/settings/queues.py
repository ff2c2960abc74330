"""Holds the settings that decide where and when a task runs: queues, quotas, load and backfill."""

from msgspec import Struct, field

from rota.model.settings.ordering import Members
from rota.model.units import Bytes, Seconds

DEFAULT_QUEUE = "all.q"
ONE_HOST, FILL_UP, ROUND_ROBIN = "one_host", "fill_up", "round_robin"
QUOTA_FILTERS = ("users", "projects", "queues", "hosts", "parallel_environments")

Patterns = tuple[str, ...]


class Subordinate(Struct, frozen=True):
    queue: str
    threshold: int | str | None = None  # the superior's used slots that stop this queue, or "full"
    action: str = "suspend"
    sequence: int = 0
    victim: str = "shortest"


class QueueOverride(Struct, frozen=True):
    """The settings of a queue that differ on some hosts. None keeps the queue's own value."""

    slots: int | None = None
    sequence: int | None = None
    max_time: Seconds | None = None
    max_cpu_time: Seconds | None = None
    max_memory: Bytes | None = None
    max_cpus: int | None = None
    users: Members | None = None
    excluded_users: Members | None = None
    projects: Patterns | None = None
    parallel_environments: Patterns | None = None
    prolog: str | None = None
    epilog: str | None = None
    calendar: str | None = None
    load_thresholds: dict[str, str] | None = None
    suspend_thresholds: dict[str, str] | None = None
    suspend_count: int | None = None
    suspend_interval: Seconds | None = None
    subordinates: tuple[Subordinate, ...] | None = None
    subordinate_slots: int | None = None


class QueueSettings(Struct, frozen=True):
    priority: int = 0
    default: bool = False
    hosts: Patterns = ("*",)
    default_time: Seconds | None = None
    default_cpu_time: Seconds | None = None
    default_memory: Bytes | None = None
    default_slot_memory: Bytes | None = None
    slots: int | None = None
    sequence: int = 0
    max_time: Seconds | None = None
    max_cpu_time: Seconds | None = None
    max_memory: Bytes | None = None
    max_cpus: int | None = None
    users: Members | None = None  # None means everybody, or only operators if it has subordinates.
    excluded_users: Members = ()
    projects: Patterns = ()
    parallel_environments: Patterns = ("*",)
    prolog: str | None = None
    epilog: str | None = None
    calendar: str | None = None
    load_thresholds: dict[str, str] = field(default_factory=dict)
    suspend_thresholds: dict[str, str] = field(default_factory=dict)
    suspend_count: int = 1
    suspend_interval: Seconds = 300.0
    subordinates: tuple[Subordinate, ...] = ()
    subordinate_slots: int | None = None
    overrides: dict[str, QueueOverride] = field(default_factory=dict)

    @property
    def variants(self) -> "list[QueueSettings | QueueOverride]":
        return [self, *self.overrides.values()]


class ParallelEnvironment(Struct, frozen=True):
    allocation: int | str = FILL_UP  # A number gives the slots on each host.
    slots: int | None = None
    users: Members = ("*",)
    excluded_users: Members = ()
    urgency_slots: int | str = "min"


class QuotaRule(Struct, frozen=True):
    name: str | None = None
    users: Members = ()
    projects: Patterns = ()
    queues: Patterns = ()
    hosts: Patterns = ()
    parallel_environments: Patterns = ()
    each: bool | tuple[str, ...] = False
    limit: dict[str, str] = field(default_factory=dict)

    def is_for_each(self, key: str) -> bool:
        if isinstance(self.each, bool):
            return self.each and bool(getattr(self, key))
        return key in self.each


class Quota(QuotaRule, frozen=True):
    """One rule, or a list of `rules` of which the first that matches applies."""

    enabled: bool = True
    rules: tuple[QuotaRule, ...] = ()

    @property
    def all_rules(self) -> tuple[QuotaRule, ...]:
        return self.rules or (self,)


class CalendarSettings(Struct, frozen=True):
    timezone: str | None = None
    week: tuple[str, ...] = ()
    year: tuple[str, ...] = ()
    strict: bool = False  # A task starts only if its time limit ends while the calendar is on.


class LoadSettings(Struct, frozen=True):
    sort: str = "load"
    formula: str | None = None  # With None, the host with the most free CPUs comes first.
    adjustments: dict[str, str] = field(default_factory=dict)
    adjustment_decay: Seconds = 450.0


class BackfillSettings(Struct, frozen=True):
    reservations: int = 8
    alike: int = 4  # the most reservations for tasks with equal requests
    default_duration: Seconds = 86400.0
    offset: Seconds = 60.0
    keep: bool = False  # Reservations last from cycle to cycle, so that none moves later.


def queue_names(requested: str) -> list[str]:
    """Returns the queues in a request such as `short,long@node01`."""
    return list(dict.fromkeys(entry.partition("@")[0] for entry in requested.split(",")))
