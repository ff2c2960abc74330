"""Explains what keeps a task off each host, and groups the hosts by reason.

It runs the same checks as placement does, so an explanation cannot disagree with a decision.
"""

from collections.abc import Container, Iterator
from enum import IntEnum
from typing import NamedTuple

from rota.model.cluster.resources import STATIC_RESOURCES
from rota.model.jobs.job import Cause
from rota.model.units import Moment, format_duration, format_moment, format_size
from rota.policies.backfill.timeline import IDLE, UNBOOKED, Window
from rota.policies.explain import project_messages, shortage_messages
from rota.policies.explain.shortage_messages import in_words, number, shortage, supply, unleased
from rota.policies.order.job_categories import Category
from rota.policies.placement import eligibility, host_fit
from rota.policies.placement.host_classes import EXCLUSIVE
from rota.policies.placement.host_fit import QueueInstance, Role, Shortfall
from rota.policies.placement.host_index import Host
from rota.policies.placement.host_selection import Placer, calendar_allows, window_for
from rota.policies.placement.resolved_request import ResolvedRequest
from rota.policies.projects.project_tree import PROJECT_POOLS

Names = Container[str]  # the names under which the job itself has booked

_PROMISED = "it could delay an earlier job, which has reserved what its project may still hold"


class Stage(IntEnum):
    """How close a host comes to taking the task. Higher is closer."""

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
    nearness: float = 0.0  # The nearest obstacle of a group is the one that is shown.
    group: object = None


_FITS = Obstacle(Stage.FITS, Cause("", ""))


class Reason(NamedTuple):
    stage: Stage
    cause: Cause
    hosts: list[str]  # empty if the cause has nothing to do with hosts


def find_reasons(
    placer: Placer, category: Category, hosts: list[Host], now: Moment | None, own: Names = ()
) -> list[Reason]:
    """Lists the reasons, the closest first. If `now` is None, all hosts count as open and idle."""
    searches = (_Search(placer, each, category, now, own) for each in category.alternatives)
    found = (search.over(hosts) for search in searches)
    return max(found, key=_nearness)


def _nearness(reasons: list[Reason]) -> tuple[Stage, bool]:
    """Of two alternatives that come equally close, one that a limit refuses says more."""
    return (reasons[0].stage, not reasons[0].hosts) if reasons else (Stage.FITS, True)


