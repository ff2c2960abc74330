"""Handles hosts that connect, disconnect, are about to leave, or have left for good."""

import math
from signal import SIGUSR1

from msgspec.structs import replace

from rota.model.jobs.attempts import StopReason
from rota.model.jobs.states import State
from rota.model.messages.events import HostDown, HostLeaving, HostReported, HostsGone, HostUp
from rota.model.messages.host_orders import ApplySettings, SetTimeLimit, Stop, Warn
from rota.model.messages.store_changes import HostTransition
from rota.model.units import Moment, Seconds
from rota.policies.placement.host_index import Host
from rota.state.attempts import parallel_parts
from rota.state.hosts import lost_hosts, reports
from rota.state.tables import Tables

_GIVEN_UP = "the scheduler had given it up while its host was out of touch"
_REPORT_TIME: Seconds = 5.0  # from a task's end until its record is safe
_FEW_JOBS, _MANY_HOSTS = 20_000, 1000


def host_down(tables: Tables, event: HostDown, now: Moment) -> None:
    if (host := tables.hosts.get(event.host)) is not None and host.up:
        tables.hosts.mark_down(host, now)
        tables.outbox.changes.host_transitions.append(HostTransition(now, event.host, "down"))


def host_up(tables: Tables, event: HostUp, now: Moment) -> None:
    """Reconciles the tables with the inventory of attempts that a connecting host sends."""
    name, inventory = event.info.name, event.inventory
    known = tables.hosts.get(name)
    remembers = known is not None and known.info.incarnation == event.info.incarnation
    loss = lost_hosts.loss_cause(known, f"host {name} was restarted")
    tables.outbox.changes.host_transitions.append(HostTransition(now, name, "up"))
    old, new = known.info if known else None, event.info
    if old != new:
        tables.outbox.changes.hosts[name] = new
    has_new_values = old is not None and (old.labels, old.custom) != (new.labels, new.custom)
    host = tables.hosts.add_or_update(new)
    if tables.hosts.add_advertised([new]) or has_new_values:
        tables.rebuild(now)

    # Earlier orders may or may not have arrived. The inventory says which did.
    tables.outbox.changes.orders.pop(name, None)
    send_settings(tables, host)
    held = {*inventory.running, *(report.attempt for report in inventory.ended)}
    for attempt in lost_hosts.attempts_on(tables, name):
        if attempt.id in held:
            continue
        if remembers:
            parallel_parts.take_back(tables, attempt, name, now)
        else:
            parallel_parts.lose(tables, attempt, name, loss, now)
    reports.receive(tables, HostReported(name, list(inventory.ended)), now)

    host.stale.clear()
    for attempt_id in inventory.running:
        running = tables.attempts.get(attempt_id)
        if running is None or not reports.is_expected_on(running, name):
            host.stale.add(attempt_id)
            tables.outbox.order(name, Stop(attempt_id, why=_GIVEN_UP))
        else:
            if name == running.host:
                tables.attempts.confirm(running)
            if running.has_ended_on(running.host):
                tables.orders.stop_other_parts(running)
            elif running.stop_reason is StopReason.RECLAIM and running.preemption is not None:
                # A task that has been warned already keeps its time. Any other gets all of it.
                kill_at = now + tables.settings.preemption.grace
                tables.attempts.preempt(running, replace(running.preemption, kill_at=kill_at), now)
            elif running.stop_reason is not StopReason.NONE:
                tables.attempts.recall(running, running.stop_reason)
            if running.has_new_time_limit:
                tables.outbox.order(name, SetTimeLimit(attempt_id, running.request.time_limit))
            suspended = tables.jobs[running.job].tasks[running.index] is State.SUSPENDED
            if suspended != (attempt_id in inventory.suspended):
                tables.attempts.suspend(running, suspended)
    tables.hosts.mark_up(host)
    if tables.closed:
        lost_hosts.lift_leases(tables, host)


def send_settings(tables: Tables, host: Host) -> None:
    gpus = {device: host.info.gpu_uuids.get(device, "") for device in host.info.gpus}
    order = ApplySettings(tables.settings.execution, gpus, host.info.memory)
    tables.outbox.order(host.info.name, order)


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


def forget_hosts(tables: Tables, event: HostsGone, now: Moment) -> None:
    """This rebuilds the backlog, so with many jobs it waits until many hosts are gone."""
    hosts = filter(None, map(tables.hosts.get, set(event.hosts) - tables.reservations.hosts))
    down = (host for host in hosts if not host.up and not host.attempts)
    gone = [host for host in down if not tables.attempts.on_host(host.info.name)]
    if gone and (len(tables.jobs) <= _FEW_JOBS or len(gone) >= _MANY_HOSTS):
        tables.outbox.changes.hosts |= dict.fromkeys(host.info.name for host in gone)
        tables.hosts.forget(gone)
        tables.rebuild(now)
