"""The mistakes among queues, resources and quotas that show only when they are put together."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from rota.config.yaml_document import Path
from rota.model.cluster.resources import BUILT_IN, NUMERIC, Resource, Vocabulary
from rota.model.errors import RotaError, suggestion
from rota.model.settings.load_formula import Formula
from rota.model.settings.queues import QUOTA_FILTERS, Override, QueueSettings, Quota, QuotaRule
from rota.model.settings.site import Settings
from rota.model.wildcards import matches, patterns_in
from rota.policies.limits.quotas import MEASURES, measure_of

Mistake = tuple[Path, str]

_OPTIONS = (*MEASURES, "slots", "time")  # each has an option of its own


def circle_in(graph: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


class QueueCheck:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._vocabulary = Vocabulary(settings.resources)

    def mistakes(self) -> Iterator[Mistake]:
        settings = self._settings
        for name, members in settings.host_groups.items():
            yield from self._hosts(("host_groups", name), members)
        if circle := circle_in(
            {name: _groups_in(each) for name, each in settings.host_groups.items()}
        ):
            yield ("host_groups", circle[0]), f"it contains itself: {', '.join(circle)}"

        for name, resource in self._vocabulary.own.items():
            yield from self._resource(("resources", name), name, resource)
        for name, queue in settings.queues.items():
            yield from self._queue(("queues", name), queue)
        below = {
            name: [each.queue for variant in queue.variants for each in variant.subordinates or ()]
            for name, queue in settings.queues.items()
        }
        if circle := circle_in(below):
            yield (
                ("queues", circle[0], "subordinates"),
                f"it is its own subordinate: {', '.join(circle)}",
            )

        for number, quota in enumerate(settings.quotas):
            yield from self._quota(("quotas", number), quota, settings.quotas[:number])
        yield from self._load()
        for name, meant in settings.gridengine.environments.items():
            if meant not in (known := settings.parallel_environments):
                yield (
                    ("gridengine", "environments", name),
                    unknown("parallel environment", meant, known),
                )

    def _queue(self, path: Path, queue: QueueSettings) -> Iterator[Mistake]:
        yield from self._hosts((*path, "hosts"), queue.hosts)
        yield from self._terms(path, queue)
        for hosts, override in queue.overrides.items():
            yield from self._hosts((*path, "overrides", hosts), [hosts])
            yield from self._terms((*path, "overrides", hosts), override)
        for limit in ("time", "cpu_time", "memory"):
            default, most = getattr(queue, f"default_{limit}"), getattr(queue, f"max_{limit}")
            if default and most and default > most:
                yield (*path, f"default_{limit}"), f"it is more than max_{limit}"
        variants = queue.variants
        if any(each.subordinate_slots for each in variants) and not any(
            each.subordinates for each in variants
        ):
            yield (*path, "subordinate_slots"), "it needs subordinates"

    def _terms(self, path: Path, terms: QueueSettings | Override) -> Iterator[Mistake]:
        settings = self._settings
        for position, each in enumerate(terms.subordinates or ()):
            if each.queue not in settings.queues:
                yield (
                    (*path, "subordinates", position),
                    unknown("queue", each.queue, settings.queues),
                )
        if terms.calendar and terms.calendar not in settings.calendars:
            yield (*path, "calendar"), unknown("calendar", terms.calendar, settings.calendars)
        yield from self._environments((*path, "parallel_environments"), terms.parallel_environments)
        for key in ("load_thresholds", "suspend_thresholds"):
            for word, text in (getattr(terms, key) or {}).items():
                yield from _failing((*path, key, word), self._vocabulary.read, word, text)
        for word in terms.suspend_thresholds or ():
            with suppress(RotaError):
                name = self._vocabulary.name_of(word)
                if self._vocabulary[name].consumable or name.startswith("cpus_"):
                    yield (
                        (*path, "suspend_thresholds", word),
                        "a suspended task keeps it, so would never go on",
                    )

    def _resource(self, path: Path, name: str, resource: Resource) -> Iterator[Mistake]:
        others = {other: each for other, each in self._settings.resources.items() if other != name}
        taken = {*BUILT_IN, *others, *(alias for each in others.values() for alias in each.aliases)}
        for word in (name, *resource.aliases):
            if word in _OPTIONS:
                yield path, f'"{word}" is built in, with an option of its own; choose another name'
            elif word != name and word in taken:
                yield (*path, "aliases"), f'"{word}" is the name of another resource'

        yield from (((*path, key), problem) for key, problem in _contradictions(name, resource))

        values: dict[Path, str | None] = {
            ("default",): resource.default,
            ("cluster",): resource.cluster,
        }
        values |= {("hosts", key): text for key, text in resource.hosts.items()}
        values |= {("queues", key): text for key, text in resource.queues.items()}
        for keys, text in values.items():
            if text is not None:
                yield from _failing((*path, *keys), resource.parse, text)
        yield from self._hosts((*path, "hosts"), resource.hosts)
        yield from self._hosts((*path, "scaling"), resource.scaling)
        for key in resource.queues:
            queue, at, hosts = key.partition("@")
            yield from _named((*path, "queues", key), [queue], "queue", self._settings.queues)
            yield from self._hosts((*path, "queues", key), [hosts] if at else [])

    def _quota(self, path: Path, quota: Quota, earlier: Iterable[Quota]) -> Iterator[Mistake]:
        if quota.name is not None and any(each.name == quota.name for each in earlier):
            yield (*path, "name"), f'there is a quota "{quota.name}" already'
        if not quota.rules:
            yield from self._rule(path, quota)
        elif replace(quota, name=None, enabled=True, rules=()) != Quota():
            yield path, "with rules, the filters and limits go inside each rule"
        for position, rule in enumerate(quota.rules):
            yield from self._rule((*path, "rules", position), rule)
            if rule.name is not None and any(
                each.name == rule.name for each in quota.rules[:position]
            ):
                yield (*path, "rules", position), f'there is a rule "{rule.name}" already'

    def _rule(self, path: Path, rule: QuotaRule) -> Iterator[Mistake]:
        if not rule.limit and isinstance(rule, Quota):
            yield path, "it needs a limit, such as limit: {cpus: 64}"
        if rule.each is True and not any(rule.is_for_each(key) for key in QUOTA_FILTERS):
            yield (*path, "each"), 'each of what? Add a filter, such as users: ["*"]'
        yield from self._hosts((*path, "hosts"), rule.hosts)
        yield from _named((*path, "queues"), rule.queues, "queue", self._settings.queues)
        yield from self._environments((*path, "parallel_environments"), rule.parallel_environments)
        for word, text in rule.limit.items():
            yield from _failing((*path, "limit", word), self._limit, word, text)

    def _limit(self, word: str, text: str) -> None:
        try:
            _, resource = measure_of(word, self._vocabulary)
        except RotaError:
            resource = Resource()
        if not resource.consumable:
            known = [
                *MEASURES,
                *(name for name, each in self._vocabulary.own.items() if each.consumable),
            ]
            raise RotaError(f'"{word}" cannot be counted{suggestion(word, known)}')
        resource.parse(text)

    def _load(self) -> Iterator[Mistake]:
        load = self._settings.load
        for word in sorted(Formula(load.formula).names) if load.formula else ():
            yield from _failing(("load", "formula"), self._number, word)
        for word, text in load.adjustments.items():
            yield from _failing(("load", "adjustments", word), self._number, word, text)

    def _number(self, word: str, text: str = "0") -> None:
        resource = self._vocabulary[self._vocabulary.name_of(word)]
        if resource.type not in NUMERIC:
            raise RotaError(f'"{word}" is a {resource.type}, and not a number')
        resource.parse(text)

    def _hosts(self, path: Path, expressions: Iterable[str]) -> Iterator[Mistake]:
        for group in _groups_in(expressions):
            if group not in self._settings.host_groups:
                yield path, unknown("host group", group, self._settings.host_groups)

    def _environments(self, path: Path, expressions: Iterable[str] | None) -> Iterator[Mistake]:
        return _named(
            path, expressions or (), "parallel environment", self._settings.parallel_environments
        )


def _contradictions(name: str, resource: Resource) -> Iterator[tuple[str, str]]:
    is_numeric = resource.type in NUMERIC
    if name in BUILT_IN and resource.type != BUILT_IN[name].type:
        yield "type", f"it is built in, as a {BUILT_IN[name].type}"
    for key in ("consumable", "scaling"):
        if getattr(resource, key) and not is_numeric:
            yield key, "it needs the type number, size or time"
    if resource.consumable and is_numeric and resource.relation != "<=":
        yield "relation", "that of a consumable is <="
    if not is_numeric and resource.relation not in ("==", "!="):
        yield "relation", "expected == or !="
    if resource.exclusive and resource.type != "flag":
        yield "exclusive", "it needs the type flag"
    if resource.exclusive and resource.cluster is not None:
        yield "cluster", "an exclusive resource is set on hosts or queues"
    if resource.per != "job" and not resource.consumable:
        yield "per", "it needs consumable: true"


def _named(
    path: Path, expressions: Iterable[str], noun: str, known: Collection[str]
) -> Iterator[Mistake]:
    for pattern in (each for expression in expressions for each in patterns_in(expression)):
        if pattern != "*" and not any(matches(pattern, name) for name in known):
            yield path, unknown(noun, pattern, known)


def _failing(path: Path, check: Callable[..., object], *arguments: str) -> Iterator[Mistake]:
    try:
        check(*arguments)
    except RotaError as error:
        yield path, str(error)


def unknown(noun: str, name: str, known: Iterable[str]) -> str:
    return f'there is no {noun} "{name}"{suggestion(name, known)}'


def _groups_in(expressions: Iterable[str]) -> list[str]:
    patterns = (each for expression in expressions for each in patterns_in(expression))
    return [pattern[1:] for pattern in patterns if pattern.startswith("@")]
