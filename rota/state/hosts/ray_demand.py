"""Works out what to ask of Ray, by placing the waiting tasks on trial in room that rota lacks."""

from collections import Counter
from collections.abc import Callable, Mapping

from rota.model.cluster.ray_capacity import Capacity, Demand, HostDemand, Lease
from rota.model.jobs.job import Job
from rota.model.units import Moment, Seconds
from rota.policies.backfill import earliest_start
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation, charges
from rota.state.scheduling import head_of_line
from rota.state.tables import Tables

_MOST_TRIED = 1000  # tasks. The rest are tried once these have started.
_BEFORE_RESERVATION: Seconds = 600.0


def demand(tables: Tables, available: Mapping[str, Capacity], now: Moment) -> Demand:
    """Returns the leases and new nodes that the waiting tasks need.

    `available` is, for each host, what rota holds plus what Ray could give at once. Tasks go
    there first. The rest both ask for new nodes and queue for what other work on Ray holds.
    """
    hosts, launchable = tables.hosts, tables.launchable
    trial, opened = _Trial(tables, now), list[str]()
    if tables.closed or not tables.jobs.backlog.categories:
        return Demand(trial.by_host(), opened)

    tables.review(now)
    tables.jobs.backlog.rerank_if_due(hosts.slots, now)
    partly_held = [host for host in hosts if host.lease is not None and host.up]
    with hosts.as_if_leased({host: _widened(host, available) for host in partly_held}):
        trial.fill(lambda category: hosts.placer.place(category, now))
        kept = len(trial.placed)
        if launchable:
            launchable.review(tables.queue_states.flags.values(), now)
            trial.fill(lambda category: launchable.place(category, now, trial.opened))
            opened = [host.info.name for host in launchable.hosts.index.members(trial.opened)]
            trial.undo(kept)
    with hosts.as_if_leased(dict.fromkeys(partly_held)):
        if partly_held:
            trial.reserve_for(trial.fill(lambda category: hosts.placer.place(category, now)))
        by_host = trial.by_host()
        trial.undo(0)
    return Demand(by_host, opened)


def _widened(host: Host, available: Mapping[str, Capacity]) -> Lease:
    lease, room = host.lease or Lease(), available.get(host.info.name, Capacity())
    more = host.unleased_gpus[: max(room.gpus - len(lease.gpus), 0)]
    return Lease(max(room.cpus, lease.cpus), lease.gpus.union(more))


class _Trial:
    def __init__(self, tables: Tables, now: Moment) -> None:
        self._tables, self._now = tables, now
        self.placed: list[tuple[Job, Allocation]] = []
        self.opened = 0  # the set of launchable hosts in use
        self._of_job: Counter[Job] = Counter()
        self._of_user: Counter[str] = Counter()
        self._reserved: set[Host] = set()
        self._in_use = {host: _devices(host) for host in tables.hosts}

    def fill(self, place: Callable[[Category], Allocation | None]) -> list[Category]:
        """Places jobs in order, within quotas and caps. Returns the categories with no room."""
        backlog, refused = self._tables.jobs.backlog, []
        walk, cap = backlog.walk(), self._tables.settings.caps.running_per_user
        for _ in range(2 * _MOST_TRIED + len(backlog.categories)):
            if len(self.placed) >= _MOST_TRIED or (found := walk.next()) is None:
                break
            job, category = found
            user = job.spec.user
            is_capped = cap and backlog.owners.user_running(user) + self._of_user[user] >= cap
            if is_capped or self._of_job[job] >= job.startable:
                walk.skip()
            elif (allocation := place(category)) is None:
                walk.wanted.discard(category)
                refused.append(category)
            else:
                self.placed.append((job, allocation))
                self._count(job, allocation, 1)
        return refused

    def undo(self, kept: int) -> None:
        while len(self.placed) > kept:
            self._count(*self.placed.pop(), -1)

    def _count(self, job: Job, allocation: Allocation, sign: int) -> None:
        self._of_job[job] += sign
        self._of_user[job.spec.user] += sign
        until = self._now + self._tables.duration(job)
        for pool, amount in charges(allocation):
            (pool.take if sign > 0 else pool.release)(amount, until)
        for host in (part.host for part in allocation):
            if host in self._in_use:
                self._tables.hosts.index.update(host, has_gained=sign < 0)
            else:
                self._tables.launchable.hosts.index.update(host, has_gained=sign < 0)
                self.opened |= host.bit

    def reserve_for(self, refused: list[Category]) -> None:
        """Asks for whole hosts, since a wide job can reserve only within a lease, or starves."""
        tables = self._tables
        for category in refused[: tables.settings.backfill.reservations]:
            if not head_of_line.waits_for_room(tables, category, self._now):
                continue
            if opening := earliest_start.find(tables.hosts.placer, category, self._now):
                _, allocation = opening
                self._reserved.update(part.host for part in allocation)

    def by_host(self) -> dict[str, HostDemand]:
        soon = self._now + _BEFORE_RESERVATION
        coming = (each for each in self._tables.reservations if each.start <= soon)
        near = {grant.host for reservation in coming for grant in reservation.grants}
        by_host = {}
        for host, in_use in self._in_use.items():
            info, cpus, gpus = host.info, min(host.cpus.used, host.info.cpus), len(_devices(host))
            # Bookings and subordinate queues assume that rota has the whole host.
            is_whole = bool(cpus and (host.cpus.bookings or host.host_class.hierarchy.below))
            if is_whole or info.name in near or host in self._reserved:
                cpus, gpus = info.cpus, len(info.gpus)
            elif gpus > len(in_use) and host.has_unlike_gpus:
                gpus = len(info.gpus)  # Ray cannot be asked for a particular GPU.
            by_host[info.name] = HostDemand(cpus, gpus, in_use)
        return by_host


def _devices(host: Host) -> frozenset[str]:
    return frozenset(device for device, pool in host.gpus.items() if pool.used)
