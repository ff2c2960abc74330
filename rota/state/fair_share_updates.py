"""Applies decayed usage from the share tree, resets usage, and sends tickets to the hosts."""

import math

from rota.model.errors import NotFound
from rota.model.messages.events import Answer, DecayedUsage, ResetUsage
from rota.model.messages.host_orders import UpdateTickets
from rota.model.units import Moment
from rota.policies.limits.access_lists import require_operator
from rota.state import audit_log
from rota.state.tables import Tables

_TICKET_TOLERANCE = 0.05  # A host is sent a task's tickets again once they differ by this fraction.


def set_decayed_usage(tables: Tables, decayed: DecayedUsage, now: Moment) -> None:
    """Each notification is complete, so one that is repeated or late is ignored."""
    if decayed.number <= tables.decayed.number:
        return
    tables.decayed = decayed
    tables.jobs.backlog.set_usage(decayed.usage)
    if tables.settings.execution.reprioritize:
        _send_tickets(tables, now)


def _send_tickets(tables: Tables, now: Moment) -> None:
    backlog = tables.jobs.backlog
    backlog.rerank_if_due(tables.hosts.slots, now)
    by_host: dict[str, dict[int, float]] = {}
    for job, _ in backlog.owners.running.values():
        for attempt in tables.attempts.of_job(job):
            for grant in attempt.grants:
                tickets = tables.orders.tickets(attempt, grant)
                told = tables.hosts[grant.host].tickets.get(attempt.id)
                if told is not None and math.isclose(told, tickets, rel_tol=_TICKET_TOLERANCE):
                    by_host.setdefault(grant.host, {})[attempt.id] = told
                elif attempt.started_at is not None:
                    by_host.setdefault(grant.host, {})[attempt.id] = tickets

    for name, table in by_host.items():
        host = tables.hosts[name]
        if host.up and table != host.tickets:
            host.tickets = table
            tables.outbox.order(name, UpdateTickets(table))


def reset_usage(tables: Tables, command: ResetUsage, now: Moment) -> Answer:
    require_operator(command.caller, tables.settings, "reset usage")
    accounts = tables.jobs.backlog.owners.tree.accounts_under(command.path)
    if accounts is None:
        raise NotFound(f"the share tree has no {command.path}; `rota shares` lists its paths")

    tables.outbox.changes.resets.update(dict.fromkeys(accounts, now))
    for account in accounts:
        tables.decayed.usage.pop(account, None)
    tables.jobs.backlog.set_usage(tables.decayed.usage)
    if accounts:
        audit_log.record(tables, command.caller, "reset_usage", now, {"path": command.path})
    return Answer()
