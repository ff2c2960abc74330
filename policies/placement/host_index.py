"""Hosts as placing sees them, and the indexes that spare it a look at each.

A set of hosts is an integer with a bit for each, so that sets of thousands combine at once.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.usage import Live, Load
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause
from rota.model.units import Moment
from rota.policies.backfill.timeline import Pool
from rota.policies.placement.host_classes import CPUS, GPUS, MEMORY, MILLI, Kind

_FEW = 8
_MOST_FORECASTS = 128


class Refuser(Protocol):
    full: int  # the hosts that are known to have no room for it


class Host:
    __slots__ = (
        "attempts", "bit", "closed", "column", "cpus", "gpus", "has_victims", "indexed_free",
        "info", "kind", "lease", "live", "load", "pools", "refusers", "stale", "tickets", "up",
    )  # fmt: skip

    def __init__(self, info: HostInfo, column: int, kind: Kind) -> None:
        self.info = info
        self.lease: Lease | None = None  # unless all of it is rota's
        self.up = False
        self.has_victims = False  # tasks that gave way, and wait for room
        self.stale: set[int] = set()  # attempts that were given up but turned out to be running
        self.tickets: dict[int, float] = {}  # by attempt, as it was last told them
        self.load: Load | None = None
        self.live: dict[int, Live] = {}  # by attempt
        self.furnish(column, kind)

    def furnish(self, column: int, kind: Kind) -> None:
        """Make its pools afresh, all empty."""
        self.column, self.bit = column, 1 << column
        self.kind = kind
        kind.hosts |= self.bit
        self.attempts: dict[int, Attempt] = {}  # that hold CPUs here
        self.closed: dict[str, list[Cause]] = {}  # by queue: why it takes no task here
        self.refusers: list[Refuser] = []
        self.indexed_free = 0
        self.cpus = Pool(0, CPUS)
        self.gpus: dict[str, Pool] = {}
        self.pools: dict[Hashable, Pool] = {"cpus": self.cpus, "memory": Pool(0, MEMORY)}
        self.pools |= {each.key: Pool(0, CPUS) for each in kind.hierarchy.ceilings}
        self.pools |= {key: Pool(*supply) for key, supply in kind.supplies.items()}
        self.resize(self.info)

    def resize(self, info: HostInfo) -> None:
        self.info = info
        self.pools["memory"].resize(info.memory)
        for pool in self.pools.values():
            if pool.topic is CPUS:
                pool.resize(info.cpus, self.unleased_cpus)
        for device in info.gpus:
            self.gpu(device)

    @property
    def unleased_cpus(self) -> int:
        return 0 if self.lease is None else max(self.info.cpus - self.lease.cpus, 0)

    @property
    def unleased_gpus(self) -> list[str]:
        lease = self.lease
        return [] if lease is None else [each for each in self.info.gpus if each not in lease.gpus]

    def gpu(self, device: str) -> Pool:
        if device not in self.gpus:
            self.gpus[device] = Pool(MILLI, GPUS)
        return self.gpus[device]

    def gpus_used_outside(self) -> list[str]:
        busy = [gpu for gpu in self.load.gpus if gpu.outside_pids] if self.load else []
        return [device for device in self.info.gpus if any(gpu.is_device(device) for gpu in busy)]

    def occupants(self) -> Iterator[tuple[Attempt, str, int]]:
        """Each attempt with its queue and slots here."""
        for attempt in self.attempts.values():
            for grant in attempt.grants:
                if grant.host == self.info.name:
                    yield attempt, grant.queue, grant.resources.cpus

    def slots_used(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for _, queue, slots in self.occupants():
            used[queue] += slots
        return used


class _Forecast:
    """For each host, the soonest that so much of its CPUs or memory can be free."""

    def __init__(self, hosts: list[Host], key: str, amount: int) -> None:
        self._hosts, self._key, self._amount = hosts, key, amount
        self._moments = np.array([host.pools[key].soonest(amount) for host in hosts], np.float64)
        self.outdated: set[int] = set()

    def moments(self) -> NDArray[np.float64]:
        for column in self.outdated:
            self._moments[column] = self._hosts[column].pools[self._key].soonest(self._amount)
        self.outdated.clear()
        return self._moments


class HostIndex:
    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self.by_free: dict[int, int] = {}  # by their number of free CPUs, from 1 up
        self.free_cpus = 0
        self.with_gpus = 0
        self.open: dict[str, int] = {}  # by queue
        self.reservable: dict[str, int] = {}  # the same, and those that only a calendar closes
        self.giving_way: dict[str, int] = {}  # closed for no other reason; see `Placer.hosts_of`
        self.sizes = 0  # goes up when a host joins or changes its size
        self._forecasts: dict[tuple[str, int], _Forecast] = {}

    def enter(self, host: Host) -> None:
        """Call this for a new host, and for one with a new size."""
        if host.column == len(self.hosts):
            self.hosts.append(host)
        self.with_gpus = with_bit(self.with_gpus, host, bool(host.info.gpus))
        self.sizes += 1
        self._forecasts.clear()
        self.note(host, has_gained=True)

    def note(self, host: Host, *, has_gained: bool) -> None:
        """Call this when one of a host's pools has changed."""
        before, free = host.indexed_free, max(host.cpus.free, 0)
        if free != before:
            by_free = self.by_free
            if before and (others := by_free.pop(before) ^ host.bit):
                by_free[before] = others
            if free:
                by_free[free] = by_free.get(free, 0) | host.bit
            host.indexed_free = free
            self.free_cpus += free - before
        for forecast in self._forecasts.values():
            forecast.outdated.add(host.column)
        while has_gained and host.refusers:
            host.refusers.pop().full ^= host.bit

    def members(self, hosts: int) -> Iterator[Host]:
        while hosts:
            lowest = hosts & -hosts
            yield self.hosts[lowest.bit_length() - 1]
            hosts ^= lowest

    def by_soonest(self, hosts: int, cpus: int, memory: int) -> Iterator[tuple[Moment, Host]]:
        """In order, each with a moment before which it cannot have so much free."""
        if hosts.bit_count() <= _FEW:
            yield from ((-math.inf, host) for host in self.members(hosts))
            return

        count = len(self.hosts)
        packed = np.frombuffer(hosts.to_bytes((count + 7) // 8, "little"), np.uint8)
        is_member = np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)
        moments = np.where(is_member, self._forecast("cpus", cpus), math.inf)
        if memory:
            np.maximum(moments, self._forecast("memory", memory), out=moments)

        # Mostly one of the first will do, which spares the sorting.
        for _ in range(4 * _FEW):
            column = int(moments.argmin())
            if moments[column] == math.inf:
                return
            yield float(moments[column]), self.hosts[column]
            moments[column] = math.inf
        left = np.count_nonzero(moments < math.inf)
        for column in np.argsort(moments, kind="stable")[:left].tolist():
            yield float(moments[column]), self.hosts[column]

    def _forecast(self, key: str, amount: int) -> NDArray[np.float64]:
        if (key, amount) not in self._forecasts:
            if len(self._forecasts) >= _MOST_FORECASTS:
                del self._forecasts[next(iter(self._forecasts))]
            self._forecasts[key, amount] = _Forecast(self.hosts, key, amount)
        return self._forecasts[key, amount].moments()


def with_bit(hosts: int, host: Host, is_member: bool) -> int:
    return hosts | host.bit if is_member else hosts & ~host.bit
