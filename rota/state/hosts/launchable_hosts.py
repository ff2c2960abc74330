"""Places jobs on hosts that could be launched, by Ray's autoscaler or by waking an idle node."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.queue_flags import QueueFlag
from rota.model.cluster.resources import STATIC_RESOURCES
from rota.model.cluster.usage import HostLoad
from rota.model.jobs.job import Cause
from rota.model.units import Moment
from rota.policies.backfill.timeline import IDLE, Window
from rota.policies.explain import blocking_reasons
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_fit import QueueInstance
from rota.policies.placement.host_selection import Placer, window_for
from rota.policies.placement.resolved_request import EVERY_HOST, ResolvedRequest
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.queue_states import QueueStates
from rota.state.outbox import Outbox


class LaunchableHosts:
    """They have a host table of their own, but share the real quotas and cluster-wide pools."""

    def __init__(self, real: HostTable, infos: list[HostInfo]) -> None:
        self._real, self.infos = real, infos
        self.hosts = HostTable(real.classes.settings, real.advertised)
        self.hosts.classes.pools = real.classes.pools
        for info in infos:
            host = self.hosts.add_or_update(info)
            self.hosts.mark_up(host)
            idle = HostLoad(0, (0, 0, 0), 0, info.memory, 0, 0, None, "", "")
            self.hosts.note_load(host, idle, 0)

    def __bool__(self) -> bool:
        return bool(self.infos)

    def review(self, flags: Iterable[QueueFlag], now: Moment) -> None:
        """Brings the states of their queues up to date."""
        self.hosts.change_all()
        QueueStates(self.hosts, list(flags), Outbox()).review(now)

    def could_run(self, category: Category) -> bool:
        """Says whether `never_fits` would return None, mostly without the cost of a reason."""
        if self._real.placer.fits_when_idle(category):
            return True
        return bool(self) and self.never_fits(category) is None

    def never_fits(self, category: Category) -> Cause | None:
        """Returns why the task could not run even on an idle cluster with all these hosts."""
        cause = blocking_reasons.never_fits(self._real.placer, category)
        if cause is None or not self or category.request.reservation is not None:
            return cause
        if self._allocate(category, None, 0) is not None:
            return None
        if cause.code not in ("too_large", "no_hosts"):
            return cause
        own = self._own_category(category)
        nearest = blocking_reasons.never_fits(self.hosts.placer, own) or cause
        return Cause(nearest.code, f"{nearest.message}, counting the nodes that Ray could add")

    def place(self, category: Category, now: Moment, opened: int = 0) -> Allocation | None:
        """Launches as few as possible: real hosts come first, then the hosts in `opened`."""
        return self._allocate(category, now, opened) if self else None

    def wait_reason(self, category: Category, now: Moment) -> Cause | None:
        """Explains the wait of a job for which the real hosts have no room."""
        if not self or self._real.placer.place(category, now) is not None:
            return None
        if (allocation := self.place(category, now)) is not None:
            name = allocation[-1].host.info.name
            return Cause("autoscaler", f"it waits for Ray to bring up a node, such as {name}")
        if self._real.placer.fits_when_idle(category) or self.never_fits(category):
            return None
        placer, own = self.hosts.placer, self._own_category(category)
        reasons = blocking_reasons.find_reasons(placer, own, placer.index.hosts, now)
        return reasons[0].cause if reasons else None

    def _own_category(self, category: Category) -> Category:
        resolved = category.alternatives[0]
        return self.hosts.categories.category(category.request, resolved.cpu_time, resolved.access)

    def _allocate(self, category: Category, now: Moment | None, opened: int) -> Allocation | None:
        """If `now` is None, all hosts count as open and idle."""
        real, own = self._real.placer, self.hosts.placer
        pairs = zip(category.alternatives, self._own_category(category).alternatives, strict=True)
        for resolved, own_resolved in pairs:
            window = IDLE if now is None else window_for(resolved, category, now, is_now=True)
            if window is None or own_resolved.refusal is not None:
                continue
            instances = chain(
                _instances(real, resolved, window, 0 if resolved.is_on_one_host else EVERY_HOST),
                _instances(own, own_resolved, window, opened),
                _instances(own, own_resolved, window, ~opened),
            )
            if allocation := allocate(resolved, instances, resolved.min_slots, window):
                return allocation
        return None


def _instances(
    placer: Placer, resolved: ResolvedRequest, window: Window, hosts: int
) -> Iterator[QueueInstance]:
    index = placer.index
    resolved.add_new_hosts(index)
    among: Mapping[str, int] | None = None
    if window is not IDLE:
        among = index.open
        hosts &= sum(some for free, some in index.by_free.items() if free >= resolved.per_host)
    yield from placer.usable(resolved, window, among, hosts, STATIC_RESOURCES)
