"""What keeps a task off each host, in words and counted. It asks what placing asks."""

from collections.abc import Container, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from rota.model.cluster.resources import UNCHANGING
from rota.model.jobs.job import Cause
from rota.model.units import Moment, format_duration, format_moment, format_size, plural
from rota.policies.backfill.timeline import IDLE, UNBOOKED, Topic, Window
from rota.policies.explain import shortage_messages
from rota.policies.order.job_categories import Category
from rota.policies.placement import eligibility, host_fit, oversized_requests
from rota.policies.placement.host_classes import ALONE
from rota.policies.placement.host_fit import Role, Seat, Shortfall
from rota.policies.placement.host_index import Host
from rota.policies.placement.host_selection import Placer, is_on, window_for
from rota.policies.placement.resolved_request import Shape


class Stage(IntEnum):
    """How near a host comes to taking the task."""

    NOT_NAMED = 0
    REFUSED = 1
    TOO_SMALL = 2
    CLOSED = 3
    BUSY = 4
    RESERVED = 5
    FITS = 6


class Obstacle(NamedTuple):
    stage: Stage
    cause: Cause
    nearness: float = 0.0  # among those of its group, the highest speaks for all
    group: object = None


_FITS = Obstacle(Stage.FITS, Cause("", ""))


class Tally(NamedTuple):
    stage: Stage
    cause: Cause
    hosts: list[str]  # none if it has nothing to do with hosts


def survey(
    placer: Placer,
    category: Category,
    hosts: Iterable[Host],
    now: Moment | None,
    own: Container[str] = (),
) -> list[Tally]:
    """The nearest miss comes first. With no moment, it is as if all hosts were open and idle."""
    hosts = list(hosts)
    surveys = [_Survey(placer, shape, category, now, own).over(hosts) for shape in category.shapes]
    return max(surveys, key=lambda tallies: tallies[0].stage if tallies else Stage.FITS)


