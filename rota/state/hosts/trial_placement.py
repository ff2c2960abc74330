"""Places the waiting tasks on trial in room that rota lacks, to see where they could run."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from rota.model.cluster.ray_capacity import Capacity, HostSupply, Lease
from rota.model.jobs.job import Job
from rota.model.units import Moment
from rota.policies.backfill import earliest_start
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation, charges
from rota.state.hosts.ray_guarantee import size_of, used_on
from rota.state.scheduling import head_of_line
from rota.state.scheduling.borrowers import Borrowers
from rota.state.scheduling.reclaim import has_guarantee, may_be_covered
from rota.state.tables import Tables

_MOST_TRIED = 1000  # tasks. The rest are tried once these have started.
_MOST_SEARCHES = 8  # for victims

_Leases = dict[Host, Lease | None]
_Placed = list[tuple[Job, Allocation]]


class TrialPlacement:
    def __init__(self, tables: Tables, supply: Mapping[str, HostSupply], now: Moment) -> None:
        self._tables, self._now = tables, now
        self._hosts = set(tables.hosts)
        self._offers = {
            host: supply.get(host.info.name, HostSupply())
            for host in tables.hosts
            if host.lease is not None and host.up
        }
        self._placed: _Placed = []
        self._opened = 0  # the set of launchable hosts in use
        # A task with a claim has its room already.
        self._of_job = Counter(claim.job for claim in tables.claims)
        self._of_user = Counter(claim.job.spec.user for claim in tables.claims)

        self.at_once: _Placed = []  # the tasks that fit in what is available
        self.later: _Placed = []  # those that wait for Ray, with the best claim first
        self.launched: list[str] = []
        self.wanted: dict[Host, Capacity] = {}
        self.steps: list[_Leases] = []  # ever larger leases, in which the later tasks were tried

    def run(self) -> None:
        hosts, launchable, now = self._tables.hosts, self._tables.launchable, self._now
        with hosts.as_if_leased(self._leases(lambda offer: offer.available)):
            self._fill(self._place)
            self.at_once = list(self._placed)
            if launchable:
                launchable.review(self._tables.queue_states.flags.values(), now)
                self._fill(lambda category: launchable.place(category, now, self._opened))
                opened = launchable.hosts.index.members(self._opened)
                self.launched = [host.info.name for host in opened]
                self._undo(len(self.at_once))
        whole = self._wait_for_ray() if self._offers else set()
        for host in hosts:
            self.wanted[host] = size_of(host) if host in whole else used_on(host)
        self._undo(0)

    def _wait_for_ray(self) -> set[Host]:
        """Tries the hosts where rota already waits, then new ones, and then the stalled ones.

        Returns the hosts to ask for whole, since a job can reserve or preempt only within a lease.
        """
        tables = self._tables
        awaited = self._leases(lambda offer: offer.likely if offer.is_awaited else offer.available)
        likely = self._leases(lambda offer: offer.likely)
        possible = self._leases(lambda offer: offer.possible)
        self.steps = [awaited, likely, possible]

        for leases in (awaited, likely):
            with tables.hosts.as_if_leased(leases):
                self._fill(self._place)
        rank = tables.jobs.backlog.ranking.rank
        self.later = sorted(self._placed[len(self.at_once) :], key=lambda each: rank(each[0]))
        with tables.hosts.as_if_leased(possible):
            before = len(self._placed)
            refused = self._fill(self._place)
            self.later += self._placed[before:]
            reserving = refused[: tables.settings.backfill.reservations]
            rooms = [future_room(tables, each, self._now) for each in reserving]
            rooms += self._rooms_to_take_back(refused)
            return {part.host for room in rooms for part in room}

    def _rooms_to_take_back(self, refused: list[Category]) -> Iterator[Allocation]:
        """Yields where tasks within a guarantee could preempt, if rota had the whole hosts."""
        borrowers = Borrowers(self._tables, self._now)
        covered = (
            (category, ways)
            for category in filter(has_guarantee, refused)
            if (ways := list(filter(may_be_covered, category.alternatives)))
        )
        for category, ways in islice(covered, _MOST_SEARCHES):
            if (found := borrowers.search(category, ways)[0]) is not None:
                yield found[1]

    def _leases(self, limit: Callable[[HostSupply], Capacity | None]) -> _Leases:
        return {host: _widened(host, limit(offer)) for host, offer in self._offers.items()}

    def _place(self, category: Category) -> Allocation | None:
        return self._tables.hosts.placer.place(category, self._now)

    def _fill(self, place: Callable[[Category], Allocation | None]) -> list[Category]:
        """Places jobs in order, within quotas and caps. Returns the categories with no room."""
        backlog, refused = self._tables.jobs.backlog, []
        walk, cap = backlog.walk(), self._tables.settings.caps.running_per_user
        for _ in range(2 * _MOST_TRIED + len(backlog.categories)):
            if len(self._placed) >= _MOST_TRIED or (found := walk.next()) is None:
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
                self._placed.append((job, allocation))
                self._count(job, allocation, 1)
        return refused

    def _undo(self, kept: int) -> None:
        while len(self._placed) > kept:
            self._count(*self._placed.pop(), -1)

    def _count(self, job: Job, allocation: Allocation, sign: int) -> None:
        self._of_job[job] += sign
        self._of_user[job.spec.user] += sign
        until = self._now + self._tables.duration(job)
        for pool, amount in charges(allocation):
            (pool.take if sign > 0 else pool.release)(amount, until)
        for host in (part.host for part in allocation):
            if host in self._hosts:
                self._tables.hosts.index.update(host, has_gained=sign < 0)
            else:
                self._tables.launchable.hosts.index.update(host, has_gained=sign < 0)
                self._opened |= host.bit


def future_room(tables: Tables, category: Category, now: Moment) -> Allocation:
    """Returns where a task could first start, if it waits only for other tasks to end."""
    if not head_of_line.waits_for_room(tables, category, now):
        return []
    opening = earliest_start.find(tables.hosts.placer, category, now)
    return opening[1] if opening else []


def _widened(host: Host, limit: Capacity | None) -> Lease | None:
    if limit is None:
        return None
    lease = host.lease or Lease()
    more = host.unleased_gpus[: max(limit.gpus - len(lease.gpus), 0)]
    return Lease(max(limit.cpus, lease.cpus), lease.gpus.union(more))
