"""A request worked out against the site, once for all the jobs that make it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from rota.model.cluster.reservations import AdvanceReservation
from rota.model.cluster.resources import Value, Wants
from rota.model.errors import Refused
from rota.model.jobs.job import Cause, Request
from rota.model.settings.queues import ONE_HOST, ParallelEnvironment, QueueSettings
from rota.model.units import Seconds
from rota.policies.backfill.timeline import Pool
from rota.policies.limits import quotas
from rota.policies.limits.owner_access import Clearance
from rota.policies.placement import eligibility, resource_demand
from rota.policies.placement.host_classes import Kind, Site
from rota.policies.placement.host_index import HostIndex
from rota.policies.placement.resource_demand import Need

_EVERY_HOST = -1


class Enclosure:
    """An advance reservation, with the pools that its tasks draw on in place of the real ones."""

    def __init__(self, reservation: AdvanceReservation) -> None:
        self.reservation = reservation
        self.pools: dict[Pool, Pool] = {}
        self.is_active = False

    def holds(self, measure: str) -> bool:
        """What it holds is beyond quotas."""
        request = self.reservation.spec.request
        amounts = {
            "gpus": request.resources.gpus,
            "memory": request.resources.memory or request.slot_memory,
        }
        return bool(amounts.get(measure, measure in ("cpus", "tasks", *dict(request.wants))))


class Offer:
    """What one queue on one kind of host makes of a shape."""

    def __init__(self, shape: Shape, kind: Kind, queue: str) -> None:
        site, request = shape.site, shape.request
        self.shape, self.kind, self.queue = shape, kind, queue
        self.terms = kind.queues.get(queue) or QueueSettings()  # it may be gone under its tasks
        self.calendar = site.calendars.get(self.terms.calendar or "")
        self.is_superior = queue in kind.hierarchy.below
        self.full = 0
        self.refusal = eligibility.refusal(
            eligibility.Application(
                site, kind, queue, self.terms, request, shape.cpu_time, shape.wants, shape.clearance
            )
        )

        self.inherited = resource_demand.of_host(request, kind, queue)
        self.own = list(
            resource_demand.of_resources(site, shape.wants, request.environment, kind, queue)
        )
        for limit in quotas.limits(site, shape.clearance.quotas, kind, queue, request.environment):
            if shape.enclosure is None or not shape.enclosure.holds(limit.measure):
                self.own += resource_demand.of_quota(site, limit, request, shape.wants)
        self.firm = [
            *self.inherited,
            *self.own,
            *resource_demand.of_queue(kind, queue, is_firm=True),
        ]
        self.own += resource_demand.of_queue(kind, queue, is_firm=False)
        self.needs = [*self.inherited, *self.own]
        self.checked = [need for need in self.needs if need.is_checked]
        self.shared = [need for need in self.checked if need.shared is not None]

        # The requests and wishes whose values only a look at the host can tell.
        self.live_wants = self._live(shape.wants, counting=False)
        self.live_prefers = self._live(shape.prefers, counting=True)
        self.misses = sum(
            not eligibility.meets(site, name, wanted, site.fixed(kind, queue, name))
            for name, wanted in shape.prefers.items()
            if name not in self.live_prefers
        )

    def _live(self, wants: Mapping[str, Value], *, counting: bool) -> dict[str, Value]:
        site = self.shape.site
        return {
            name: wanted
            for name, wanted in wants.items()
            if eligibility.is_reported(site, self.kind, self.queue, name)
            or (counting and site.vocabulary[name].consumable)
        }


class Shape:
    """A request in one parallel environment, or none, by owners with one clearance."""

    allocation: int | str  # the slots on each host, or a rule

    def __init__(
        self,
        site: Site,
        request: Request,
        cpu_time: Seconds | None,
        clearance: Clearance,
        enclosure: Enclosure | None,
    ) -> None:
        self.site, self.request, self.cpu_time = site, request, cpu_time
        self.clearance, self.enclosure = clearance, enclosure
        self.refusal: Cause | None = None  # on every host
        defaults = [(n, r.default) for n, r in site.vocabulary.own.items() if r.default is not None]
        self.wants = self._read((*defaults, *request.wants, *request.needs))
        self.prefers = self._read(request.prefers)

        if request.reservation is not None and enclosure is None:
            self.refusal = Cause(
                "advance_reservation", f"reservation {request.reservation} is over"
            )

        self.least = self.most = request.slots
        rule = (
            request.resources.cpus
            if request.environment is None
            else self._enter(request.environment)
        )
        self.allocation = rule
        # The fewest slots that it can use on one host.
        self.unit = rule if isinstance(rule, int) else self.least if rule == ONE_HOST else 1
        self.is_on_one_host = rule == ONE_HOST or self.most == self.unit

        self._patterns: dict[str, list[str]] = {}  # for hosts, by queue
        for entry in request.queue.split(","):
            queue, _, hosts = entry.partition("@")
            self._patterns.setdefault(queue, []).append(hosts or "*")
        self.named = dict.fromkeys(self._patterns, _EVERY_HOST)  # the hosts that it allows
        self._is_choosy = (
            bool(request.hosts or request.excluded_hosts or enclosure) or "@" in request.queue
        )
        self._hosts_seen = self._kinds_seen = 0
        self._offers: dict[tuple[Kind, str], Offer] = {}
        self.offers: list[Offer] = []  # those that take it, the best first
        self.tiers: list[list[Offer]] = []  # the same; within a tier, load decides
        self.common: list[Need] = []  # the pools that it needs wherever it runs
        self.takes_busy_cpus = enclosure is not None
        self.needs_sorting = False
        self.fitted_at = -1  # the hosts' sizes when it was last seen to fit an idle cluster

    def _read(self, wants: Wants) -> dict[str, Value]:
        values = {}
        for word, text in wants:
            try:
                name, value = self.site.vocabulary.read(word, text)
                values[name] = value
            except Refused as error:  # the settings have changed since it was submitted
                self.refusal = Cause("resource", str(error))
        return values

    def _enter(self, name: str) -> int | str:
        environment = self.site.settings.parallel_environments.get(name)
        if environment is None:
            environment = ParallelEnvironment()
            self.refusal = Cause("environment", f'there is no parallel environment "{name}"')
        if not self.clearance.passes(environment.users, environment.excluded_users):
            barred = f'the parallel environment "{name}" is not open to its owner'
            self.refusal = Cause("access", barred)

        self.most = self.request.most_slots or self.least
        if isinstance(step := environment.allocation, int):
            self.least, self.most = -(-self.least // step) * step, self.most // step * step
            if self.least > self.most:
                uneven = f'the parallel environment "{name}" gives slots in multiples of {step}'
                self.refusal = Cause("environment", uneven)
        return environment.allocation

    def offer(self, kind: Kind, queue: str) -> Offer:
        if (offer := self._offers.get((kind, queue))) is None:
            offer = self._offers[kind, queue] = Offer(self, kind, queue)
        return offer

    def catch_up(self, index: HostIndex) -> None:
        """Take in the hosts that have joined."""
        if self._hosts_seen == len(index.hosts):
            return
        if self._is_choosy:
            for queue, patterns in self._patterns.items():
                named = self.named[queue] if self._hosts_seen else 0
                for host in index.hosts[self._hosts_seen :]:
                    if self._allows(queue, tuple(patterns), host.info.name):
                        named |= host.bit
                self.named[queue] = named
        self._hosts_seen = len(index.hosts)
        if self._kinds_seen < len(self.site.kinds):
            self._kinds_seen = len(self.site.kinds)
            self._gather_offers()

    def _allows(self, queue: str, patterns: tuple[str, ...], host: str) -> bool:
        covers, request = self.site.covers, self.request
        if self.enclosure is not None:
            grants = self.enclosure.reservation.grants
            if not any(grant.host == host and grant.queue == queue for grant in grants):
                return False
        is_named = covers(patterns, host) and covers(request.hosts or ("*",), host)
        return is_named and not covers(request.excluded_hosts, host)

    def _gather_offers(self) -> None:
        made = (self.offer(k, q) for k in self.site.kinds for q in self.named if q in k.queues)
        usable = [offer for offer in made if not offer.refusal and not self.refusal]
        self.offers = sorted(usable, key=lambda offer: (offer.misses, offer.terms.sequence))
        by_sequence = self.site.settings.load.sort == "sequence"
        tiers = groupby(
            self.offers, lambda each: (each.misses, by_sequence and each.terms.sequence)
        )
        self.tiers = [list(tier) for _, tier in tiers]

        first = usable[0].shared if usable else []
        self.common = [need for need in first if all(need in each.shared for each in usable)]
        self.takes_busy_cpus |= any(offer.is_superior for offer in usable)
        is_wishful = any(offer.live_prefers for offer in usable)
        self.needs_sorting = is_wishful or self.takes_busy_cpus or self.site.formula is not None