class _Search:
    def __init__(
        self,
        placer: Placer,
        resolved: ResolvedRequest,
        category: Category,
        now: Moment | None,
        own: Names,
    ) -> None:
        resolved.add_new_hosts(placer.index)
        self._placer, self._resolved, self._category = placer, resolved, category
        self._now, self._own = now or 0.0, own
        self._window = IDLE if now is None else window_for(resolved, category, now, is_now=True)

    def over(self, hosts: list[Host]) -> list[Reason]:
        if (general := self._cluster_wide()) is not None:
            return [Reason(general.stage, general.cause, [])]

        groups: dict[object, list[tuple[Obstacle, Host]]] = {}
        for host in hosts:
            obstacle = max(self._obstacles_on(host), key=lambda each: (each.stage, each.nearness))
            key = obstacle.stage, obstacle.group or obstacle.cause
            groups.setdefault(key, []).append((obstacle, host))
        reasons = []
        for members in groups.values():
            nearest = max((obstacle for obstacle, _ in members), key=lambda each: each.nearness)
            reasons.append(Reason(*nearest[:2], [host.info.name for _, host in members]))
        reasons.sort(key=lambda reason: (-reason.stage, -len(reason.hosts)))

        near = [reason for reason in reasons if reason.stage >= Stage.RESERVED]
        if not near or self._resolved.is_on_one_host:
            return [] if near and near[0].stage is Stage.FITS else reasons
        names = {name for reason in near for name in reason.hosts}
        if (lack := self._too_few([host for host in hosts if host.info.name in names])) is not None:
            return [Reason(Stage.BUSY, lack, []), *reasons[len(near) :]]
        others = [reason for reason in reasons if reason.stage is not Stage.FITS]
        if near[-1].stage is Stage.RESERVED:
            return others
        shared = f"needs {in_words(self._resolved)}; a limit or a reservation leaves too few"
        return [Reason(Stage.BUSY, Cause("slots", shared), []), *others]

    def _cluster_wide(self) -> Obstacle | None:
        resolved, queues = self._resolved, self._resolved.classes.settings.queues
        if resolved.refusal is not None:
            return Obstacle(Stage.REFUSED, resolved.refusal)
        if not self._placer.index.hosts:
            return Obstacle(Stage.REFUSED, Cause("no_hosts", "the cluster has no hosts"))
        if not any(name in queues for name in resolved.allowed_hosts):
            queue = resolved.request.queue
            gone = f'the queue "{queue}" is gone; `rota alter --queue` moves the job'
            return Obstacle(Stage.REFUSED, Cause("no_queue", gone))
        if self._window is None and resolved.reserved is not None:
            reservation = resolved.reserved.reservation
            if not resolved.reserved.is_active:
                why = f"starts at {format_moment(reservation.start)}"
            elif self._now >= reservation.end:
                why = "is over"
            else:
                left = format_duration(max(reservation.end - max(self._now, reservation.start), 0))
                why = f"has {left} left, too little for its time limit"
            message = f"reservation {reservation.id} {why}"
            return Obstacle(Stage.BUSY, Cause("advance_reservation", message))
        has_gpus = resolved.has_its_gpus(self._placer.index)
        if self._window is None or resolved.reserved is not None or not has_gpus:
            return None
        return self._shared_shortage(self._window)

    def _shared_shortage(self, window: Window) -> Obstacle | None:
        """Checks the pools that the task needs on every host, ignoring their bookings."""
        unbooked = IDLE if window is IDLE else UNBOOKED
        for pool, needed in self._resolved.least_of_shared_pools():
            if pool.available(unbooked, needed) < needed:
                shortfall = Shortfall(pool, needed, pool.available(window, needed))
                return self._describe(shortfall, window, None)
        return None

    def _obstacles_on(self, host: Host) -> Iterator[Obstacle]:
        yield Obstacle(Stage.NOT_NAMED, Cause("other_queues", "its queue is not there"), -1)
        resolved = self._resolved
        for queue in resolved.allowed_hosts.keys() & host.host_class.queues.keys():
            if resolved.allowed_hosts[queue] & host.bit:
                yield self._obstacle_at((resolved.match(host.host_class, queue), host))
            else:
                place = "its reservation" if resolved.reserved else "the hosts that it asks for"
                yield Obstacle(Stage.NOT_NAMED, Cause("other_hosts", f"that is outside {place}"))

    def _obstacle_at(self, instance: QueueInstance) -> Obstacle:
        match, host = instance
        resolved, window = self._resolved, self._window or IDLE
        if match.refusal is not None:
            return Obstacle(Stage.REFUSED, match.refusal)
        if shortfall := next(host_fit.shortfalls(instance, IDLE, resolved.per_host), None):
            return self._describe(shortfall, IDLE, host)
        if (name := self._placer.unmet(instance, STATIC_RESOURCES)) is not None:
            return self._mismatch(Stage.REFUSED, host, name)
        if window is IDLE:
            return _FITS
        for cause in host.closed.get(match.queue, ()):
            if resolved.reserved is None or cause.code != "subordinate":
                return Obstacle(Stage.CLOSED, cause, group=(cause.code, match.queue))
        if not calendar_allows(match, window):
            closes = f'the calendar of "{match.queue}" would close before its time limit'
            return Obstacle(Stage.CLOSED, Cause("calendar", closes))
        if (name := self._placer.unmet(instance)) is not None:
            return self._mismatch(Stage.BUSY, host, name)

        shortfalls = host_fit.shortfalls(instance, window, resolved.per_host)
        found = [self._describe(each, window, host) for each in shortfalls]
        return min(found, key=lambda each: each.stage, default=_FITS)

    def _mismatch(self, stage: Stage, host: Host, name: str) -> Obstacle:
        resolved, value = self._resolved, self._placer.loads.reported(host, name)
        cause = eligibility.mismatch(resolved.classes, name, resolved.requested[name], value)
        return Obstacle(stage, cause, group=name)

    def _describe(self, shortfall: Shortfall, window: Window, host: Host | None) -> Obstacle:
        pool, needed, available = shortfall
        label = pool.label
        group = label.code, label.name, label.place
        if label.code in PROJECT_POOLS and (node := self._resolved.access.project) is not None:
            stage = Stage.TOO_SMALL if pool.capacity < needed else Stage.BUSY
            cause = project_messages.shortage(node.tree, pool, needed)
            if pool.available(UNBOOKED, needed) >= needed:
                stage, cause = Stage.RESERVED, Cause("reserved", _PROMISED)
            return Obstacle(stage, cause, group=group)
        asked = shortage_messages.quantity(label, needed)
        if label.code == "gpus":
            need = self._resolved.request.resources
            asked = need.gpus_in_words
            if host and (too_small := shortage_messages.small_gpus([host.info], need)):
                cause = Cause("too_large", f"needs {asked}; {too_small}")
                return Obstacle(Stage.TOO_SMALL, cause)
            if not need.gpus and pool.capacity:
                asked += f", which is {number(label, needed)} of one there"

        # A host's own pools have been checked for size already, with the window IDLE.
        capacity = available if window is IDLE else pool.capacity
        if capacity < needed and (window is IDLE or host is None):
            if label.code in ("cpus", "memory", "gpus"):
                is_reserved = self._resolved.reserved is not None
                has = "its reservation has" if is_reserved else "a host there has at most"
                small = Cause("too_large", f"needs {asked}; {has} {number(label, capacity)}")
            else:
                small = Cause(label.code, f"needs {asked}; {supply(label, capacity)}")
            return Obstacle(Stage.TOO_SMALL, small, capacity / needed, group)

        rivals = [b for b in pool.bookings if b.start < window.end and b.end > window.start]
        on_hand = pool.available(UNBOOKED, needed)
        if rivals and on_hand >= min(needed, pool.capacity):
            others = [booking for booking in rivals if booking.holder not in self._own]
            if (first := min(others, key=lambda booking: booking.start, default=None)) is None:
                return _FITS
            holder, start = first.holder, format_moment(first.start)
            has_limit = self._category.request.time_limit
            verb = "would" if has_limit else "has no time limit, so it could"
            delay = f"it {verb} delay {holder}, which has reserved room from {start}"
            return Obstacle(Stage.RESERVED, Cause("reserved", delay), group=holder)

        free = max(available if label.code == "gpus" else on_hand, 0)
        message = f"needs {asked}; {shortage(label, free, pool.capacity)}"
        if host is not None and (lacking := unleased(label, host, needed - free)):
            yielded = f"it waits for Ray to free {lacking}"
            return Obstacle(Stage.BUSY, Cause("ray", yielded), 1.0, "ray")
        if label.code == "exclusive":
            alone = "another job has the host to itself"
            message = "needs a host to itself; none is idle" if needed == EXCLUSIVE else alone
        elif label.code == "gpus" and host is not None:
            message += shortage_messages.withheld_gpus(host)
        elif pool.external and label.code == "memory":
            message += f", with {format_size(pool.external)} in use by jobs that asked for none"
        elif pool.external and label.code == "resource":
            message += f", with {number(label, pool.external)} in use outside rota"
        return Obstacle(Stage.BUSY, Cause(label.code, message), free / needed, group)

    def _too_few(self, hosts: list[Host]) -> Cause | None:
        """Checks whether these hosts, which each have some room, have enough together."""
        resolved, window = self._resolved, IDLE if self._window is IDLE else UNBOOKED
        is_fixed = isinstance(resolved.rule, int)
        most, room = resolved.per_host if is_fixed else resolved.min_slots, 0
        for host in hosts:
            rooms = []
            for match in resolved.matches:
                is_allowed = match.host_class.hosts & resolved.allowed_hosts[match.queue] & host.bit
                if is_allowed and self._obstacle_at((match, host)).stage >= Stage.RESERVED:
                    rooms.append(host_fit.room((match, host), window, most, Role.OTHER_HOST))
            room += max(rooms)
        if room >= resolved.min_slots:
            return None
        count = room // resolved.per_host if is_fixed else room
        return Cause("slots", f"needs {in_words(resolved)}; there is room for {count}")


def never_fits(placer: Placer, category: Category) -> Cause | None:
    """Returns why the task could not run even on an idle cluster, or None if it could."""
    if placer.fits_when_idle(category):
        return None
    resolved, hosts = category.alternatives[0], placer.index.hosts
    reasons = find_reasons(placer, category, hosts, None)
    cause = reasons[0].cause
    if cause.code == "slots":
        return Cause("too_large", f"{cause.message} when all is idle")
    if cause.code != "too_large" or resolved.reserved is not None:
        return cause
    small = {name for each in reasons if each.cause.code == "too_large" for name in each.hosts}
    return shortage_messages.too_large([h.info for h in hosts if h.info.name in small], resolved)
