"""Spreads a task's slots over queue instances by its allocation rule. It gets all or none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from rota.model.jobs.attempts import Grant
from rota.model.jobs.request import Resources
from rota.model.settings.queues import FILL_UP, ONE_HOST
from rota.model.units import Cpus, from_milli
from rota.policies.backfill.timeline import Pool, Window
from rota.policies.placement import gpu_selection, host_fit
from rota.policies.placement.host_fit import NOTHING_SPENT, QueueInstance, Role, Spent
from rota.policies.placement.host_index import Host
from rota.policies.placement.resolved_request import QueueMatch, ResolvedRequest
from rota.policies.placement.resource_demand import PoolDemand

Charge = tuple[Pool, int]


class Part(Struct, gc=False):
    """A task's slots and GPUs on one host."""

    match: QueueMatch
    host: Host
    slots: int
    gpus: tuple[str, ...] = ()
    granted: Resources | None = None  # for a task that runs already

    @property
    def instance(self) -> QueueInstance:
        return self.match, self.host

    @property
    def cpus(self) -> Cpus:
        """Returns the exact amount, which `slots` rounds up."""
        resolved = self.match.resolved
        return resolved.cpus_per_host if resolved.has_part_of_cpu else self.slots

    @property
    def gpu_share(self) -> int:
        """Returns the thousandths that the task takes of each of its GPUs."""
        need = self.granted or self.match.resolved.request.resources
        return gpu_selection.share_of(need, self.host.info, self.gpus[0]) if self.gpus else 0

    def grant(self) -> Grant:
        request, cpus = self.match.resolved.request, self.cpus
        resources = request.resources
        if resources.cpus != cpus or request.slot_memory:
            resources = replace(resources, cpus=cpus, memory=request.memory_with(cpus))
        if self.gpus and not resources.gpus:
            resources = replace(resources, gpus=from_milli(self.gpu_share))
        return Grant(self.host.info.name, self.match.queue, resources, self.gpus)

    def charges(self, demands: Iterable[PoolDemand], *, is_first: bool) -> list[Charge]:
        found = []
        for demand in demands:
            if amount := demand.amount.total(self.slots, is_first=is_first):
                found.append((host_fit.pool_of((self.match, self.host), demand), amount))
        resolved = self.match.resolved
        for device in self.gpus:
            pool = self.host.gpu(device)
            inner = resolved.reserved.pools.get(pool, pool) if resolved.reserved else pool
            found.append((inner, self.gpu_share))
            for quota in host_fit.gpu_quota_pools(self.instance):
                found.append((quota, self.gpu_share))
        return found


Allocation = Sequence[Part]  # The command runs on the first part.


def charges(allocation: Allocation, *, is_protected: bool = False) -> list[Charge]:
    found: list[Charge] = []
    for part in allocation:
        demands = part.match.protected if is_protected else part.match.demands
        found += part.charges(demands, is_first=not found)
    return found


def allocate(
    resolved: ResolvedRequest, instances: Iterable[QueueInstance], slots: int, window: Window
) -> Allocation | None:
    """Takes queue instances in order of preference, and looks at only as many as it needs."""
    each = slots if resolved.rule == ONE_HOST else resolved.per_host
    rest, passed = iter(instances), []
    for instance in rest:
        if host_fit.room(instance, window, each, Role.FIRST_HOST) == each:
            break
        passed.append(instance)
    else:
        return None
    if each == slots:
        return [part_on(instance, slots, window)]
    return _Spread(resolved, slots, window).over(instance, chain(passed, rest))


def part_on(
    instance: QueueInstance, slots: int, window: Window, spent: Spent = NOTHING_SPENT
) -> Part:
    match, host = instance
    gpus = host_fit.devices(instance, window, spent) if match.resolved.gpu_count else None
    return Part(match, host, host_fit.slots_taken(instance, slots), gpus or ())


class _Spread:
    """Places a task on several hosts. Its parts may share pools, so it adds up what they take."""

    def __init__(self, resolved: ResolvedRequest, slots: int, window: Window) -> None:
        self._resolved, self._left, self._window = resolved, slots, window
        self._parts: dict[Host, Part] = {}
        self._spent: Counter[Pool] = Counter()

    def over(self, first: QueueInstance, others: Iterable[QueueInstance]) -> Allocation | None:
        self._add(first, Role.FIRST_HOST)
        for instance in others:
            if self._left and instance[1] not in self._parts:
                self._add(instance, Role.OTHER_HOST)
            if not self._left:
                break

        # Round robin goes on to a second slot on each host, and so on.
        growing = list(self._parts.values()) if isinstance(self._resolved.rule, str) else []
        while growing and self._left:
            growing = [p for p in growing if self._left and self._add(p.instance, Role.SAME_HOST)]
        return None if self._left else list(self._parts.values())

    def _add(self, instance: QueueInstance, role: Role) -> bool:
        wanted = self._left if self._resolved.rule == FILL_UP else self._resolved.per_host
        match, host = instance
        slots = host_fit.room(instance, self._window, wanted, role, self._spent)
        slots -= slots % self._resolved.per_host  # A rank's CPUs are all on one host.
        if not slots:
            return False
        if role is Role.SAME_HOST:
            self._parts[host].slots += slots
        else:
            self._parts[host] = part = part_on(instance, slots, self._window, self._spent)
            for quota in host_fit.gpu_quota_pools(instance):
                self._spent[quota] += part.gpu_share
        hosts = 0 if role is Role.SAME_HOST else 1
        taken = host_fit.slots_taken(instance, slots)
        for demand in match.checked:
            amount = demand.amount.total(taken, hosts, is_first=role is Role.FIRST_HOST)
            self._spent[host_fit.pool_of(instance, demand)] += amount
        self._left -= slots
        return True
