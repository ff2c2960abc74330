"""Resolves a request against the queues and host classes, once for all the jobs that make it."""

from __future__ import annotations

from functools import partial
from itertools import groupby

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.reservations import AdvanceReservation
from rota.model.cluster.resources import RequestedResources, Value
from rota.model.errors import Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.request import ResourceRequest
from rota.model.settings.queues import FILL_UP, ONE_HOST, ParallelEnvironment, QueueSettings
from rota.model.units import Seconds
from rota.policies.backfill.timeline import Pool
from rota.policies.limits import quotas
from rota.policies.limits.applicable_rules import OwnerAccess
from rota.policies.placement import eligibility, gpu_selection, resource_demand
from rota.policies.placement.host_classes import HostClass, HostClasses
from rota.policies.placement.host_index import HostIndex
from rota.policies.placement.resource_demand import PoolDemand
from rota.policies.projects import project_demand
from rota.policies.projects.project_tree import Measures

EVERY_HOST = -1  # the set of hosts with every bit set


class ReservedResources:
    """An advance reservation, with the pools that its tasks use in place of the real ones."""

    def __init__(self, reservation: AdvanceReservation) -> None:
        self.reservation = reservation
        self.pools: dict[Pool, Pool] = {}
        self.is_active = False

    def includes(self, measure: str) -> bool:
        """Returns whether the reservation includes this resource. Quotas do not apply if so."""
        request = self.reservation.spec.request
        if measure == "gpus":
            return bool(request.resources.gpu_count)
        if measure == "memory":
            return bool(request.resources.memory or request.slot_memory)
        return measure in ("cpus", "tasks", *dict(request.wants))


class QueueMatch:
    """The match of a request with one queue on one host class: a refusal, or the pools it needs."""

    def __init__(self, resolved: ResolvedRequest, host_class: HostClass, queue: str) -> None:
        classes, request = resolved.classes, resolved.request
        self.resolved, self.host_class, self.queue = resolved, host_class, queue
        self.settings = host_class.queues.get(queue) or QueueSettings()  # It may have been removed.
        self.calendar = classes.calendars.get(self.settings.calendar or "")
        self.is_superior = queue in host_class.hierarchy.below
        self.full = 0  # the hosts that are known to have no room for it
        asked = request, resolved.cpu_time, resolved.requested, resolved.access
        candidate = eligibility.Candidate(classes, host_class, queue, self.settings, *asked)
        self.refusal = eligibility.refusal(candidate)

        on_host = resource_demand.of_host(candidate)
        others = list(resource_demand.of_resources(candidate))
        rules = resolved.access.quotas
        # A task that asks only for GPU memory takes from these whatever share its GPU works out at.
        self.gpu_quotas: list[PoolDemand] = []
        limits = quotas.limits(classes, rules, host_class, queue, request.parallel_environment)
        limited = [
            (limit.key.measure, demand)
            for limit in limits
            for demand in resource_demand.of_quota(candidate, limit)
        ]
        for measure, demand in (*limited, *project_demand.demands(candidate, resolved.gpu_group)):
            if resolved.reserved is None or not resolved.reserved.includes(measure):
                depends_on_gpu = measure == "gpus" and not request.resources.gpus
                (self.gpu_quotas if depends_on_gpu else others).append(demand)
        # A task takes `demands`, but `protected` if it cannot be preempted, and `ahead` while it
        # waits on its host as look-ahead.
        self.ahead = [*others, *resource_demand.of_queue(candidate, is_protected=False)]
        self.protected = [*on_host, *others]
        self.protected += resource_demand.of_queue(candidate, is_protected=True)
        self.demands = [*on_host, *self.ahead]
        self.checked = [demand for demand in self.demands if demand.is_checked]
        self.shared = [demand for demand in self.checked if demand.shared is not None]

        # These requests and preferences can be checked only against a host's current values.
        is_reported = partial(eligibility.is_reported, classes, host_class, queue)
        self.live_requested = {k: v for k, v in resolved.requested.items() if is_reported(k)}
        self.live_preferred: dict[str, Value] = {}
        self.misses = 0  # how many of the other preferences it does not meet
        for name, wanted in resolved.preferred.items():
            if is_reported(name) or classes.catalog[name].consumable:
                self.live_preferred[name] = wanted
            else:
                value = classes.fixed_value(host_class, queue, name)
                self.misses += not eligibility.meets(classes, name, wanted, value)


