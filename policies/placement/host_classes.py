"""A site's settings in the form that placing needs: hosts that are set up alike form a kind."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import asdict, replace

from rota.model.cluster.resources import BUILT_IN, Resource, Value, Vocabulary
from rota.model.errors import Invalid
from rota.model.settings.calendars import Calendar
from rota.model.settings.load_formula import Formula
from rota.model.settings.queues import QueueSettings
from rota.model.settings.site import Settings
from rota.model.wildcards import names, names_host
from rota.policies.backfill.timeline import Pool, Topic
from rota.policies.limits.access_lists import users_of
from rota.policies.runtime.subordinate_queues import Hierarchy

Item = TypeVar("Item")

MILLI = 1000
ALONE = 1 << 30  # of an exclusive resource, a task takes all this if it asks, and 1 if not
CPUS = Topic("cpus", "CPU")
MEMORY = Topic("memory", "memory", resource=Resource("size"))
GPUS = Topic("gpus", "GPU", scale=MILLI)


def host_key(resource: str) -> str:
    return f"host {resource}"


def queue_key(queue: str, resource: str) -> str:
    return f"queue {queue} {resource}"


class Kind:
    """The queues, resource values and quota rules that some hosts have in common."""

    def __init__(
        self,
        site: "Site",
        queues: dict[str, QueueSettings],
        values: dict[tuple[str, str], Value],
        scaling: dict[str, float],
        quota_rules: frozenset[tuple[int, int]],
    ) -> None:
        self.queues = queues  # with this kind's overrides in place
        self.values = values  # by queue, or "" for the host, and resource
        self.scaling = scaling
        self.quota_rules = quota_rules
        self.hosts = 0  # a bit for each
        self.hierarchy = Hierarchy(queues)
        self.has_thresholds = any(
            q.load_thresholds or q.suspend_thresholds for q in queues.values()
        )

        # The pools that each of its hosts has, besides those for CPUs, memory and GPUs.
        self.supplies: dict[str, tuple[int, Topic]] = {}
        for name, queue in queues.items():
            if queue.slots is not None:
                topic = Topic("queue_slots", "slot", f'in the queue "{name}"')
                self.supplies[queue_key(name, "slots")] = queue.slots, topic
        for (name, resource), value in values.items():
            place = f'in the queue "{name}"' if name else "on a host"
            if (supply := site.supply(resource, value, place)) is not None:
                self.supplies[queue_key(name, resource) if name else host_key(resource)] = supply
        for ceiling in self.hierarchy.ceilings:
            if ceiling.slots is not None:
                place = f'that "{ceiling.top}" shares with its subordinates'
                self.supplies[ceiling.key] = ceiling.slots, Topic("queue_slots", "slot", place)

        own = (
            name
            for name, each in site.vocabulary.own.items()
            if each.consumable and not each.cluster_wide
        )
        is_reported = (name for name in own if name in BUILT_IN or site.settings.execution.sensors)
        self.corrected = [key for key in map(host_key, is_reported) if key in self.supplies]

        # Whether a start or an end can change the state of its queues.
        self.reacts = bool(self.hierarchy.below or self.has_thresholds or site.adjustments)


class Site:
    def __init__(
        self, settings: Settings, advertised: Mapping[str, Resource] | None = None
    ) -> None:
        """What hosts advertise is a resource too, unless the settings use the name."""
        self.settings = settings
        taken = {
            *BUILT_IN,
            *(name for each in settings.resources.values() for name in each.aliases),
        }
        more = {name: each for name, each in (advertised or {}).items() if name not in taken}
        self.vocabulary = Vocabulary(more | settings.resources)
        self.calendars = {name: Calendar(each) for name, each in settings.calendars.items()}
        self.formula = Formula(settings.load.formula) if settings.load.formula else None
        self.adjustments = dict(self.numbers(settings.load.adjustments))
        self.kinds: list[Kind] = []
        self._kinds: dict[Hashable, Kind] = {}

        own = self.vocabulary.own
        self.values = {name: r.parse(r.cluster) for name, r in own.items() if r.cluster is not None}
        self.pools: dict[Hashable, Pool] = {}  # those that hosts share
        for name, value in self.values.items():
            if own[name].consumable and (supply := self.supply(name, value, "in the cluster")):
                self.pools[name] = Pool(*supply)
        for name, environment in settings.parallel_environments.items():
            if environment.slots is not None:
                topic = Topic("environment_slots", "slot", f'in the parallel environment "{name}"')
                self.pools["environment", name] = Pool(environment.slots, topic)

        # Whether a start on one host can trip a threshold on another.
        words = {
            word
            for each in settings.queue_variants
            for word in (*(each.load_thresholds or ()), *(each.suspend_thresholds or ()))
        }
        watched = set(map(self.vocabulary.name_of, words))
        self.watches_cluster = any(self.vocabulary[name].cluster_wide for name in watched)
        adjusted = self.watches_cluster and not watched.isdisjoint(self.adjustments)
        self.reacts_everywhere = adjusted or not watched.isdisjoint(self.pools)

    def variants(self, queue: str) -> list[QueueSettings]:
        """As it is written, and with each of its overrides."""
        overrides = self.settings.queues[queue].overrides
        return [self._overridden(queue, keys) for keys in [(), *((key,) for key in overrides)]]

    def numbers(self, texts: Mapping[str, str]) -> list[tuple[str, float]]:
        pairs = (self.vocabulary.read(word, text) for word, text in texts.items())
        return [(name, float(value)) for name, value in pairs]

    def supply(self, name: str, value: Value, place: str) -> tuple[int, Topic] | None:
        resource = self.vocabulary[name]
        if resource.exclusive and value:
            return ALONE, Topic("exclusive", name, place)
        if resource.consumable:
            return round(float(value) * MILLI), Topic("resource", name, place, resource, MILLI)
        return None

    def fixed(self, kind: Kind, queue: str, name: str) -> Value | None:
        """The queue's value counts before the host's, and that before the cluster's."""
        if name == "qname":
            return queue
        on_host = kind.values.get(("", name), self.values.get(name))
        return kind.values.get((queue, name), on_host)

    def covers(self, patterns: tuple[str, ...], host: str) -> bool:
        return names_host(patterns, host, self.settings.host_groups)

    def kind_of(self, host: str, advertised: Mapping[str, str | float] | None = None) -> Kind:
        overrides = {
            name: tuple(self._matching(queue.overrides, host))
            for name, queue in self.settings.queues.items()
            if self.covers(queue.hosts, host)
        }
        values, scaling = {}, {}
        for name, resource in self.vocabulary.own.items():
            if advertised and name in advertised:
                with suppress(Invalid):
                    values["", name] = resource.parse(str(advertised[name]))
            for key in self._matching(resource.hosts, host):
                values["", name] = resource.parse(resource.hosts[key])
            for key in self._matching(resource.scaling, host):
                scaling[name] = resource.scaling[key]
            for key in sorted(
                resource.queues, key=lambda key: ("@" in key, key.endswith(f"@{host}"))
            ):
                pattern, _, hosts = key.partition("@")
                for queue in overrides if self.covers((hosts or "*",), host) else ():
                    if names([pattern], queue):
                        values[queue, name] = resource.parse(resource.queues[key])
        rules = frozenset(
            (number, position)
            for number, quota in enumerate(self.settings.quotas)
            for position, rule in enumerate(quota.all_rules)
            if not rule.hosts or self.covers(rule.hosts, host)
        )

        key_of_kind = tuple(overrides.items()), tuple(values.items()), tuple(scaling.items()), rules
        if key_of_kind not in self._kinds:
            queues = {name: self._overridden(name, keys) for name, keys in overrides.items()}
            self._kinds[key_of_kind] = Kind(self, queues, values, scaling, rules)
            self.kinds.append(self._kinds[key_of_kind])
        return self._kinds[key_of_kind]

    def _matching(self, by_host: Mapping[str, Item], host: str) -> list[str]:
        """The weakest first: groups and patterns as they stand, then the host's own name."""
        keys = [key for key in by_host if self.covers((key,), host)]
        return sorted(keys, key=lambda key: key.lower() == host.lower())

    def _overridden(self, name: str, keys: tuple[str, ...]) -> QueueSettings:
        queue = self.settings.queues[name]
        for override in [queue.overrides[key] for key in keys]:
            given = {key: value for key, value in asdict(override).items() if value is not None}
            queue = replace(queue, **given)
        return replace(queue, users=users_of(queue, self.settings))
