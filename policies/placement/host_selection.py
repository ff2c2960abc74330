"""Where a task can start now."""

from collections.abc import Container, Iterator, Mapping
from itertools import islice

from rota.model.cluster.resources import UNCHANGING
from rota.model.units import Moment, Seconds
from rota.policies.backfill.timeline import IDLE, Window
from rota.policies.order.job_categories import Category
from rota.policies.placement import eligibility, host_fit
from rota.policies.placement.host_classes import Site
from rota.policies.placement.host_fit import Role, Seat
from rota.policies.placement.host_index import Host, HostIndex
from rota.policies.placement.load_values import Gauges
from rota.policies.placement.resolved_request import Offer, Shape
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.policies.placement.slot_range_search import SlotSearch


class Placer:
    def __init__(self, site: Site, index: HostIndex, gauges: Gauges) -> None:
        self._site = site
        self.index = index
        self.gauges = gauges
        self._search = SlotSearch(site.settings.scheduler.slot_search)

    def place(
        self, category: Category, now: Moment, length: Seconds | None = None
    ) -> Allocation | None:
        """Among several environments: the most slots, then the fewest wishes missed.

        With `length`, it need only keep clear of reservations for that long.
        """
        if len(category.shapes) == 1:
            return self._place(category.shapes[0], category, now, length)
        found = filter(
            None, (self._place(shape, category, now, length) for shape in category.shapes)
        )

        def merit(parts: Allocation) -> tuple[int, int]:
            return sum(each.slots for each in parts), -sum(self.misses(each.seat) for each in parts)

        return max(found, key=merit, default=None)

    def _place(
        self, shape: Shape, category: Category, now: Moment, length: Seconds | None
    ) -> Allocation | None:
        shape.catch_up(self.index)
        if (window := window_for(shape, category, now, is_now=True)) is None:
            return None
        if length is not None:
            window = Window(now, min(now + length, window.end), is_now=True)
        for need in shape.common if shape.enclosure is None else ():
            needed = need.amount.total(shape.least)
            if need.shared is not None and need.shared.available(window, needed) < needed:
                return None

        most = shape.most if shape.takes_busy_cpus else min(shape.most, self.index.free_cpus)
        if most < shape.least:
            return None
        if shape.most == shape.least:
            return allocate(shape, self._seats(shape, window), most, window)

        seats = list(self._seats(shape, window))
        most = min(most, sum(host.info.cpus for _, host in seats))
        if None not in (bounds := [offer.terms.max_cpus for offer, _ in seats]):
            most = min(most, max(filter(None, bounds), default=0))

        def attempt(slots: int) -> Allocation | None:
            allowed = (seat for seat in seats if slots <= (seat[0].terms.max_cpus or slots))
            return allocate(shape, allowed, slots, window)

        step = shape.allocation if isinstance(shape.allocation, int) else 1
        return self._search.largest(range(shape.least, most + 1, step), attempt)

    def fits_when_idle(self, category: Category, among: Mapping[str, int] | None = None) -> bool:
        """Whether it could run on the hosts of `among`, or on any, if nothing else did."""
        for shape in category.shapes:
            shape.catch_up(self.index)
            if among is None and shape.fitted_at == self.index.sizes:
                return True
            seats = (
                (offer, host)
                for offer in shape.offers
                for host in self.index.members(self.hosts_of(offer, among))
                if not offer.live_wants or self.unmet((offer, host), UNCHANGING) is None
            )
            if allocate(shape, seats, shape.least, IDLE) is not None:
                shape.fitted_at = self.index.sizes
                return True
        return False

    def could_use(self, category: Category, host: Host) -> bool:
        """Whether any of it could run on a host, if that were idle."""
        for shape in category.shapes:
            shape.catch_up(self.index)
            for offer in shape.offers:
                is_there = self.hosts_of(offer, self.index.reservable) & host.bit
                if (
                    is_there
                    and host_fit.room((offer, host), IDLE, shape.unit, Role.OTHER) == shape.unit
                ):
                    return True
        return False

    def likeliest(self, category: Category, count: int) -> list[Host]:
        """Up to so many hosts: those open to it before others, and the emptiest first."""
        index = self.index
        if len(index.hosts) <= count:
            return index.hosts
        is_open = named = 0
        for shape in category.shapes:
            shape.catch_up(index)
            for offer in shape.offers:
                is_open |= self.hosts_of(offer, index.open)
                named |= self.hosts_of(offer, None)
        chosen = is_open or named or (1 << len(index.hosts)) - 1
        levels = [index.by_free[free] & chosen for free in sorted(index.by_free, reverse=True)]
        levels.append(chosen - sum(levels))
        return list(islice((host for level in levels for host in index.members(level)), count))

    def hosts_of(self, offer: Offer, among: Mapping[str, int] | None) -> int:
        hosts = offer.kind.hosts & offer.shape.named[offer.queue]
        if among is not None and offer.shape.enclosure is not None:  # it gives way to nobody
            hosts &= among.get(offer.queue, 0) | self.index.giving_way.get(offer.queue, 0)
        elif among is not None:
            hosts &= among.get(offer.queue, 0)
        return hosts & self.index.with_gpus if offer.shape.request.resources.gpus else hosts

    def unmet(self, seat: Seat, among: Container[str] | None = None) -> str | None:
        """The first request for a reported value that the host does not meet."""
        offer, host = seat
        for name, wanted in offer.live_wants.items():
            if among is not None and name not in among:
                continue
            if not eligibility.meets(self._site, name, wanted, self.gauges.reported(host, name)):
                return name
        return None

    def misses(self, seat: Seat) -> int:
        offer, host = seat
        return offer.misses + sum(
            not eligibility.meets(
                self._site, name, wanted, self.gauges.value(host, offer.queue, name)
            )
            for name, wanted in offer.live_prefers.items()
        )

    def _seats(self, shape: Shape, window: Window) -> Iterator[Seat]:
        """In order of preference. One that proves full is left out until its host gains room."""
        seats = self._by_free_cpus(shape, window)
        if shape.needs_sorting:
            seats = iter(sorted(seats, key=self._preference))
        for seat in seats:
            offer, host = seat
            if offer.live_wants and self.unmet(seat) is not None:
                continue
            yield seat
            if shape.enclosure is None and not offer.full & host.bit and _is_full(seat):
                offer.full |= host.bit
                host.refusers.append(offer)

    def _by_free_cpus(self, shape: Shape, window: Window) -> Iterator[Seat]:
        index = self.index
        levels = (
            [-1]
            if shape.takes_busy_cpus
            else [
                index.by_free[free]
                for free in sorted(index.by_free, reverse=True)
                if free >= shape.unit
            ]
        )
        for tier in shape.tiers:
            for level in levels:
                for offer in tier:
                    hosts = level & self.hosts_of(offer, index.open) & ~offer.full
                    if hosts and (offer.calendar is None or is_on(offer, window)):
                        for host in index.members(hosts):
                            yield offer, host

    def _preference(self, seat: Seat) -> tuple[float, ...]:
        offer, host = seat
        load, sequence = self.gauges.score(host, offer.queue), offer.terms.sequence
        keys = (sequence, load) if self._site.settings.load.sort == "sequence" else (load, sequence)
        return self.misses(seat), *keys, host.column


def window_for(shape: Shape, category: Category, start: Moment, *, is_now: bool) -> Window | None:
    """None if its advance reservation has not begun, or would end under it."""
    if shape.enclosure is None:
        return Window(start, start + category.length, is_now)
    reservation = shape.enclosure.reservation
    has_begun = shape.enclosure.is_active if is_now else start >= reservation.start
    if not has_begun or start + (category.request.time_limit or 0) >= reservation.end:
        return None
    return Window(start, min(start + category.length, reservation.end), is_now)


def is_on(offer: Offer, window: Window) -> bool:
    calendar = offer.calendar
    return not calendar or calendar.opening(window.start, window.end - window.start) == window.start


def _is_full(seat: Seat) -> bool:
    """By the host's own pools as they are now, whatever is booked."""
    offer, host = seat
    for need in offer.checked:
        needed = need.amount.total(offer.shape.unit, is_first=offer.shape.is_on_one_host)
        if need.shared is None and needed and need.pool_on(host).free < needed:
            return True
    return False