class ResolvedRequest:
    """A request in one parallel environment, or in none, from owners with the same access."""

    rule: int | str  # the slots on each host, or a rule

    def __init__(
        self,
        classes: HostClasses,
        request: ResourceRequest,
        cpu_time: Seconds | None,
        access: OwnerAccess,
        reserved: ReservedResources | None,
        gpu_group: Measures | None,
    ) -> None:
        """With `gpu_group`, it takes only GPUs of the types that count so for its project."""
        self.gpu_group = gpu_group
        self.classes, self.request, self.cpu_time = classes, request, cpu_time
        self.access, self.reserved = access, reserved
        self.refusal: Cause | None = None  # a refusal that holds on every host
        own = classes.catalog.site_defined.items()
        defaults = [(name, each.default) for name, each in own if each.default is not None]
        self.requested = self._read((*defaults, *request.wants, *request.capabilities))
        self.preferred = self._read(request.prefers)

        if request.reservation is not None and reserved is None:
            over = f"reservation {request.reservation} is over"
            self.refusal = Cause("advance_reservation", over)

        self.gpu_count = request.resources.gpu_count  # on each host
        self.min_slots = self.max_slots = request.slots
        name = request.parallel_environment
        rule = request.resources.slots if name is None else self._apply_environment(name)
        self.rule = rule
        self.per_host = self.min_slots if rule == ONE_HOST else 1  # the fewest slots on one host
        if request.ranks is not None and request.ranks.is_spread:
            rule, self.rule, self.per_host = FILL_UP, FILL_UP, request.ranks.cpus
        if isinstance(rule, int):
            self.per_host = rule
        self.has_part_of_cpu = request.resources.has_part_of_cpu
        self.cpus_per_host = request.resources.cpus if self.has_part_of_cpu else self.per_host
        self.is_on_one_host = rule == ONE_HOST or self.max_slots == self.per_host

        self._patterns: dict[str, list[str]] = {}  # for hosts, by queue
        for entry in request.queue.split(","):
            queue, _, hosts = entry.partition("@")
            self._patterns.setdefault(queue, []).append(hosts or "*")
        self.allowed_hosts = dict.fromkeys(self._patterns, EVERY_HOST)  # sets of hosts, by queue
        names_hosts = request.hosts or request.excluded_hosts or "@" in request.queue
        self._restricts_hosts = bool(names_hosts or reserved)
        self._hosts_seen = self._classes_seen = 0
        self._matches: dict[tuple[HostClass, str], QueueMatch] = {}
        self.matches: list[QueueMatch] = []  # those that accept it, the best first
        self.tiers: list[list[QueueMatch]] = []  # the same in groups, within which load decides
        self.common_demands: list[PoolDemand] = []  # the pools that it needs wherever it runs
        self.takes_busy_cpus = reserved is not None
        self.needs_sorting = False
        self.fitted_at = -1  # `HostIndex.size_version` when it last fitted an idle cluster

    def _read(self, requested: RequestedResources) -> dict[str, Value]:
        values = {}
        for word, text in requested:
            try:
                name, value = self.classes.catalog.read(word, text)
                values[name] = value
            except Refused as error:  # The settings have changed since the job was submitted.
                self.refusal = Cause("resource", str(error))
        return values

    def _apply_environment(self, name: str) -> int | str:
        environment = self.classes.settings.parallel_environments.get(name)
        if environment is None:
            environment = ParallelEnvironment()
            self.refusal = Cause("environment", f'there is no parallel environment "{name}"')
        if not self.access.passes(environment.users, environment.excluded_users):
            denied = f'the parallel environment "{name}" is not open to its owner'
            self.refusal = Cause("access", denied)

        self.max_slots = self.request.most_slots or self.min_slots
        if isinstance(step := environment.allocation, int):
            self.min_slots += -self.min_slots % step  # Both are rounded inwards to a multiple.
            self.max_slots -= self.max_slots % step
            if self.min_slots > self.max_slots:
                uneven = f'the parallel environment "{name}" gives slots in multiples of {step}'
                self.refusal = Cause("environment", uneven)
        return environment.allocation

    def gpu_shares(self, host: HostInfo) -> dict[str, int]:
        """Returns the GPUs that it could be given, each with the share that it would take."""
        shares = gpu_selection.eligible_shares(self.request.resources, host)
        if (group := self.gpu_group) is None or self.access.project is None:
            return shares
        tree = self.access.project.tree
        return {
            key: each for key, each in shares.items() if tree.is_in_group(host.gpus[key], group)
        }

    def has_its_gpus(self, index: HostIndex) -> bool:
        """Says whether some host has GPUs of its group, unless it is bound to no group."""
        hosts = index.members(index.with_gpus)
        return self.gpu_group is None or any(self.gpu_shares(host.info) for host in hosts)

    def least_of_shared_pools(self) -> list[tuple[Pool, int]]:
        """Returns the least that it takes from each of the pools that it needs on any host."""
        hosts = self.min_slots // self.per_host if isinstance(self.rule, int) else 1
        quotas = [match.gpu_quotas for match in self.matches]
        common = [each for some in quotas[:1] for each in some if all(each in q for q in quotas)]
        return [
            (each.shared, each.amount.total(self.min_slots, hosts))
            for each in (*self.common_demands, *common)
            if each.shared is not None
        ]

    def match(self, host_class: HostClass, queue: str) -> QueueMatch:
        if (match := self._matches.get((host_class, queue))) is None:
            match = self._matches[host_class, queue] = QueueMatch(self, host_class, queue)
        return match

    def add_new_hosts(self, index: HostIndex) -> None:
        """Extends the request to the hosts that have joined since the last call."""
        if self._hosts_seen == len(index.hosts):
            return
        if self._restricts_hosts:
            for queue, patterns in self._patterns.items():
                named = self.allowed_hosts[queue] if self._hosts_seen else 0
                for host in index.hosts[self._hosts_seen :]:
                    if self._allows(queue, tuple(patterns), host.info.name):
                        named |= host.bit
                self.allowed_hosts[queue] = named
        self._hosts_seen = len(index.hosts)
        if self._classes_seen < len(self.classes.all):
            self._classes_seen = len(self.classes.all)
            self._gather_matches()

    def _allows(self, queue: str, patterns: tuple[str, ...], host: str) -> bool:
        covers, request = self.classes.covers, self.request
        if self.reserved is not None:
            grants = self.reserved.reservation.grants
            if not any(grant.host == host and grant.queue == queue for grant in grants):
                return False
        is_named = covers(patterns, host) and covers(request.hosts or ("*",), host)
        return is_named and not covers(request.excluded_hosts, host)

    def _gather_matches(self) -> None:
        classes = self.classes.all.values()
        made = (self.match(c, q) for c in classes for q in self.allowed_hosts if q in c.queues)
        usable = [match for match in made if not match.refusal and not self.refusal]
        self.matches = sorted(usable, key=lambda match: (match.misses, match.settings.sequence))
        by_sequence = self.classes.settings.load.sort == "sequence"
        tiers = groupby(self.matches, lambda m: (m.misses, by_sequence and m.settings.sequence))
        self.tiers = [list(tier) for _, tier in tiers]

        first = usable[0].shared if usable else []
        self.common_demands = [each for each in first if all(each in m.shared for m in usable)]
        self.takes_busy_cpus |= any(match.is_superior for match in usable)
        is_scored = self.classes.formula is not None or any(m.live_preferred for m in usable)
        self.needs_sorting = is_scored or self.takes_busy_cpus
