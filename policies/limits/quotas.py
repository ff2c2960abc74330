"""Finds the quota rules that limit a task. In each enabled quota, the first matching rule wins."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from rota.model.cluster.resources import Resource, ResourceCatalog
from rota.model.settings.queues import Patterns, QuotaRule
from rota.model.settings.site import Settings
from rota.model.users import Caller
from rota.model.wildcards import evaluate_list
from rota.policies.limits.access_lists import is_member
from rota.policies.placement.host_classes import MILLI, HostClass, HostClasses

# A rule can limit these, and any consumable resource.
MEASURES = {
    "cpus": Resource("number", consumable=True),
    "gpus": Resource("number", consumable=True),
    "memory": Resource("size", consumable=True),
    "tasks": Resource("number", consumable=True),
}


class RuleMatch(NamedTuple):
    """A rule whose user and project filters match a job's owner."""

    quota: int
    position: int
    scope: tuple[tuple[str, str], ...]  # the user and project, if the rule counts each separately


class QuotaKey(Struct, frozen=True):
    quota: str
    rule: str
    scope: tuple[tuple[str, str], ...]
    measure: str


class Limit(NamedTuple):
    """One counter of a rule. With `is_for_each_host`, each host has one of its own."""

    key: QuotaKey
    is_for_each_host: bool
    resource: Resource
    capacity: int


def matching_rules(caller: Caller, project: str | None, settings: Settings) -> Iterator[RuleMatch]:
    is_caller = partial(is_member, caller, settings=settings)
    for number, quota in enumerate(settings.quotas):
        for position, rule in enumerate(quota.all_rules if quota.enabled else ()):
            has_user = not rule.users or evaluate_list(rule.users, is_caller)
            if has_user and filter_matches(rule.projects, project):
                yield RuleMatch(number, position, _scope(rule, users=caller.user, projects=project))


def limits(
    classes: HostClasses,
    matches: tuple[RuleMatch, ...],
    host_class: HostClass,
    queue: str,
    environment: str | None,
) -> Iterator[Limit]:
    settled = set()
    for number, position, owner in matches:
        quota = classes.settings.quotas[number]
        rule = quota.all_rules[position]
        if number in settled or (number, position) not in host_class.quota_rules:
            continue
        in_environment = filter_matches(rule.parallel_environments, environment)
        if not in_environment or not filter_matches(rule.queues, queue):
            continue
        settled.add(number)
        scope = owner + _scope(rule, queues=queue, parallel_environments=environment)
        name = (quota.rules and rule.name) or str(position + 1)
        quota_name, by_host = quota.name or str(number + 1), rule.is_for_each("hosts")
        for word, text in rule.limit.items():
            measure, resource = measure_of(word, classes.catalog)
            capacity = round(float(resource.parse(text)) * MILLI)
            yield Limit(QuotaKey(quota_name, name, scope, measure), by_host, resource, capacity)


def measure_of(word: str, catalog: ResourceCatalog) -> tuple[str, Resource]:
    word = "cpus" if word == "slots" else word
    if word in MEASURES:
        return word, MEASURES[word]
    name = catalog.name_of(word)
    return name, catalog[name]


def filter_matches(patterns: Patterns, name: str | None) -> bool:
    """An empty filter matches everything. `*` needs a name, so `!*` matches a missing one."""
    return not patterns or evaluate_list(
        patterns, lambda p: name is not None and fnmatchcase(name, p)
    )


def _scope(rule: QuotaRule, **names: str | None) -> tuple[tuple[str, str], ...]:
    each = (key for key in names if rule.is_for_each(key))
    return tuple((key.removesuffix("s"), names[key] or "") for key in each)
