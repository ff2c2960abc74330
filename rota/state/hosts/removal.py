"""Drains hosts that are about to leave, and forgets those that have left for good."""

import math
from signal import SIGUSR1

from rota.model.jobs.attempts import StopReason
from rota.model.messages.events import HostLeaving, HostsGone
from rota.model.messages.host_orders import Warn
from rota.model.units import Moment, Seconds
from rota.state.tables import Tables

_REPORT_TIME: Seconds = 5.0  # from a task's end until its record is safe
_FEW_JOBS, _MANY_HOSTS = 20_000, 1000


def begin_leaving(tables: Tables, event: HostLeaving, now: Moment) -> None:
    """Closes a leaving host. With a deadline, its tasks are warned now and ended in time."""
    if (host := tables.hosts.get(event.host)) is None or not host.up:
        return
    leaving, deadline = tables.hosts.leaving, event.deadline or math.inf
    if deadline < leaving.get(host, math.inf):
        for attempt in host.attempts.values():
            if not tables.attempts.migrate(attempt, "drain"):
                own = tables.jobs[attempt.job].spec.limits.signal
                tables.orders.tell_hosts(attempt, Warn(attempt.id, own[0] if own else SIGUSR1))
    leaving[host] = deadline
    tables.hosts.changed[host] = None
    tables.attempts.recall_look_ahead(event.host)


def next_eviction(tables: Tables) -> Moment:
    deadlines = (
        deadline
        for host, deadline in tables.hosts.leaving.items()
        if any(attempt.stop_reason is StopReason.NONE for attempt in host.attempts.values())
    )
    return min(deadlines, default=math.inf) - _notice(tables)


def evict_due(tables: Tables, now: Moment) -> None:
    for host, deadline in tables.hosts.leaving.items():
        for attempt in host.attempts.values() if deadline - _notice(tables) <= now else ():
            if attempt.stop_reason is StopReason.NONE:
                tables.attempts.recall(attempt, StopReason.HOST_LEAVES)


def _notice(tables: Tables) -> Seconds:
    return tables.settings.jobs.kill_grace + _REPORT_TIME


def forget(tables: Tables, event: HostsGone, now: Moment) -> None:
    """This rebuilds the backlog, so with many jobs it waits until many hosts are gone."""
    hosts = filter(None, map(tables.hosts.get, set(event.hosts) - tables.reservations.hosts))
    down = (host for host in hosts if not host.up and not host.attempts)
    gone = [host for host in down if not tables.attempts.on_host(host.info.name)]
    if gone and (len(tables.jobs) <= _FEW_JOBS or len(gone) >= _MANY_HOSTS):
        tables.outbox.changes.hosts |= dict.fromkeys(host.info.name for host in gone)
        tables.hosts.forget(gone)
        tables.rebuild(now)
