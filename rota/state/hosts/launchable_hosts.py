"""Hosts that are not there, but could be had: from Ray's autoscaler, or by waking an idle node."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.queue_flags import Mark
from rota.model.cluster.resources import UNCHANGING
from rota.model.cluster.usage import Load
from rota.model.jobs.job import Cause
from rota.model.units import Moment
from rota.policies.backfill.timeline import IDLE, Window
from rota.policies.explain import blocking_reasons
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_fit import Seat
from rota.policies.placement.host_selection import Placer, is_on, window_for
from rota.policies.placement.resolved_request import Shape
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.queue_states import Conditions
from rota.state.outbox import Outbox


class Prospects:
    """They have a table of their own, but draw on the real quotas and cluster-wide resources."""

    def __init__(self, real: HostTable, infos: list[HostInfo]) -> None:
        self._real, self.infos = real, infos
        self.hosts = HostTable(real.site.settings, real.advertised)
        self.hosts.site.pools = real.site.pools
        for info in infos:
            host = self.hosts.describe(info)
            self.hosts.mark_up(host)
            self.hosts.note_load(host, Load(0, (0, 0, 0), 0, info.memory, 0, 0, None, "", ""), 0)

    def __bool__(self) -> bool:
        return bool(self.infos)

    def review(self, marks: Iterable[Mark], now: Moment) -> None:
        """Bring the states of their queues up to date."""
        self.hosts.change_all()
        Conditions(self.hosts, list(marks), Outbox()).review(now)

    def never_fits(self, category: Category) -> Cause | None:
        """Why it could not run even if nothing else did, and all these hosts were there."""
        cause = blocking_reasons.never_fits(self._real.placer, category)
        if cause is None or not self or category.request.reservation is not None:
            return cause
        if self._allocate(category, None, 0) is not None:
            return None
        if cause.code not in ("too_large", "no_hosts"):
            return cause
        nearest = blocking_reasons.never_fits(self.hosts.placer, self._twin(category)) or cause
        return Cause(nearest.code, f"{nearest.message}, counting the nodes that Ray could add")

    def place(self, category: Category, now: Moment, opened: int = 0) -> Allocation | None:
        """As few as will do: free room on real hosts comes first, then the hosts of `opened`."""
        return self._allocate(category, now, opened) if self else None

    def awaited(self, category: Category, now: Moment) -> Cause | None:
        """Of a job for which the real hosts have no room."""
        if not self or self._real.placer.place(category, now) is not None:
            return None
        if (allocation := self.place(category, now)) is not None:
            name = allocation[-1].seat[1].info.name
            return Cause("autoscaler", f"it waits for Ray to bring up a node, such as {name}")
        if self._real.placer.fits_when_idle(category) or self.never_fits(category):
            return None
        placer = self.hosts.placer
        tallies = blocking_reasons.survey(placer, self._twin(category), placer.index.hosts, now)
        return tallies[0].cause if tallies else None

    def _twin(self, category: Category) -> Category:
        shape = category.shapes[0]
        return self.hosts.catalog.category(category.request, shape.cpu_time, shape.clearance)

    def _allocate(self, category: Category, now: Moment | None, opened: int) -> Allocation | None:
        """With no moment, it is as if all hosts were open and idle."""
        real, own = self._real.placer, self.hosts.placer
        for shape, twin in zip(category.shapes, self._twin(category).shapes, strict=True):
            window = IDLE if now is None else window_for(shape, category, now, is_now=True)
            if window is None or twin.refusal is not None:
                continue
            seats = chain(
                _seats(real, shape, window, 0 if shape.is_on_one_host else -1),
                _seats(own, twin, window, opened),
                _seats(own, twin, window, ~opened),
            )
            if (allocation := allocate(shape, seats, shape.least, window)) is not None:
                return allocation
        return None


def _seats(placer: Placer, shape: Shape, window: Window, hosts: int) -> Iterator[Seat]:
    index = placer.index
    shape.catch_up(index)
    among: Mapping[str, int] | None = None
    if window is not IDLE:
        among = index.open
        hosts &= sum(members for free, members in index.by_free.items() if free >= shape.unit)
    for offer in shape.offers:
        if window is IDLE or is_on(offer, window):
            seats = ((offer, host) for host in index.members(placer.hosts_of(offer, among) & hosts))
            yield from (seat for seat in seats if placer.unmet(seat, UNCHANGING) is None)