class _Survey:
    def __init__(
        self,
        placer: Placer,
        shape: Shape,
        category: Category,
        now: Moment | None,
        own: Container[str],
    ) -> None:
        self._own = own  # the holders whose bookings are its own
        shape.catch_up(placer.index)
        self._placer, self._shape, self._category, self._now = placer, shape, category, now or 0.0
        self._window = IDLE if now is None else window_for(shape, category, now, is_now=True)

    def over(self, hosts: list[Host]) -> list[Tally]:
        if (general := self._general()) is not None:
            return [Tally(general.stage, general.cause, [])]

        groups: dict[object, list[tuple[Obstacle, Host]]] = {}
        for host in hosts:
            obstacle = max(self._on(host), key=lambda each: (each.stage, each.nearness))
            key = obstacle.stage, obstacle.group or obstacle.cause
            groups.setdefault(key, []).append((obstacle, host))
        tallies = []
        for members in groups.values():
            nearest = max((obstacle for obstacle, _ in members), key=lambda each: each.nearness)
            tallies.append(Tally(*nearest[:2], [host.info.name for _, host in members]))
        tallies.sort(key=lambda tally: (-tally.stage, -len(tally.hosts)))

        near = [tally for tally in tallies if tally.stage >= Stage.RESERVED]
        if not near or self._shape.is_on_one_host:
            return [] if near and near[0].stage is Stage.FITS else tallies
        names = {name for tally in near for name in tally.hosts}
        if (lack := self._too_few([host for host in hosts if host.info.name in names])) is not None:
            return [Tally(Stage.BUSY, lack, []), *tallies[len(near) :]]
        others = [tally for tally in tallies if tally.stage is not Stage.FITS]
        if near[-1].stage is Stage.RESERVED:
            return others
        shared = f"needs {oversized_requests.in_words(self._shape)}; a limit or a reservation leaves too few"
        return [Tally(Stage.BUSY, Cause("slots", shared), []), *others]

    def _general(self) -> Obstacle | None:
        shape, queues = self._shape, self._shape.site.settings.queues
        if shape.refusal is not None:
            return Obstacle(Stage.REFUSED, shape.refusal)
        if not self._placer.index.hosts:
            return Obstacle(Stage.REFUSED, Cause("no_hosts", "the cluster has no hosts"))
        if not any(name in queues for name in shape.named):
            gone = f'the queue "{shape.request.queue}" is gone; `rota alter --queue` moves the job'
            return Obstacle(Stage.REFUSED, Cause("no_queue", gone))
        if self._window is None and shape.enclosure is not None:
            reservation = shape.enclosure.reservation
            left = format_duration(max(reservation.end - max(self._now, reservation.start), 0))
            starts = f"starts at {format_moment(reservation.start)}"
            short = f"has {left} left, too little for its time limit"
            short = "is over" if self._now >= reservation.end else short
            why = f"reservation {reservation.id} {short if shape.enclosure.is_active else starts}"
            return Obstacle(Stage.BUSY, Cause("advance_reservation", why))
        if self._window is None or shape.enclosure is not None:
            return None
        return self._shared_shortage(self._window)

    def _shared_shortage(self, window: Window) -> Obstacle | None:
        """Of a pool that it needs wherever it runs, whatever is booked there."""
        unbooked = IDLE if window is IDLE else UNBOOKED
        for need in self._shape.common:
            pool, needed = need.shared, need.amount.total(self._shape.least)
            if pool is not None and pool.available(unbooked, needed) < needed:
                shortfall = Shortfall(pool, needed, pool.available(window, needed))
                return self._worded(shortfall, window, None)
        return None

    def _on(self, host: Host) -> Iterator[Obstacle]:
        yield Obstacle(Stage.NOT_NAMED, Cause("other_queues", "its queue is not there"), -1)
        for queue in self._shape.named.keys() & host.kind.queues.keys():
            if self._shape.named[queue] & host.bit:
                yield self._at((self._shape.offer(host.kind, queue), host))
            else:
                outside = (
                    "its reservation" if self._shape.enclosure else "the hosts that it asks for"
                )
                yield Obstacle(Stage.NOT_NAMED, Cause("other_hosts", f"that is outside {outside}"))

    def _at(self, seat: Seat) -> Obstacle:
        offer, host = seat
        shape, window = self._shape, self._window or IDLE
        if offer.refusal is not None:
            return Obstacle(Stage.REFUSED, offer.refusal)
        for shortfall in host_fit.shortfalls(seat, IDLE, shape.unit):
            return self._worded(shortfall, IDLE, host)
        if (name := self._placer.unmet(seat, UNCHANGING)) is not None:
            return self._mismatch(Stage.REFUSED, host, name)
        if window is IDLE:
            return _FITS
        for cause in host.closed.get(offer.queue, ()):
            if shape.enclosure is None or cause.code != "subordinate":
                return Obstacle(Stage.CLOSED, cause, group=(cause.code, offer.queue))
        if not is_on(offer, window):
            closes = f'the calendar of "{offer.queue}" would close before its time limit'
            return Obstacle(Stage.CLOSED, Cause("calendar", closes))
        if (name := self._placer.unmet(seat)) is not None:
            return self._mismatch(Stage.BUSY, host, name)

        found = [
            self._worded(each, window, host)
            for each in host_fit.shortfalls(seat, window, shape.unit)
        ]
        return min(found, key=lambda each: each.stage, default=_FITS)

    def _mismatch(self, stage: Stage, host: Host, name: str) -> Obstacle:
        shape, value = self._shape, self._placer.gauges.reported(host, name)
        return Obstacle(
            stage, eligibility.mismatch(shape.site, name, shape.wants[name], value), group=name
        )

    def _worded(self, shortfall: Shortfall, window: Window, host: Host | None) -> Obstacle:
        pool, needed, available = shortfall
        topic = pool.topic
        group = topic.code, topic.name, topic.place
        capacity = available if window is IDLE else pool.capacity if host is None else needed
        if capacity < needed and topic.code in ("cpus", "memory", "gpus"):
            asked = self._asked(topic, needed)
            there = "its reservation has" if self._shape.enclosure else "a host there has at most"
            small = Cause(
                "too_large", f"needs {asked}; {there} {shortage_messages.number(topic, capacity)}"
            )
            return Obstacle(Stage.TOO_SMALL, small, capacity / needed, group)
        if capacity < needed:
            small = Cause(
                topic.code,
                f"needs {self._asked(topic, needed)}; {shortage_messages.supply(topic, capacity)}",
            )
            return Obstacle(Stage.TOO_SMALL, small, capacity / needed, group)

        rivals = [
            each for each in pool.bookings if each.start < window.end and each.end > window.start
        ]
        on_hand = pool.available(UNBOOKED, needed)
        if rivals and on_hand >= min(needed, pool.capacity):
            others = [booking for booking in rivals if booking.holder not in self._own]
            if (first := min(others, key=lambda booking: booking.start, default=None)) is None:
                return _FITS
            holder, start = first.holder, format_moment(first.start)
            verb = (
                "would" if self._category.request.time_limit else "has no time limit, so it could"
            )
            delay = Cause(
                "reserved", f"it {verb} delay {holder}, which has reserved room from {start}"
            )
            return Obstacle(Stage.RESERVED, delay, group=holder)

        free = max(available if topic.code == "gpus" else on_hand, 0)
        message = f"needs {self._asked(topic, needed)}; {shortage_messages.shortage(topic, free, pool.capacity)}"
        if host is not None and (lacking := shortage_messages.unleased(topic, host, needed - free)):
            yielded = f"it waits for Ray to yield {lacking}, which rota has asked for"
            return Obstacle(Stage.BUSY, Cause("ray", yielded), 1.0, "ray")
        if topic.code == "exclusive":
            alone = "another job has the host to itself"
            message = "needs a host to itself; none is idle" if needed == ALONE else alone
        elif topic.code == "gpus" and host is not None and (outside := host.gpus_used_outside()):
            message += f", with {plural(len(outside), 'GPU')} in use outside rota"
        elif pool.foreign and topic.code == "memory":
            message += f", with {format_size(pool.foreign)} in use by jobs that asked for none"
        elif pool.foreign and topic.code == "resource":
            message += f", with {shortage_messages.number(topic, pool.foreign)} in use outside rota"
        return Obstacle(Stage.BUSY, Cause(topic.code, message), free / needed, group)

    def _asked(self, topic: Topic, amount: int) -> str:
        if topic.code == "gpus":
            return self._shape.request.resources.gpus_in_words
        return shortage_messages.quantity(topic, amount)

    def _too_few(self, hosts: list[Host]) -> Cause | None:
        """Of a task on several hosts, each of which has some room."""
        shape, window = self._shape, IDLE if self._window is IDLE else UNBOOKED
        is_fixed = isinstance(shape.allocation, int)
        most, room = shape.unit if is_fixed else shape.least, 0
        for host in hosts:
            seats = [(offer, host) for offer in shape.offers if offer.kind is host.kind]
            named = [seat for seat in seats if shape.named[seat[0].queue] & host.bit]
            usable = [seat for seat in named if self._at(seat).stage >= Stage.RESERVED]
            room += max(host_fit.room(seat, window, most, Role.OTHER) for seat in usable)
        if room >= shape.least:
            return None
        count = room // shape.unit if is_fixed else room
        return Cause(
            "slots", f"needs {oversized_requests.in_words(shape)}; there is room for {count}"
        )


def never_fits(placer: Placer, category: Category) -> Cause | None:
    """Why it could not run even if nothing else did."""
    if placer.fits_when_idle(category):
        return None
    shape, hosts = category.shapes[0], placer.index.hosts
    tallies = survey(placer, category, hosts, None)
    cause = tallies[0].cause
    if cause.code == "slots":
        return Cause("too_large", f"{cause.message} when all is idle")
    if cause.code != "too_large" or shape.enclosure is not None:
        return cause
    small = {name for each in tallies if each.cause.code == "too_large" for name in each.hosts}
    return oversized_requests.too_large(
        [host.info for host in hosts if host.info.name in small], shape
    )
