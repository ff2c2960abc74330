"""Chooses the tasks to preempt, so that a task within its project's guarantee can start.

It takes the fewest that make room. Among sets of one size, it takes the set whose oldest task is
youngest. Hosts are examined in order of a lower bound on that cost, so most are never examined.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, combinations, count, islice

from rota.policies.backfill.timeline import Window
from rota.policies.placement import host_fit
from rota.policies.placement.host_fit import QueueInstance, Role
from rota.policies.placement.host_index import Host
from rota.policies.placement.host_selection import Placer
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation
from rota.policies.projects.preemptible_task import PreemptibleTask

_MOST_SETS_TRIED = 256  # on one host. These are all the sets of eight tasks.

Tasks = Sequence[PreemptibleTask]
Cost = tuple[int, int]


def _cost(tasks: Tasks) -> Cost:
    return len(tasks), -min(task.attempt.id for task in tasks)


class VictimSearch:
    def __init__(
        self,
        placer: Placer,
        resolved: ResolvedRequest,
        window: Window,
        by_host: Mapping[Host, Tasks],
        *,
        strictly: bool,
    ) -> None:
        """`by_host` has the running preemptible tasks of each host, the youngest first."""
        self._placer, self._resolved, self._window = placer, resolved, window
        self._by_host, self._strictly = by_host, strictly
        self._role = Role.FIRST_HOST if resolved.is_on_one_host else Role.OTHER_HOST
        self._chosen: list[PreemptibleTask] = []
        self.hosts_examined = 0

    def run(self, place: Callable[[], Allocation | None]) -> tuple[Tasks, Allocation] | None:
        """Returns the victims and where `place` puts the task. It leaves all pools as they were."""
        try:
            if not self._free_shared_pools():
                return None
            offers = self._offers()
            while (allocation := place()) is None:
                if (victims := next(offers, None)) is None:
                    return None
                self._choose(victims)
            # A later choice, or a victim with several hosts, can make an earlier choice needless.
            by_age = sorted(self._chosen, key=lambda each: each.attempt.id)
            for task in by_age if len(by_age) > 1 else ():
                self._spare(task)
                if (without := place()) is None:
                    self._choose([task])
                allocation = without or allocation
            return list(self._chosen), allocation
        finally:
            for task in list(self._chosen):
                self._spare(task)

    def _choose(self, tasks: Tasks) -> None:
        for task in tasks:
            task.release(self._placer.index)
        self._chosen += tasks

    def _spare(self, task: PreemptibleTask) -> None:
        task.restore(self._placer.index)
        self._chosen.remove(task)

    @contextmanager
    def _without(self, tasks: Tasks) -> Iterator[None]:
        for task in tasks:
            task.release()
        try:
            yield
        finally:
            for task in tasks:
                task.restore()

    def _all_borrow(self, tasks: Tasks) -> bool:
        """Says whether no victim, these included, would be within its guarantee once all are gone.

        So a victim cannot preempt in its turn. The tasks must have been released.
        """
        alike = {task.kind: task for task in (*self._chosen, *tasks)}
        return not any(task.is_covered(strictly=self._strictly) for task in alike.values())

    def _borrowers(self, tasks: Iterable[PreemptibleTask]) -> list[PreemptibleTask]:
        borrows: dict[object, bool] = {}
        present = [task for task in tasks if not task.is_released]
        for task in present:
            if task.kind not in borrows:
                with self._without([task]):
                    borrows[task.kind] = self._all_borrow([task])
        return [task for task in present if borrows[task.kind]]

    def _free_shared_pools(self) -> bool:
        """Makes room in the pools that the task needs wherever it runs, such as a licence."""
        for pool, needed in self._resolved.least_of_shared_pools():
            while (lacking := needed - pool.available(self._window, needed)) > 0:
                if pool.external >= pool.capacity:  # A spent budget stays spent.
                    return False
                everywhere = {task: None for tasks in self._by_host.values() for task in tasks}
                holders = self._borrowers(task for task in everywhere if task.amounts[pool])
                if sum(task.amounts[pool] for task in holders) < lacking:
                    return False
                sizes = {
                    task: (min(task.amounts[pool], lacking), task.attempt.id) for task in holders
                }
                self._choose([max(holders, key=sizes.__getitem__)])
        return True

    def _offers(self) -> Iterator[Tasks]:
        """Yields sets of victims that each make more room on one host, the cheapest first."""
        placer, serial = self._placer, count()
        hosts = sum(host.bit for host in self._by_host)
        heap = [
            (_cost(self._by_host[instance[1]][:1]), next(serial), instance)
            for instance in placer.usable(self._resolved, self._window, placer.index.open, hosts)
        ]
        heapq.heapify(heap)
        while heap:
            _, _, instance = heapq.heappop(heap)
            self.hosts_examined += 1
            if (wanted := self._next_size(instance)) is None:
                continue
            tasks, fewest = self._useful_tasks(instance, wanted)
            victims: Tasks | None = tasks[:fewest]
            if victims and not (heap and _cost(victims) > heap[0][0]):
                victims = self._cheapest(instance, wanted, tasks, fewest)
                if victims and not (heap and _cost(victims) > heap[0][0]):
                    yield victims
            if victims:
                heapq.heappush(heap, (_cost(victims), next(serial), instance))

    def _next_size(self, instance: QueueInstance) -> int | None:
        """Returns the next larger number of slots that the task could use there, if any."""
        resolved = self._resolved
        most = resolved.per_host if isinstance(resolved.rule, int) else resolved.min_slots
        room = host_fit.room(instance, self._window, most, self._role)
        return room - room % resolved.per_host + resolved.per_host if room < most else None

    def _useful_tasks(self, instance: QueueInstance, wanted: int) -> tuple[Tasks, int]:
        """Returns the borrowers that hold something lacking, and how many must go at least."""
        tasks, (match, host) = self._borrowers(self._by_host[instance[1]]), instance
        slots, is_first = host_fit.slots_taken(instance, wanted), self._role is Role.FIRST_HOST
        shortages = []  # how much is lacking, and how much each task would free
        for demand in match.checked:
            pool, needed = demand.pool_on(host), demand.amount.total(slots, is_first=is_first)
            lacking = needed - pool.available(self._window, needed)
            shortages.append((lacking, [task.amounts[pool] for task in tasks]))
        if self._resolved.gpu_count:
            usable = host_fit.usable_devices(instance, self._window)
            busy = [
                host.gpus[key] for key in host_fit.device_demands(instance) if key not in usable
            ]
            held = [sum(pool in task.amounts for pool in busy) for task in tasks]
            shortages.append((self._resolved.gpu_count - len(usable), held))

        shortages = [each for each in shortages if each[0] > 0]
        useful = [task for at, task in enumerate(tasks) if any(each[at] for _, each in shortages)]
        fewest = max((_fewest_for(*each) for each in shortages), default=1)
        return useful if fewest <= len(useful) else [], fewest

    def _cheapest(
        self, instance: QueueInstance, wanted: int, tasks: Tasks, fewest: int
    ) -> Tasks | None:
        def has_room() -> bool:
            return host_fit.room(instance, self._window, wanted, self._role) == wanted

        with self._without(tasks):
            if not has_room():
                return None
        sets = (
            (*younger, tasks[oldest])
            for size in range(fewest, len(tasks) + 1)
            for oldest in range(size - 1, len(tasks))
            for younger in combinations(tasks[:oldest], size - 1)
        )
        for victims in islice(sets, _MOST_SETS_TRIED):
            with self._without(victims):
                if has_room() and self._all_borrow(victims):
                    return victims

        # There are too many sets to try, so take the largest tasks until there is room.
        taken: list[PreemptibleTask] = []
        for task in sorted(tasks, key=lambda each: each.size, reverse=True):
            task.release()
            if not self._all_borrow([*taken, task]):
                task.restore()
                continue
            taken.append(task)
            if has_room():
                break
        is_enough = has_room()
        for task in taken:
            task.restore()
        return taken if is_enough else None


def _fewest_for(lacking: int, amounts: list[int]) -> int:
    """Returns how many of the largest amounts are needed. If all are too little, it is more."""
    return bisect_left(list(accumulate(sorted(amounts, reverse=True))), lacking) + 1
