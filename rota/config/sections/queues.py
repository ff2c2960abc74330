"""Defines the keys of `rota.yaml` for queues, resources, quotas, calendars, load and backfill."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from rota.config.value_types import (
    Amount,
    Count,
    Duration,
    Members,
    Name,
    OneOrMore,
    OrEmptyDict,
    OrEmptyList,
    PositiveDuration,
    SchemaHint,
    Section,
    ShellLine,
    SignedAmount,
    Size,
    between,
)
from rota.model.errors import Invalid
from rota.model.settings import calendars
from rota.model.settings import queues as model
from rota.model.settings.load_formula import Formula
from rota.model.wildcards import patterns_in


def _checked_by(check: Callable[[str], object]) -> AfterValidator:
    def checked(text: str) -> str:
        check(text)
        return text

    return AfterValidator(checked)


def _word(name: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,127}", name):
        raise Invalid("a name can have only letters, digits and _ . + -, at most 128 of them")


def _count_or(*words: str) -> PlainValidator:
    def read(value: object) -> int | str:
        if value in words:
            return str(value)
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", str(value)):
            raise Invalid(f"expected a number of slots, or {', '.join(words)}")
        return int(str(value))

    return PlainValidator(read)


def _each(value: object) -> bool | list[str]:
    if isinstance(value, bool) or str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    keys = value if isinstance(value, list) else [value]
    if not all(key in model.QUOTA_FILTERS for key in keys):
        raise Invalid(f"expected true, false, or some of {', '.join(model.QUOTA_FILTERS)}")
    return list(map(str, keys))


Word = Annotated[str, _checked_by(_word)]
Pattern = Annotated[Name, _checked_by(patterns_in)]
Patterns = Annotated[list[Pattern], OneOrMore]
Instances = Annotated[Name, _checked_by(lambda key: [*map(patterns_in, key.split("@", 1))])]
Values = Annotated[dict[Name, Name], OrEmptyDict]
Whole = Annotated[int, Field(ge=-(2**31), lt=2**31)]
Slots = Annotated[int, Field(ge=0, lt=2**31)]
_WeekEntry = Annotated[str, _checked_by(partial(calendars.parse_entry, is_weekly=True))]
_YearEntry = Annotated[str, _checked_by(partial(calendars.parse_entry, is_weekly=False))]
_Threshold = Annotated[int | str, _count_or("full"), SchemaHint(Count | Literal["full"])]
_RULES = model.ONE_HOST, model.FILL_UP, model.ROUND_ROBIN
_Allocation = Annotated[int | str, _count_or(*_RULES), SchemaHint(Count | Literal[*_RULES])]
_UpToTenYears = Annotated[Duration, between(1, 10 * 365 * 86400)]


class Subordinate(Section):
    queue: Name
    threshold: _Threshold | None = None
    action: Literal["suspend", "requeue"] = "suspend"
    sequence: Whole = 0
    victim: Literal["shortest", "longest"] = "shortest"


OrQueueName = BeforeValidator(lambda value: {"queue": value} if isinstance(value, str) else value)
Subordinates = Annotated[list[Annotated[Subordinate, OrQueueName]], OneOrMore]


class Override(Section):
    slots: Slots | None = None
    sequence: Whole | None = None
    max_time: PositiveDuration | None = None
    max_cpu_time: PositiveDuration | None = None
    max_memory: Size | None = None
    max_cpus: Count | None = None
    users: Members | None = None
    excluded_users: Members | None = None
    projects: Patterns | None = None
    parallel_environments: Patterns | None = None
    prolog: ShellLine | None = None
    epilog: ShellLine | None = None
    calendar: str | None = None
    load_thresholds: Values | None = None
    suspend_thresholds: Values | None = None
    suspend_count: Count | None = None
    suspend_interval: PositiveDuration | None = None
    subordinates: Subordinates | None = None
    subordinate_slots: Count | None = None


class Queue(Section):
    priority: Whole = 0
    default: bool = False
    hosts: Patterns = ["*"]
    slots: Slots | None = None
    sequence: Whole = 0
    default_time: PositiveDuration | None = None
    default_cpu_time: PositiveDuration | None = None
    default_memory: Size | None = None
    default_slot_memory: Size | None = None
    max_time: PositiveDuration | None = None
    max_cpu_time: PositiveDuration | None = None
    max_memory: Size | None = None
    max_cpus: Count | None = None
    users: Members | None = None
    excluded_users: Members = []
    projects: Patterns = []
    parallel_environments: Patterns = ["*"]
    prolog: ShellLine | None = None
    epilog: ShellLine | None = None
    calendar: Name | None = None
    load_thresholds: Values = {}
    suspend_thresholds: Values = {}
    suspend_count: Count = model.QueueSettings().suspend_count
    suspend_interval: PositiveDuration = model.QueueSettings().suspend_interval
    subordinates: Subordinates = []
    subordinate_slots: Count | None = None
    overrides: Annotated[dict[Pattern, Override], OrEmptyDict] = {}


class Resource(Section):
    type: Literal["number", "size", "time", "string", "list", "flag"] | None = None
    relation: Literal["==", "!=", "<=", "<", ">=", ">"] | None = None
    consumable: bool = False
    per: Literal["job", "slot", "host"] = "job"
    default: Name | None = None
    aliases: Annotated[list[Word], OneOrMore] = []
    forced: bool = False
    exclusive: bool = False
    urgency: SignedAmount = 0.0
    cluster_wide: bool = False
    cluster: Name | None = None
    hosts: Annotated[dict[Pattern, Name], OrEmptyDict] = {}
    queues: Annotated[dict[Instances, Name], OrEmptyDict] = {}
    scaling: Annotated[dict[Pattern, Amount], OrEmptyDict] = {}


class ParallelEnvironment(Section):
    allocation: _Allocation = model.FILL_UP
    slots: Slots | None = None
    users: Members = ["*"]
    excluded_users: Members = []
    urgency_slots: Annotated[
        int | str, _count_or("min", "max", "avg"), SchemaHint(Count | Literal["min", "max", "avg"])
    ] = "min"


class QuotaRule(Section):
    name: Name | None = None
    users: Patterns = []
    projects: Patterns = []
    queues: Patterns = []
    hosts: Patterns = []
    parallel_environments: Patterns = []
    each: Annotated[
        bool | list[str],
        PlainValidator(_each),
        SchemaHint(bool | Annotated[list[Literal[*model.QUOTA_FILTERS]], OneOrMore]),
    ] = False
    limit: Values = {}


class Quota(QuotaRule):
    enabled: bool = True
    rules: Annotated[list[QuotaRule], OrEmptyList] = []


class Calendar(Section):
    timezone: Annotated[str, _checked_by(calendars.parse_zone)] | None = None
    week: Annotated[list[_WeekEntry], OneOrMore] = []
    year: Annotated[list[_YearEntry], OneOrMore] = []
    strict: bool = False


class Load(Section):
    sort: Literal["load", "sequence"] = "load"
    formula: Annotated[str, _checked_by(Formula)] | None = None
    adjustments: Values = {}
    adjustment_decay: PositiveDuration = model.LoadSettings().adjustment_decay


class Backfill(Section):
    reservations: Slots = model.BackfillSettings().reservations
    alike: Count = model.BackfillSettings().alike
    default_duration: _UpToTenYears = model.BackfillSettings().default_duration
    offset: Annotated[Duration, between(0, 86400)] = model.BackfillSettings().offset
    keep: bool = False
