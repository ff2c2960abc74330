"""Holds each host's pools, and the indexes that let placement avoid looking at every host.

A set of hosts is an integer with one bit for each host, so large sets combine in one operation.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.usage import HostLoad, LiveUsage
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause
from rota.model.jobs.request import Resources
from rota.model.units import MILLI, Cpus, Moment, from_milli, to_milli
from rota.policies.backfill.timeline import Pool
from rota.policies.placement import gpu_selection
from rota.policies.placement.host_classes import CPUS, GPUS, MEMORY, HostClass

_FEW = 8
_MOST_CACHED = 128


class TracksFullHosts(Protocol):
    full: int  # the hosts that are known to have no room for it


class Host:
    __slots__ = (
        "attempts", "bit", "closed", "cpus", "full_for", "gpus", "has_victims", "host_class",
        "indexed_free", "info", "lease", "live", "load", "pools", "position", "stale", "tickets",
        "up",
    )  # fmt: skip

    def __init__(self, info: HostInfo, position: int, host_class: HostClass) -> None:
        self.info = info
        self.lease: Lease | None = None  # None if rota has all of the host
        self.up = False
        self.has_victims = False  # whether preempted tasks wait here for room
        self.stale: set[int] = set()  # attempts that were given up but turned out to be running
        self.tickets: dict[int, float] = {}  # by attempt, as last sent to the host
        self.load: HostLoad | None = None
        self.live: dict[int, LiveUsage] = {}  # by attempt
        self.reset_pools(position, host_class)

    def reset_pools(self, position: int, host_class: HostClass) -> None:
        """Gives the host new, empty pools."""
        self.position, self.bit = position, 1 << position
        self.host_class = host_class
        host_class.hosts |= self.bit
        self.attempts: dict[int, Attempt] = {}  # those that hold CPUs here
        self.closed: dict[str, list[Cause]] = {}  # by queue: why it takes no task here
        self.full_for: list[TracksFullHosts] = []  # the matches that have marked it as full
        self.indexed_free = 0
        self.cpus = Pool(0, CPUS)  # This and the pools of GPUs count in thousandths.
        self.gpus: dict[str, Pool] = {}
        self.pools: dict[Hashable, Pool] = {"cpus": self.cpus, "memory": Pool(0, MEMORY)}
        self.pools |= {each.key: Pool(0, CPUS) for each in host_class.hierarchy.limits}
        self.pools |= {key: Pool(*supply) for key, supply in host_class.capacities.items()}
        self.resize(self.info)

    def resize(self, info: HostInfo) -> None:
        self.info = info
        self.pools["memory"].resize(info.memory)
        for pool in self.pools.values():
            if pool.label is CPUS:
                pool.resize(info.cpus * MILLI, self.unleased_cpus * MILLI)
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
        loads = self.load.gpus if self.load else ()
        return [gpu.id for gpu in loads if gpu.outside_pids and not gpu.fault]

    def gpus_out_of_service(self) -> list[str]:
        return [gpu.id for gpu in self.load.gpus if gpu.fault] if self.load else []

    @property
    def has_unlike_gpus(self) -> bool:
        """Says whether it matters to a task which of the GPUs it is offered."""
        has_unusable = self.gpus_used_outside() or self.gpus_out_of_service()
        kinds = {(name, self.info.gpu_memory.get(key)) for key, name in self.info.gpus.items()}
        return bool(has_unusable) or len(kinds) > 1

    def occupants(self) -> Iterator[tuple[Attempt, str, Cpus]]:
        """Yields each attempt with its queue and its CPUs on this host."""
        for attempt in self.attempts.values():
            for grant in attempt.grants:
                if grant.host == self.info.name:
                    yield attempt, grant.queue, grant.resources.cpus

    def slots_used(self) -> dict[str, Cpus]:
        """Returns the CPUs that are held in each queue that has tasks here."""
        used: Counter[str] = Counter()
        for _, queue, cpus in self.occupants():
            used[queue] += to_milli(cpus)
        return {queue: from_milli(amount) for queue, amount in used.items()}


class _FreeTimes:
    """Caches for each host the earliest time at which an amount of a resource can be free."""

    def __init__(self, hosts: list[Host], earliest: Callable[[Host], Moment]) -> None:
        self._hosts, self._earliest = hosts, earliest
        self._moments = np.array(list(map(earliest, hosts)), np.float64)
        self.outdated: set[int] = set()

    def moments(self) -> NDArray[np.float64]:
        for position in self.outdated:
            self._moments[position] = self._earliest(self._hosts[position])
        self.outdated.clear()
        return self._moments


def _earliest_in_pool(key: str, amount: int, host: Host) -> Moment:
    return host.pools[key].lower_bound(amount)


def _earliest_gpus(need: Resources, host: Host) -> Moment:
    shares = gpu_selection.eligible_shares(need, host.info).items()
    moments = sorted(host.gpus[device].lower_bound(share) for device, share in shares)
    return moments[need.gpu_count - 1] if len(moments) >= need.gpu_count else math.inf


class HostIndex:
    def __init__(self) -> None:
        self.hosts: list[Host] = []
        # Sets of hosts, by their free CPUs from 1 up. These are rounded up like a request's slots,
        # so a host that is listed below a request's slots has no room for it.
        self.by_free: dict[int, int] = {}
        self.free_cpus = 0
        self.with_gpus = 0
        self.changed_gpu_hosts: set[Host] = set()  # since the packer last looked at them
        self.open: dict[str, int] = {}  # by queue: the hosts on which it takes tasks
        self.reservable: dict[str, int] = {}  # the same, plus those that only a calendar closes
        self.subordinated: dict[str, int] = {}  # those closed only by a superior queue
        self.size_version = 0  # goes up when a host joins or changes its size
        self._free_times: dict[Hashable, _FreeTimes] = {}

    def add(self, host: Host) -> None:
        """Call this for a new host, and for one with a new size."""
        if host.position == len(self.hosts):
            self.hosts.append(host)
        self.with_gpus = with_bit(self.with_gpus, host, bool(host.info.gpus))
        self.size_version += 1
        self._free_times.clear()
        self.update(host, has_gained=True)

    def update(self, host: Host, *, has_gained: bool) -> None:
        """Call this when one of a host's pools has changed."""
        before, millicpus = host.indexed_free, host.cpus.free
        free = -(-millicpus // MILLI) if millicpus > 0 else 0
        if free != before:
            by_free = self.by_free
            if before and (others := by_free.pop(before) ^ host.bit):
                by_free[before] = others
            if free:
                by_free[free] = by_free.get(free, 0) | host.bit
            host.indexed_free = free
            self.free_cpus += free - before
        if host.info.gpus:
            self.changed_gpu_hosts.add(host)
        for times in self._free_times.values():
            times.outdated.add(host.position)
        while has_gained and host.full_for:
            host.full_for.pop().full ^= host.bit

    def members(self, hosts: int) -> Iterator[Host]:
        while hosts:
            lowest = hosts & -hosts
            yield self.hosts[lowest.bit_length() - 1]
            hosts ^= lowest

    def by_free_time(
        self, hosts: int, millicpus: int, need: Resources
    ) -> Iterator[tuple[Moment, Host]]:
        """Yields the hosts by the earliest time at which so many CPUs could be free.

        The memory and the GPUs of `need` must be free too.
        """
        if hosts.bit_count() <= _FEW:
            for host in self.members(hosts):
                yield -math.inf, host
            return

        count = len(self.hosts)
        packed = np.frombuffer(hosts.to_bytes((count + 7) // 8, "little"), np.uint8)
        is_member = np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)
        moments = np.where(is_member, self._free_at(_earliest_in_pool, "cpus", millicpus), math.inf)
        if need.memory:
            np.maximum(
                moments, self._free_at(_earliest_in_pool, "memory", need.memory), out=moments
            )
        if need.gpu_count:
            gpus = replace(need, cpus=1, memory=0)
            np.maximum(moments, self._free_at(_earliest_gpus, gpus), out=moments)

        # One of the first few usually fits, so the rest are sorted only if none does.
        for _ in range(4 * _FEW):
            position = int(moments.argmin())
            if moments[position] == math.inf:
                return
            yield float(moments[position]), self.hosts[position]
            moments[position] = math.inf
        left = np.count_nonzero(moments < math.inf)
        for position in np.argsort(moments, kind="stable")[:left].tolist():
            yield float(moments[position]), self.hosts[position]

    def _free_at(self, earliest: Callable[..., Moment], *what: Hashable) -> NDArray[np.float64]:
        if what not in self._free_times:
            if len(self._free_times) >= _MOST_CACHED:
                del self._free_times[next(iter(self._free_times))]
            self._free_times[what] = _FreeTimes(self.hosts, partial(earliest, *what))
        return self._free_times[what].moments()


def with_bit(hosts: int, host: Host, is_member: bool) -> int:
    return hosts | host.bit if is_member else hosts & ~host.bit
