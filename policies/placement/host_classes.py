"""Resolves the settings for placement. Hosts that the settings treat alike form a host class."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress

from msgspec.structs import asdict, replace

from rota.model.cluster.resources import BUILT_IN, Resource, ResourceCatalog, Value
from rota.model.errors import Invalid
from rota.model.settings.calendars import Calendar
from rota.model.settings.load_formula import Formula
from rota.model.settings.queues import QueueSettings
from rota.model.settings.site import Settings
from rota.model.units import MILLI as MILLI
from rota.model.wildcards import list_matches, list_matches_host
from rota.policies.backfill.timeline import Pool, PoolLabel
from rota.policies.limits.access_lists import users_of
from rota.policies.runtime.subordinate_queues import Hierarchy

# The capacity of an exclusive resource. A task takes all of it if it asks for it, and 1 if not.
EXCLUSIVE = 1 << 30
CPUS = PoolLabel("cpus", "CPU", scale=MILLI)
MEMORY = PoolLabel("memory", "memory", resource=Resource("size"))
GPUS = PoolLabel("gpus", "GPU", scale=MILLI)


def host_key(resource: str) -> str:
    return f"host {resource}"


def queue_key(queue: str, resource: str) -> str:
    return f"queue {queue} {resource}"


def _queue_slots(slots: int, place: str) -> tuple[int, PoolLabel]:
    return slots * MILLI, PoolLabel("queue_slots", "slot", place, scale=MILLI)


class HostClass:
    """The queues, resource values and quota rules that some hosts have in common."""

    def __init__(
        self,
        classes: "HostClasses",
        queues: dict[str, QueueSettings],
        values: dict[tuple[str, str], Value],
        scaling: dict[str, float],
        quota_rules: frozenset[tuple[int, int]],
    ) -> None:
        self.queues = queues  # with the overrides for these hosts applied
        self.values = values  # by queue, or "" for the host, and resource
        self.scaling = scaling
        self.quota_rules = quota_rules
        self.hosts = 0  # a bit for each
        self.hierarchy = Hierarchy(queues)
        thresholds = (each.load_thresholds or each.suspend_thresholds for each in queues.values())
        self.has_thresholds = any(thresholds)

        # The pools that each of its hosts has, besides those for CPUs, memory and GPUs.
        self.capacities: dict[str, tuple[int, PoolLabel]] = {}
        for name, queue in queues.items():
            if queue.slots is not None:
                place = f'in the queue "{name}"'
                self.capacities[queue_key(name, "slots")] = _queue_slots(queue.slots, place)
        for (name, resource), value in values.items():
            place = f'in the queue "{name}"' if name else "on a host"
            if (supply := classes.capacity(resource, value, place)) is not None:
                self.capacities[queue_key(name, resource) if name else host_key(resource)] = supply
        for limit in self.hierarchy.limits:
            if limit.slots is not None:
                place = f'that "{limit.top}" shares with its subordinates'
                self.capacities[limit.key] = _queue_slots(limit.slots, place)

        # The pools whose capacity is corrected by what the host reports.
        self.corrected = [
            host_key(name)
            for name, each in classes.catalog.site_defined.items()
            if each.consumable and not each.cluster_wide and host_key(name) in self.capacities
            if name in BUILT_IN or classes.settings.execution.sensors
        ]

        # If this is true, a task's start or end can change the state of the host's queues.
        depends_on_load = self.has_thresholds or classes.adjustments
        self.reacts_to_tasks = bool(self.hierarchy.below or depends_on_load)


class HostClasses:
    """All host classes, with the settings, resource catalog and pools that they share."""

    def __init__(
        self, settings: Settings, advertised: Mapping[str, Resource] | None = None
    ) -> None:
        """What hosts advertise becomes a resource too, unless the settings use that name."""
        self.settings = settings
        aliases = (name for each in settings.resources.values() for name in each.aliases)
        taken = {*BUILT_IN, *aliases}
        more = {name: each for name, each in (advertised or {}).items() if name not in taken}
        self.catalog = ResourceCatalog(more | settings.resources)
        self.calendars = {name: Calendar(each) for name, each in settings.calendars.items()}
        self.formula = Formula(settings.load.formula) if settings.load.formula else None
        pairs = (self.catalog.read(*each) for each in settings.load.adjustments.items())
        self.adjustments = {name: float(value) for name, value in pairs}
        self.all: dict[Hashable, HostClass] = {}  # by all that sets one apart

        own = self.catalog.site_defined
        self.values = {name: r.parse(r.cluster) for name, r in own.items() if r.cluster is not None}
        self.pools: dict[Hashable, Pool] = {}  # those that hosts share
        for name, value in self.values.items():
            if own[name].consumable and (supply := self.capacity(name, value, "in the cluster")):
                self.pools[name] = Pool(*supply)
        for name, environment in settings.parallel_environments.items():
            if environment.slots is not None:
                place = f'in the parallel environment "{name}"'
                label = PoolLabel("environment_slots", "slot", place)
                self.pools["environment", name] = Pool(environment.slots, label)

        # A start on one host may exceed a threshold on another, if that is on a cluster-wide value.
        words: set[str] = set()
        for each in settings.queue_variants:
            words.update(each.load_thresholds or (), each.suspend_thresholds or ())
        watched = set(map(self.catalog.name_of, words))
        self.watches_cluster = any(self.catalog[name].cluster_wide for name in watched)
        adjusted = self.watches_cluster and not watched.isdisjoint(self.adjustments)
        self.reacts_everywhere = adjusted or not watched.isdisjoint(self.pools)

    def variants(self, queue: str) -> list[QueueSettings]:
        """Returns the queue's settings as written, and then with each of its overrides."""
        overrides = self.settings.queues[queue].overrides
        return [self._overridden(queue, keys) for keys in [(), *((key,) for key in overrides)]]

    def capacity(self, name: str, value: Value, place: str) -> tuple[int, PoolLabel] | None:
        resource = self.catalog[name]
        if resource.exclusive and value:
            return EXCLUSIVE, PoolLabel("exclusive", name, place)
        if resource.consumable:
            return round(float(value) * MILLI), PoolLabel("resource", name, place, resource, MILLI)
        return None

    def fixed_value(self, host_class: HostClass, queue: str, name: str) -> Value | None:
        """Returns the configured value: the queue's, or else the host's, or else the cluster's."""
        if name == "qname":
            return queue
        on_host = host_class.values.get(("", name), self.values.get(name))
        return host_class.values.get((queue, name), on_host)

    def covers(self, patterns: tuple[str, ...], host: str) -> bool:
        return list_matches_host(patterns, host, self.settings.host_groups)

    def class_of(self, host: str, advertised: Mapping[str, str | float] | None = None) -> HostClass:
        overrides = {
            name: tuple(self._matching(queue.overrides, host))
            for name, queue in self.settings.queues.items()
            if self.covers(queue.hosts, host)
        }
        values, scaling = {}, {}
        for name, resource in self.catalog.site_defined.items():
            if advertised and name in advertised:
                with suppress(Invalid):
                    values["", name] = resource.parse(str(advertised[name]))
            for key in self._matching(resource.hosts, host):
                values["", name] = resource.parse(resource.hosts[key])
            for key in self._matching(resource.scaling, host):
                scaling[name] = resource.scaling[key]
            for key in sorted(resource.queues, key=lambda k: ("@" in k, k.endswith(f"@{host}"))):
                pattern, _, hosts = key.partition("@")
                for queue in overrides if self.covers((hosts or "*",), host) else ():
                    if list_matches([pattern], queue):
                        values[queue, name] = resource.parse(resource.queues[key])
        rules = frozenset(
            (number, position)
            for number, quota in enumerate(self.settings.quotas)
            for position, rule in enumerate(quota.all_rules)
            if not rule.hosts or self.covers(rule.hosts, host)
        )

        identity = tuple(overrides.items()), tuple(values.items()), tuple(scaling.items()), rules
        if identity not in self.all:
            queues = {name: self._overridden(name, keys) for name, keys in overrides.items()}
            self.all[identity] = HostClass(self, queues, values, scaling, rules)
        return self.all[identity]

    def _matching(self, by_host: Iterable[str], host: str) -> list[str]:
        """Lists the keys that cover a host. Its own name comes last, so that it wins."""
        keys = [key for key in by_host if self.covers((key,), host)]
        return sorted(keys, key=lambda key: key.lower() == host.lower())

    def _overridden(self, name: str, keys: tuple[str, ...]) -> QueueSettings:
        queue = self.settings.queues[name]
        for override in [queue.overrides[key] for key in keys]:
            given = {key: value for key, value in asdict(override).items() if value is not None}
            queue = replace(queue, **given)
        return replace(queue, users=users_of(queue, self.settings))
