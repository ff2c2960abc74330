"""Quota sets: each one that is enabled holds a task to the first of its rules that matches."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from rota.model.cluster.resources import Resource, Vocabulary
from rota.model.settings.queues import Patterns, QuotaRule
from rota.model.settings.site import Settings
from rota.model.users import Caller
from rota.model.wildcards import selects
from rota.policies.limits.access_lists import is_member
from rota.policies.placement.host_classes import MILLI, Kind, Site

# What a limit can be on, besides consumables.
MEASURES = {
    "cpus": Resource("number", consumable=True),
    "gpus": Resource("number", consumable=True),
    "memory": Resource("size", consumable=True),
    "tasks": Resource("number", consumable=True),
}


class Match(NamedTuple):
    """A rule whose filters on users and projects take an owner's jobs."""

    quota: int
    position: int
    scope: tuple[tuple[str, str], ...]  # the user and project, if it counts for each


class Limit(NamedTuple):
    """One counter of a rule. With `is_for_each_host`, each host has one of its own."""

    quota: str
    rule: str
    scope: tuple[tuple[str, str], ...]
    is_for_each_host: bool
    measure: str
    resource: Resource
    capacity: int


def owners_matches(caller: Caller, project: str | None, settings: Settings) -> Iterator[Match]:
    for number, quota in enumerate(settings.quotas):
        for position, rule in enumerate(quota.all_rules if quota.enabled else ()):
            has_user = not rule.users or selects(
                rule.users, lambda m: is_member(caller, m, settings)
            )
            if has_user and takes(rule.projects, project):
                scope = _scope(rule, users=caller.user, projects=project)
                yield Match(number, position, scope)


def limits(
    site: Site, matches: tuple[Match, ...], kind: Kind, queue: str, environment: str | None
) -> Iterator[Limit]:
    settled = set()
    for number, position, owner in matches:
        quota = site.settings.quotas[number]
        rule = quota.all_rules[position]
        is_here = (number, position) in kind.quota_rules and takes(rule.queues, queue)
        if number in settled or not is_here or not takes(rule.parallel_environments, environment):
            continue
        settled.add(number)
        scope = owner + _scope(rule, queues=queue, parallel_environments=environment)
        name = (quota.rules and rule.name) or str(position + 1)
        for word, text in rule.limit.items():
            measure, resource = measure_of(word, site.vocabulary)
            capacity = round(float(resource.parse(text)) * MILLI)
            by_host = rule.is_for_each("hosts")
            yield Limit(
                quota.name or str(number + 1), name, scope, by_host, measure, resource, capacity
            )


def measure_of(word: str, vocabulary: Vocabulary) -> tuple[str, Resource]:
    word = "cpus" if word == "slots" else word
    if word in MEASURES:
        return word, MEASURES[word]
    name = vocabulary.name_of(word)
    return name, vocabulary[name]


def takes(patterns: Patterns, name: str | None) -> bool:
    """An empty filter takes everything. `*` needs a name, so `!*` takes what has none."""
    return not patterns or selects(patterns, lambda p: name is not None and fnmatchcase(name, p))


def _scope(rule: QuotaRule, **names: str | None) -> tuple[tuple[str, str], ...]:
    each = (key for key in names if rule.is_for_each(key))
    return tuple((key.removesuffix("s"), names[key] or "") for key in each)
