"""Checks that the queues, resources and quotas in `rota.yaml` agree with each other."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from rota.config.error_messages import Mistakes, unknown
from rota.config.yaml_document import Path
from rota.model.cluster.resources import BUILT_IN, NUMERIC_TYPES, Resource, ResourceCatalog
from rota.model.errors import RotaError, did_you_mean
from rota.model.settings.load_formula import Formula
from rota.model.settings.queues import QUOTA_FILTERS, QueueOverride, QueueSettings, Quota, QuotaRule
from rota.model.settings.site import Settings
from rota.model.wildcards import matches, patterns_in
from rota.policies.limits.quotas import MEASURES, measure_of

_RESERVED_NAMES = (*MEASURES, "slots", "time")  # Each of these has a submit option of its own.


def find_cycle(graph: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


class QueueCheck:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._catalog = ResourceCatalog(settings.resources)

    def mistakes(self) -> Mistakes:
        settings = self._settings
        for name, members in settings.host_groups.items():
            yield from self._check_hosts(("host_groups", name), members)
        nested = {name: _groups_in(members) for name, members in settings.host_groups.items()}
        if cycle := find_cycle(nested):
            yield ("host_groups", cycle[0]), f"it contains itself: {', '.join(cycle)}"

        for name, resource in self._catalog.site_defined.items():
            yield from self._check_resource(("resources", name), name, resource)
        for name, queue in settings.queues.items():
            yield from self._check_queue(("queues", name), queue)
        below = {
            name: [each.queue for variant in queue.variants for each in variant.subordinates or ()]
            for name, queue in settings.queues.items()
        }
        if cycle := find_cycle(below):
            problem = f"the queue is its own subordinate: {', '.join(cycle)}"
            yield ("queues", cycle[0], "subordinates"), problem

        for number, quota in enumerate(settings.quotas):
            yield from self._check_quota(("quotas", number), quota, settings.quotas[:number])
        yield from self._check_load()

    def _check_queue(self, path: Path, queue: QueueSettings) -> Mistakes:
        yield from self._check_hosts((*path, "hosts"), queue.hosts)
        yield from self._check_variant(path, queue)
        for hosts, override in queue.overrides.items():
            yield from self._check_hosts((*path, "overrides", hosts), [hosts])
            yield from self._check_variant((*path, "overrides", hosts), override)
        for limit in ("time", "cpu_time", "memory"):
            default, most = getattr(queue, f"default_{limit}"), getattr(queue, f"max_{limit}")
            if default and most and default > most:
                yield (*path, f"default_{limit}"), f"it is more than max_{limit}"
        if queue.default_memory and queue.default_slot_memory:
            yield (*path, "default_slot_memory"), "give either this or default_memory"
        has_subordinates = any(each.subordinates for each in queue.variants)
        if any(each.subordinate_slots for each in queue.variants) and not has_subordinates:
            yield (*path, "subordinate_slots"), "it has no effect unless the queue has subordinates"

    def _check_variant(self, path: Path, variant: QueueSettings | QueueOverride) -> Mistakes:
        """Checks the keys that both a queue and its overrides can have."""
        queues, calendars = self._settings.queues, self._settings.calendars
        for position, each in enumerate(variant.subordinates or ()):
            if each.queue not in queues:
                yield (*path, "subordinates", position), unknown("queue", each.queue, queues)
        if variant.calendar and variant.calendar not in calendars:
            yield (*path, "calendar"), unknown("calendar", variant.calendar, calendars)
        yield from self._check_environments(path, variant.parallel_environments or ())
        for key in ("load_thresholds", "suspend_thresholds"):
            for word, text in (getattr(variant, key) or {}).items():
                yield from _error_from((*path, key, word), self._catalog.read, word, text)
        for word in variant.suspend_thresholds or ():
            with suppress(RotaError):  # An unknown name has been reported above.
                name = self._catalog.name_of(word)
                if self._catalog[name].consumable or name.startswith("cpus_"):
                    problem = "suspending a task does not free this, so the task would never resume"
                    yield (*path, "suspend_thresholds", word), problem

    def _check_resource(self, path: Path, name: str, resource: Resource) -> Mistakes:
        others = {other: each for other, each in self._settings.resources.items() if other != name}
        taken = {*BUILT_IN, *others, *(alias for each in others.values() for alias in each.aliases)}
        for word in (name, *resource.aliases):
            if word in _RESERVED_NAMES:
                yield path, f'"{word}" is built in, with an option of its own; choose another name'
            elif word != name and word in taken:
                yield (*path, "aliases"), f'"{word}" is the name of another resource'

        for key, problem in _contradictions(name, resource):
            yield (*path, key), problem

        values: dict[Path, str | None]
        values = {("default",): resource.default, ("cluster",): resource.cluster}
        values |= {("hosts", key): text for key, text in resource.hosts.items()}
        values |= {("queues", key): text for key, text in resource.queues.items()}
        for keys, text in values.items():
            if text is not None:
                yield from _error_from((*path, *keys), resource.parse, text)
        yield from self._check_hosts((*path, "hosts"), resource.hosts)
        yield from self._check_hosts((*path, "scaling"), resource.scaling)
        for key in resource.queues:
            queue, at, hosts = key.partition("@")
            yield from _unmatched((*path, "queues", key), [queue], "queue", self._settings.queues)
            yield from self._check_hosts((*path, "queues", key), [hosts] if at else [])

    def _check_quota(self, path: Path, quota: Quota, earlier: Iterable[Quota]) -> Mistakes:
        if quota.name is not None and any(each.name == quota.name for each in earlier):
            yield (*path, "name"), f'there is a quota "{quota.name}" already'
        if not quota.rules:
            yield from self._check_rule(path, quota)
        elif replace(quota, name=None, enabled=True, rules=()) != Quota():
            yield path, "the quota has rules, so put its filters and limits inside each rule"
        for position, rule in enumerate(quota.rules):
            yield from self._check_rule((*path, "rules", position), rule)
            earlier_names = [each.name for each in quota.rules[:position]]
            if rule.name is not None and rule.name in earlier_names:
                yield (*path, "rules", position), f'there is a rule "{rule.name}" already'

    def _check_rule(self, path: Path, rule: QuotaRule) -> Mistakes:
        if not rule.limit and isinstance(rule, Quota):
            yield path, "it needs a limit, such as limit: {cpus: 64}"
        if rule.each is True and not any(rule.is_for_each(key) for key in QUOTA_FILTERS):
            yield (*path, "each"), 'it needs a filter to say what is counted, such as users: ["*"]'
        yield from self._check_hosts((*path, "hosts"), rule.hosts)
        yield from _unmatched((*path, "queues"), rule.queues, "queue", self._settings.queues)
        yield from self._check_environments(path, rule.parallel_environments)
        for word, text in rule.limit.items():
            yield from _error_from((*path, "limit", word), self._check_limit, word, text)

    def _check_limit(self, word: str, text: str) -> None:
        try:
            _, resource = measure_of(word, self._catalog)
        except RotaError:
            resource = Resource()
        if not resource.consumable:
            known = [name for name, each in self._catalog.site_defined.items() if each.consumable]
            hint = did_you_mean(word, [*MEASURES, *known])
            raise RotaError(f'"{word}" is not a consumable resource that a quota can limit{hint}')
        resource.parse(text)

    def _check_load(self) -> Mistakes:
        load = self._settings.load
        for word in sorted(Formula(load.formula).names) if load.formula else ():
            yield from _error_from(("load", "formula"), self._check_numeric, word)
        for word, text in load.adjustments.items():
            yield from _error_from(("load", "adjustments", word), self._check_numeric, word, text)

    def _check_numeric(self, word: str, text: str = "0") -> None:
        resource = self._catalog[self._catalog.name_of(word)]
        if resource.type not in NUMERIC_TYPES:
            raise RotaError(f'"{word}" is a {resource.type}, and not a number')
        resource.parse(text)

    def _check_hosts(self, path: Path, expressions: Iterable[str]) -> Mistakes:
        for group in _groups_in(expressions):
            if group not in self._settings.host_groups:
                yield path, unknown("host group", group, self._settings.host_groups)

    def _check_environments(self, path: Path, expressions: Iterable[str]) -> Mistakes:
        path, known = (*path, "parallel_environments"), self._settings.parallel_environments
        return _unmatched(path, expressions, "parallel environment", known)


def _contradictions(name: str, resource: Resource) -> Iterator[tuple[str, str]]:
    is_numeric = resource.type in NUMERIC_TYPES
    if name in BUILT_IN and resource.type != BUILT_IN[name].type:
        yield "type", f"the resource is built in, so its type must be {BUILT_IN[name].type}"
    for key in ("consumable", "scaling"):
        if getattr(resource, key) and not is_numeric:
            yield key, "it needs the type number, size or time"
    if resource.consumable and is_numeric and resource.relation != "<=":
        yield "relation", "a consumable resource must have the relation <="
    if not is_numeric and resource.relation not in ("==", "!="):
        yield "relation", "a string or a flag must have the relation == or !="
    if resource.exclusive and resource.type != "flag":
        yield "exclusive", "it needs the type flag"
    if resource.exclusive and resource.cluster is not None:
        yield "cluster", "an exclusive resource cannot be set on the cluster; use hosts or queues"
    if resource.per != "job" and not resource.consumable:
        yield "per", "it needs consumable: true"


def _unmatched(
    path: Path, expressions: Iterable[str], noun: str, known: Collection[str]
) -> Mistakes:
    for pattern in (each for expression in expressions for each in patterns_in(expression)):
        if pattern != "*" and not any(matches(pattern, name) for name in known):
            yield path, unknown(noun, pattern, known)


def _error_from(path: Path, check: Callable[..., object], *arguments: str) -> Mistakes:
    try:
        check(*arguments)
    except RotaError as error:
        yield path, str(error)


def _groups_in(expressions: Iterable[str]) -> list[str]:
    patterns = (each for expression in expressions for each in patterns_in(expression))
    return [pattern[1:] for pattern in patterns if pattern.startswith("@")]
