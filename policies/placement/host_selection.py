"""Chooses the hosts on which a task starts now.

By default, tasks are spread over the hosts without GPUs, and packed on the hosts with GPUs.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from rota.model.cluster.resources import STATIC_RESOURCES
from rota.model.units import Moment, Seconds, to_milli
from rota.policies.backfill.timeline import IDLE, Window
from rota.policies.order.job_categories import Category
from rota.policies.placement import eligibility, host_fit
from rota.policies.placement.host_classes import HostClasses
from rota.policies.placement.host_fit import QueueInstance, Role
from rota.policies.placement.host_index import Host, HostIndex
from rota.policies.placement.load_values import LoadValues
from rota.policies.placement.packing.packer import HostRanking, Packer
from rota.policies.placement.packing.request_mix import RequestMix
from rota.policies.placement.resolved_request import EVERY_HOST, QueueMatch, ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.policies.placement.slot_range_search import SlotSearch


class Placer:
    def __init__(
        self, classes: HostClasses, index: HostIndex, loads: LoadValues, mix: RequestMix
    ) -> None:
        self._classes = classes
        self.index = index
        self.loads = loads
        self._search = SlotSearch(classes.settings.scheduler.slot_search)
        self._packer = Packer(index, mix)

    def place(
        self, category: Category, now: Moment, length: Seconds | None = None
    ) -> Allocation | None:
        """Returns where the task can start now. With `length`, it must fit only for that long.

        Among several parallel environments, the one that gives the most slots wins, and then the
        one that misses the fewest preferences.
        """
        if len(category.alternatives) == 1:
            return self.place_as(category.alternatives[0], category, now, length)
        found = (
            self.place_as(resolved, category, now, length) for resolved in category.alternatives
        )

        def score(parts: Allocation) -> tuple[int, int]:
            misses = sum(self.misses(each.instance) for each in parts)
            return sum(each.slots for each in parts), -misses

        return max(filter(None, found), key=score, default=None)

    def place_as(
        self,
        resolved: ResolvedRequest,
        category: Category,
        now: Moment,
        length: Seconds | None = None,
    ) -> Allocation | None:
        """Works like `place`, for one of the category's alternatives."""
        resolved.add_new_hosts(self.index)
        if (window := window_for(resolved, category, now, is_now=True)) is None:
            return None
        if length is not None:
            window = Window(now, min(now + length, window.end), is_now=True)
        for demand in resolved.common_demands if resolved.reserved is None else ():
            needed = demand.amount.total(resolved.min_slots)
            if demand.shared is not None and demand.shared.available(window, needed) < needed:
                return None

        most = resolved.max_slots
        if most > self.index.free_cpus and not resolved.takes_busy_cpus:
            most = self.index.free_cpus
        if most < resolved.min_slots:
            return None

        ranking = self._ranking(resolved) if self.index.with_gpus else None
        instances = self._instances(resolved, window, ranking)
        if resolved.max_slots == resolved.min_slots:
            allocation = allocate(resolved, instances, most, window)
        else:
            allocation = self._largest(resolved, list(instances), most, window)
        if allocation and ranking and resolved.gpu_count:
            _choose_gpus(allocation, ranking, window)
        return allocation

    def _ranking(self, resolved: ResolvedRequest) -> HostRanking | None:
        """A load formula replaces packing, and an advance reservation has its GPUs already."""
        is_free_to_choose = self._classes.formula is None and resolved.reserved is None
        return HostRanking(self._packer, resolved) if is_free_to_choose else None

    def _largest(
        self, resolved: ResolvedRequest, instances: list[QueueInstance], most: int, window: Window
    ) -> Allocation | None:
        """Returns the allocation with the most slots of the request's range, up to `most`."""
        most = min(most, sum(host.info.cpus for _, host in instances))
        if None not in (bounds := [match.settings.max_cpus for match, _ in instances]):
            most = min(most, max(filter(None, bounds), default=0))

        def attempt(slots: int) -> Allocation | None:
            allowed = (each for each in instances if slots <= (each[0].settings.max_cpus or slots))
            return allocate(resolved, allowed, slots, window)

        step = resolved.rule if isinstance(resolved.rule, int) else 1
        return self._search.largest(range(resolved.min_slots, most + 1, step), attempt)

    def fits_when_idle(self, category: Category) -> bool:
        """Returns whether the task could run on an idle cluster."""
        for resolved in category.alternatives:
            resolved.add_new_hosts(self.index)
            if resolved.fitted_at == self.index.size_version:
                return True
            instances = self.usable(resolved, IDLE, None, names=STATIC_RESOURCES)
            if allocate(resolved, instances, resolved.min_slots, IDLE) is not None:
                resolved.fitted_at = self.index.size_version
                return True
        return False

    def usable(
        self,
        resolved: ResolvedRequest,
        window: Window,
        among: Mapping[str, int] | None,
        hosts: int = EVERY_HOST,
        names: Container[str] | None = None,
    ) -> Iterator[QueueInstance]:
        """Yields the queue instances whose calendar and reported values allow the request."""
        for match in resolved.matches:
            if window is IDLE or calendar_allows(match, window):
                for host in self.index.members(self.hosts_of(match, among) & hosts):
                    if not match.live_requested or self.unmet((match, host), names) is None:
                        yield match, host

    def could_use(self, category: Category, host: Host) -> bool:
        """Returns whether any part of the task could run on the host, if that were idle."""
        for resolved in category.alternatives:
            resolved.add_new_hosts(self.index)
            slots = resolved.per_host
            for match in resolved.matches:
                is_there = self.hosts_of(match, self.index.reservable) & host.bit
                if is_there and host_fit.room((match, host), IDLE, slots, Role.OTHER_HOST) == slots:
                    return True
        return False

    def likeliest_hosts(self, category: Category, count: int) -> list[Host]:
        """Returns up to `count` hosts, the emptiest first. It prefers those open to the task."""
        index = self.index
        if len(index.hosts) <= count:
            return index.hosts
        is_open = named = 0
        for resolved in category.alternatives:
            resolved.add_new_hosts(index)
            for match in resolved.matches:
                is_open |= self.hosts_of(match, index.open)
                named |= self.hosts_of(match, None)
        chosen = is_open or named or (1 << len(index.hosts)) - 1
        levels = [index.by_free[free] & chosen for free in sorted(index.by_free, reverse=True)]
        levels.append(chosen - sum(levels))
        return list(islice((host for level in levels for host in index.members(level)), count))

    def hosts_of(self, match: QueueMatch, among: Mapping[str, int] | None) -> int:
        """Returns the set of hosts that the match covers. `among` narrows that down, by queue."""
        resolved, queue = match.resolved, match.queue
        hosts = match.host_class.hosts & resolved.allowed_hosts[queue]
        if among is not None and resolved.reserved is not None:  # It is never preempted.
            hosts &= among.get(queue, 0) | self.index.subordinated.get(queue, 0)
        elif among is not None:
            hosts &= among.get(queue, 0)
        return hosts & self.index.with_gpus if resolved.gpu_count else hosts

    def unmet(self, instance: QueueInstance, names: Container[str] | None = None) -> str | None:
        """Returns the first requested resource whose reported value the host does not meet."""
        match, host = instance
        for name, wanted in match.live_requested.items():
            if names is not None and name not in names:
                continue
            if not eligibility.meets(self._classes, name, wanted, self.loads.reported(host, name)):
                return name
        return None

    def misses(self, instance: QueueInstance) -> int:
        match, host = instance
        misses = match.misses
        for name, wanted in match.live_preferred.items():
            value = self.loads.value(host, match.queue, name)
            misses += not eligibility.meets(self._classes, name, wanted, value)
        return misses

    def _instances(
        self, resolved: ResolvedRequest, window: Window, ranking: HostRanking | None
    ) -> Iterator[QueueInstance]:
        """Yields queue instances, the best first. A full one is skipped until its host frees up."""
        instances = self._by_level(resolved, window, ranking)
        if resolved.needs_sorting:
            instances = iter(sorted(instances, key=partial(self._preference, ranking)))
        for instance in instances:
            match, host = instance
            if match.live_requested and self.unmet(instance) is not None:
                continue
            yield instance
            if resolved.reserved is None and not match.full & host.bit and _is_full(instance):
                match.full |= host.bit
                host.full_for.append(match)

    def _by_level(
        self, resolved: ResolvedRequest, window: Window, ranking: HostRanking | None
    ) -> Iterator[QueueInstance]:
        index = self.index
        for tier in resolved.tiers:
            open_hosts, candidates = [], 0
            for match in tier:
                if match.calendar is None or calendar_allows(match, window):
                    hosts = self.hosts_of(match, index.open) & ~match.full
                    open_hosts.append((match, hosts))
                    candidates |= hosts
            for level in self._levels(resolved, candidates, ranking) if candidates else ():
                for match, hosts in open_hosts:
                    if hosts := hosts & level:
                        for host in index.members(hosts):
                            yield match, host

    def _levels(
        self, resolved: ResolvedRequest, hosts: int, ranking: HostRanking | None
    ) -> Iterable[int]:
        """Returns sets of equally good hosts, the best first. Those with GPUs come last."""
        if resolved.takes_busy_cpus:
            return [hosts]
        if ranking is None:
            return self._by_free_cpus(resolved, hosts)
        with_gpus = hosts & self.index.with_gpus
        first = self._by_free_cpus(resolved, hosts & ~with_gpus)
        if _has_fixed_size(resolved):
            return chain(first, ranking.levels(with_gpus))
        return chain(first, self._by_free_cpus(resolved, with_gpus))

    def _by_free_cpus(self, resolved: ResolvedRequest, hosts: int) -> Iterator[int]:
        by_free = self.index.by_free
        for free in sorted(by_free, reverse=True) if hosts else ():
            if free < resolved.per_host:
                return
            yield by_free[free] & hosts

    def _preference(
        self, ranking: HostRanking | None, instance: QueueInstance
    ) -> tuple[float, ...]:
        match, host = instance
        load: tuple[float, ...] = (self.loads.score(host, match.queue),)
        if ranking is not None:  # The order of `_levels`, but hosts with too few free CPUs last.
            resolved, has_gpus = match.resolved, bool(host.info.gpus)
            cost = ranking.cost(host) if has_gpus and _has_fixed_size(resolved) else 0
            is_busy = host.cpus.free < to_milli(resolved.cpus_per_host)
            load = (is_busy, has_gpus and not is_busy, cost, *load)
        sequence = match.settings.sequence
        if self._classes.settings.load.sort == "sequence":
            return self.misses(instance), sequence, *load, host.position
        return self.misses(instance), *load, sequence, host.position


