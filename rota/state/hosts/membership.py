"""Handles hosts that connect and disconnect."""

from rota.model.jobs.attempts import StopReason
from rota.model.jobs.states import State
from rota.model.messages.events import HostDown, HostReported, HostUp
from rota.model.messages.host_orders import ApplySettings, Stop
from rota.model.messages.store_changes import HostTransition
from rota.model.units import Moment
from rota.policies.placement.host_index import Host
from rota.state.attempts import parallel_parts
from rota.state.hosts import lost_hosts, reports
from rota.state.tables import Tables

_GIVEN_UP = "the scheduler had given it up while its host was out of touch"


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
            elif running.stop_reason is not StopReason.NONE:
                tables.attempts.recall(running, running.stop_reason)
            suspended = tables.jobs[running.job].tasks[running.index] is State.SUSPENDED
            if suspended != (attempt_id in inventory.suspended):
                tables.attempts.suspend(running, suspended)
    tables.hosts.mark_up(host)
    if tables.closed:
        lost_hosts.lift_leases(tables, host)


def send_settings(tables: Tables, host: Host) -> None:
    info = host.info
    tables.outbox.order(
        info.name, ApplySettings(tables.settings.execution, bool(info.gpus), info.memory)
    )
