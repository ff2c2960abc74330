"""A running preemptible task, whose resources can be released on trial and taken again."""

from collections import Counter
from collections.abc import Sequence

from rota.model.jobs.attempts import Attempt
from rota.model.units import Moment
from rota.policies.backfill.timeline import Pool
from rota.policies.placement.host_index import HostIndex
from rota.policies.placement.slot_allocation import Allocation, Charge
from rota.policies.projects import guarantees


class PreemptibleTask:
    def __init__(
        self, attempt: Attempt, allocation: Allocation, charges: Sequence[Charge], until: Moment
    ) -> None:
        self.attempt, self.allocation, self.is_released = attempt, allocation, False
        self._charges, self._until = charges, until
        held = attempt.total
        self.size = held.gpus, held.cpus, held.memory
        self.kind = allocation[0].match.resolved, self.size  # These count alike for a guarantee.

        # Memory that it uses without having asked for any is withheld from other tasks as well.
        self._unreserved: dict[Pool, int] = {}
        for part in () if held.memory else allocation:
            pool, live = part.host.pools["memory"], part.host.live.get(attempt.id)
            if pool.external and live is not None:
                self._unreserved[pool] = live.current.rss
        self.amounts = Counter(self._unreserved)  # what its end frees in each pool
        for pool, amount in charges:
            self.amounts[pool] += amount

    def is_covered(self, *, strictly: bool) -> bool:
        """Says whether a guarantee would cover the task if it came now. It must be released."""
        return is_covered(self.allocation, self._charges, strictly=strictly)

    def release(self, index: HostIndex | None = None) -> None:
        """Without the index, the pools show the room, but placement does not find it."""
        for pool, amount in self._charges:
            pool.release(amount, self._until)
        self._changed(index, is_released=True)

    def restore(self, index: HostIndex | None = None) -> None:
        for pool, amount in self._charges:
            pool.take(amount, self._until)
        self._changed(index, is_released=False)

    def _changed(self, index: HostIndex | None, *, is_released: bool) -> None:
        self.is_released = is_released
        for pool, amount in self._unreserved.items():
            pool.resize(pool.capacity, pool.external + (-amount if is_released else amount))
        if index is not None:
            for part in self.allocation:
                index.update(part.host, has_gained=is_released)


def is_covered(
    allocation: Allocation, charges: Sequence[Charge], *, strictly: bool = False
) -> bool:
    node = allocation[0].match.resolved.access.project
    has_gpus = bool(allocation[0].gpus)
    return node is not None and guarantees.is_covered(
        node, charges, has_gpus=has_gpus, strictly=strictly
    )
