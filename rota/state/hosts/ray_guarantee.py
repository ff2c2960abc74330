"""Works out rota's guaranteed part of a shared Ray cluster, and on which hosts to take it.

A part of rota's demand is its *entitlement*. For that part it competes with Ray's own tasks,
whereas it gets the rest only if Ray leaves it free.
"""

import math
from collections.abc import Mapping, Sequence

from rota.model.cluster.ray_capacity import Capacity, GuaranteeView, HostSupply
from rota.model.units import MILLI, to_milli
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation
from rota.state.tables import Tables


def summary(tables: Tables) -> GuaranteeView:
    hosts = [host for host in tables.hosts if host.up]
    total = Capacity.sum(size_of(host) for host in hosts)
    setting = tables.settings.ray.guarantee
    guaranteed = Capacity(_part_of(total.cpus, setting.cpus), _part_of(total.gpus, setting.gpus))
    return GuaranteeView(guaranteed, Capacity.sum(map(_leased, hosts)), total)


def _part_of(total: int, amount: int | str) -> int:
    """Rounds a percentage up, so that a cluster with one GPU guarantees that GPU."""
    if isinstance(amount, str):
        return math.ceil(total * int(amount.removesuffix("%")) / 100)
    return min(amount, total)


def size_of(host: Host) -> Capacity:
    return Capacity(host.info.cpus, len(host.info.gpus))


def _leased(host: Host) -> Capacity:
    return size_of(host) - Capacity(host.unleased_cpus, len(host.unleased_gpus))


def used_on(host: Host) -> Capacity:
    """Leases are made of whole CPUs and GPUs, so this rounds up."""
    cpus = min(math.ceil(host.cpus.used / MILLI), host.info.cpus)
    return Capacity(cpus, len(devices_in_use(host)))


def devices_in_use(host: Host) -> frozenset[str]:
    return frozenset(device for device, pool in host.gpus.items() if pool.used)


class Entitlement:
    """Starts from what the running tasks hold, which counts against the guarantee."""

    def __init__(self, tables: Tables) -> None:
        self._guaranteed = summary(tables).guaranteed
        self._devices = {host: devices_in_use(host) for host in tables.hosts}
        # What the tasks leave of a host's last CPU, in thousandths. Other tasks can share it.
        self._left_over = {host: -host.cpus.used % MILLI for host in tables.hosts}
        self.in_use = {host: used_on(host) for host in tables.hosts}
        self.by_host = dict(self.in_use)
        self._total = Capacity.sum(amount for host, amount in self.in_use.items() if host.up)

    def add_if_below_guarantee(self, allocation: Allocation) -> bool:
        """Adds a waiting task, which may be the one that takes rota past its guarantee."""
        if not _has_some_for(allocation, self._guaranteed - self._total):
            return False
        for part in allocation:
            host = part.host
            self._devices[host] = devices = self._devices[host].union(part.gpus)
            lacking = to_milli(part.cpus) - self._left_over[host]
            self._left_over[host] = -lacking % MILLI
            needed = Capacity(self.by_host[host].cpus + math.ceil(lacking / MILLI), len(devices))
            self._raise_for_task(host, needed, bool(part.gpus))
        return True

    def make_room_for(self, allocation: Allocation) -> bool:
        """Makes the leases large enough for a task to run in, once rota's other tasks end."""
        if not _has_some_for(allocation, self._guaranteed):
            return False
        for part in allocation:
            self._raise_for_task(part.host, Capacity(part.slots, len(part.gpus)), bool(part.gpus))
        return True

    def add_unused(self, hosts: Sequence[Host], supply: Mapping[str, HostSupply]) -> None:
        """Puts the rest of the guarantee where it is easiest to get, on few hosts."""
        offers = {host: supply.get(host.info.name, HostSupply()) for host in hosts}
        steps: list[Mapping[Host, Capacity | None]] = [
            {host: _leased(host) for host in hosts},
            {host: offer.available for host, offer in offers.items()},
            {host: offer.likely for host, offer in offers.items()},
            {host: offer.possible for host, offer in offers.items()},
        ]
        for limits in steps:
            for host, limit in limits.items():
                self._add_up_to(host, Capacity(gpus=(limit or size_of(host)).gpus))
        for host in hosts:  # A job cannot use a GPU without a CPU beside it.
            self._add_up_to(host, Capacity(cpus=self.by_host[host].gpus))
        for limits in steps:
            for host, limit in limits.items():
                self._add_up_to(host, Capacity(cpus=(limit or size_of(host)).cpus))

    def _add_up_to(self, host: Host, limit: Capacity) -> None:
        with_all_unused = self.by_host[host] + (self._guaranteed - self._total)
        self._raise(host, limit.at_most(with_all_unused))

    def _raise_for_task(self, host: Host, needed: Capacity, has_gpus: bool) -> None:
        """Takes the GPUs first, so that CPUs do not stand idle during the longer wait for those."""
        lacks_gpus = has_gpus and _leased(host).gpus < needed.gpus
        self._raise(host, Capacity(gpus=needed.gpus) if lacks_gpus else needed)

    def _raise(self, host: Host, amount: Capacity) -> None:
        more = amount.at_most(size_of(host)) - self.by_host[host]
        self.by_host[host] += more
        self._total += more


def _has_some_for(allocation: Allocation, amount: Capacity) -> bool:
    """A task with GPUs goes by the guarantee of GPUs alone, and brings its CPUs with it."""
    return bool(amount.gpus if any(part.gpus for part in allocation) else amount.cpus)