def _has_fixed_size(resolved: ResolvedRequest) -> bool:
    """If the hosts decide how many slots each gives, the emptiest keep the task on the fewest."""
    is_one_size = resolved.is_on_one_host and resolved.min_slots == resolved.max_slots
    return is_one_size or isinstance(resolved.rule, int)


def _choose_gpus(allocation: Allocation, ranking: HostRanking, window: Window) -> None:
    """Replaces the GPUs that `allocate` has found with the cheapest ones on the same hosts."""
    if len(allocation) > 1 and any(part.match.gpu_quotas for part in allocation):
        return  # Other GPUs could mean larger shares, which together might exceed a quota.
    for part in allocation:
        part.gpus = ranking.best_gpus(part.host, host_fit.usable_devices(part.instance, window))


def window_for(
    resolved: ResolvedRequest, category: Category, start: Moment, *, is_now: bool
) -> Window | None:
    """Returns None if the task's advance reservation has not begun, or would end too soon."""
    if resolved.reserved is None:
        return Window(start, start + category.length, is_now)
    reservation = resolved.reserved.reservation
    has_begun = resolved.reserved.is_active if is_now else start >= reservation.start
    if not has_begun or start + (category.request.time_limit or 0) >= reservation.end:
        return None
    return Window(start, min(start + category.length, reservation.end), is_now)


def calendar_allows(match: QueueMatch, window: Window) -> bool:
    calendar, start = match.calendar, window.start
    return not calendar or calendar.earliest_start(start, window.end - start) == start


def _is_full(instance: QueueInstance) -> bool:
    """Looks only at what the host's own pools have free now, and ignores their bookings."""
    match, host = instance
    slots, is_first = match.resolved.per_host, match.resolved.is_on_one_host
    for demand in match.checked:
        needed = demand.amount.total(slots, is_first=is_first)
        if demand.shared is None and needed and demand.pool_on(host).free < needed:
            return True
    return False
