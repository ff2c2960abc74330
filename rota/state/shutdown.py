"""Starts no more tasks on the cluster, or on one host, because it is about to stop."""

from rota.model.jobs.attempts import StopReason
from rota.model.jobs.job import Target
from rota.model.messages.events import Action, Answer, Close, Control, HostLeaving
from rota.model.units import Moment
from rota.model.users import Caller
from rota.state import audit_log
from rota.state.hosts import lost_hosts, membership
from rota.state.jobs.control import control
from rota.state.tables import Tables

_CLUSTER_OWNER = Caller("", started_cluster=True)


def close(tables: Tables, command: Close, now: Moment) -> Answer:
    if command.host is not None:
        return _close_host(tables, command, command.host, now)
    running = {attempt.job for attempt in tables.attempts if attempt.started_at is not None}
    killed = sorted(running) if command.kill else []
    if killed or not tables.closed:
        details, jobs = {"kill": command.kill}, _owners(tables, killed)
        audit_log.record(tables, command.caller, "stop_cluster", now, details, jobs)

    tables.closed = True
    answer = control(tables, Control(_CLUSTER_OWNER, Action.CANCEL, [*map(Target, killed)]), now)
    for attempt in tables.attempts.ahead.values():
        tables.attempts.recall(attempt)
        answer.awaiting.append(attempt.id)
    for host in (host for host in tables.hosts if host.up):
        answer.awaiting += lost_hosts.lift_leases(tables, host)
    return answer


def _close_host(tables: Tables, command: Close, name: str, now: Moment) -> Answer:
    host = tables.hosts.get(name)
    was_open = host is not None and host.up and host not in tables.hosts.leaving
    membership.begin_leaving(tables, HostLeaving(name), now)
    killed = list(host.attempts.values()) if host and command.kill else []
    for attempt in killed:
        tables.attempts.recall(attempt, StopReason.CANCEL)
    if killed or was_open:
        details = {"host": name, "kill": command.kill}
        jobs = _owners(tables, [attempt.job for attempt in killed])
        audit_log.record(tables, command.caller, "stop_host", now, details, jobs)
    own = {attempt.id for attempt in tables.attempts.on_host(name)}
    return Answer(awaiting=sorted(own & tables.attempts.unconfirmed))


def _owners(tables: Tables, jobs: list[int]) -> dict[str, str]:
    return {str(job): tables.jobs[job].spec.user for job in jobs}
