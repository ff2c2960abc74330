"""Defines the keys of `rota.yaml` for job order, fair share, tickets, projects and access."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ValidationInfo, model_validator

from rota.config.order_plugins import installed_orders
from rota.config.sections.queues import Values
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
    SignedAmount,
    between,
    one_of,
    requiring,
)
from rota.model.errors import Invalid, did_you_mean
from rota.model.settings import ordering as model
from rota.policies.order.sort_keys import FAIR_SHARE, SORT_KEYS


def _policy(name: str, info: ValidationInfo) -> str:
    if info.context:  # These settings are in force already, even if their plug-in has gone.
        return name
    built_in = set(model.BUILT_IN_ORDERS)
    if name not in built_in and name not in (installed := installed_orders()):
        raise Invalid(f'unknown order "{name}"{did_you_mean(name, built_in | installed)}')
    return name


def _hierarchy(letters: str) -> str:
    letters = "" if letters.upper() == "NONE" else letters.upper()
    if not set(letters) <= set("OFS") or len(set(letters)) < len(letters):
        raise Invalid("expected each of the letters O, F and S at most once, or NONE")
    return letters


_NO_SLASH = requiring(lambda name: "/" not in name, "a name in the share tree cannot contain a /")
_CAP = requiring(lambda factor: not 0 < factor < 1, "it must be at least 1, or 0 for no cap")
NodeName = Annotated[Name, _NO_SLASH]
_SORT_KEYS = [*SORT_KEYS, FAIR_SHARE]
_SortKey = Annotated[str, one_of("sort key", _SORT_KEYS), SchemaHint(enum=_SORT_KEYS)]
_Policy = Annotated[str, AfterValidator(_policy), SchemaHint(examples=list(model.BUILT_IN_ORDERS))]


class Budget(Section):
    gpu_hours: Amount | None = None
    cpu_hours: Amount | None = None
    per: Literal["day", "week", "month", "quarter", "year"] = "month"

    @model_validator(mode="after")
    def _has_an_amount(self) -> "Budget":
        if self.gpu_hours is None and self.cpu_hours is None:
            raise Invalid("a budget needs gpu_hours or cpu_hours")
        return self


class ShareNode(Section):
    shares: Amount = model.ShareNode().shares
    user: bool = False
    guarantee: Values = {}
    limit: Values = {}
    budget: Budget | None = None
    children: Annotated[dict[NodeName, "ShareNode"], OrEmptyDict] = {}


class Preemption(Section):
    grace: Annotated[Duration, between(0, 86400)] = model.PreemptionSettings().grace


class UsageWeights(Section):
    slots: Amount = model.UsageWeights().slots
    gpus: Amount = model.UsageWeights().gpus
    cpu: Amount = 0.0
    memory: Amount = 0.0
    io: Amount = 0.0


class EarlierUsage(Section):
    user: Name
    project: Name | None = None
    usage: Amount
    at: Amount


class Shares(Section):
    half_life: PositiveDuration = model.ShareSettings().half_life
    compensation_factor: Annotated[Amount, _CAP] = model.ShareSettings().compensation_factor
    rule: Literal["usage", "gridengine"] = "usage"
    usage: UsageWeights = UsageWeights()
    tree: Annotated[dict[NodeName, ShareNode], OrEmptyDict] = {}
    earlier_usage: Annotated[list[EarlierUsage], OrEmptyList] = []


class FunctionalWeights(Section):
    user: Amount = model.FunctionalWeights().user
    project: Amount = model.FunctionalWeights().project
    department: Amount = model.FunctionalWeights().department
    job: Amount = model.FunctionalWeights().job


class Tickets(Section):
    share_tree: Amount = model.TicketSettings().share_tree
    functional: Amount = 0.0
    functional_weights: FunctionalWeights = FunctionalWeights()
    hierarchy: Annotated[str, AfterValidator(_hierarchy)] = model.TicketSettings().hierarchy
    divide_functional: bool = True
    divide_override: bool = True


class Urgency(Section):
    cpus: SignedAmount = 0.0
    gpus: SignedAmount = 0.0
    memory: SignedAmount = 0.0
    waiting_time: Amount = 0.0
    deadline: Amount = model.UrgencySettings().deadline


class Weights(Section):
    priority: Amount = model.PriorityWeights().priority
    urgency: Amount = model.PriorityWeights().urgency
    tickets: Amount = model.PriorityWeights().tickets


class Order(Section):
    policy: _Policy = model.PRIORITY_ORDER
    weights: Weights | None = None
    sort_by: Annotated[list[_SortKey], OneOrMore] = []
    max_starve: PositiveDuration | None = None
    patience: PositiveDuration | None = None


class Caps(Section):
    running_per_user: Count | None = None
    running_per_array: Count | None = None
    queued_per_user: Count | None = None


class _Entitled(Section):
    functional_shares: Amount = 0.0
    override_tickets: Amount = 0.0


class User(_Entitled):
    default_project: Name | None = None


class Department(_Entitled):
    users: Members = []


class Project(_Entitled):
    users: Members = ["*"]
    excluded_users: Members = []


class Access(Section):
    users: Members = ["*"]
    excluded_users: Members = []
    operators: Members = []
    deadline_users: Members = []
    reservation_users: Members = []
    trusted_users: Members = []
    root_jobs: bool = False
    strict_projects: bool | None = None
