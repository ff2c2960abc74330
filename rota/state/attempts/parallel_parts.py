"""Ends a task part by part. A parallel task has a part on each host, and ends when all have.

The first part runs the command. The others wait for what `rota exec` sends them. If one of those
ends without being told to, it has failed, and the whole task fails with it.
"""

from msgspec.structs import replace

from rota.model.cluster.usage import Usage, sum_over_hosts
from rota.model.jobs.attempts import Attempt, StopReason
from rota.model.jobs.job import Cause
from rota.model.messages.host_reports import HOST_FAULT, STOPPED, UNDELIVERED, Ended
from rota.model.units import Moment
from rota.state.attempts import completion
from rota.state.tables import Tables

_STOPPED = Cause(STOPPED, "")
_UNSTARTED = Cause("unstarted", "")


def end(tables: Tables, attempt: Attempt, host: str, report: Ended, now: Moment) -> None:
    if report.cause is not None and report.cause.code == HOST_FAULT:
        tables.quarantine.note_fault(host, report.cause, now)
    if len(attempt.grants) == 1:
        completion.end(tables, attempt, report, now)
        return
    if attempt.has_ended_on(host):
        return
    ends = attempt.ends = (attempt.ends or {}) | {host: report}
    tables.outbox.changes.attempts[attempt.id] = attempt
    if len(ends) == len(attempt.grants) and ends[attempt.host].cause == _UNSTARTED:
        completion.take_back(tables, attempt, now)
    elif len(ends) == len(attempt.grants):
        completion.end(tables, attempt, _combined_report(attempt, ends), now)
    elif host == attempt.host:
        tables.orders.stop_other_parts(attempt)
    elif attempt.stop_reason is StopReason.NONE and attempt.host not in ends:
        tables.attempts.recall(attempt, StopReason.PART_FAILED)


def lose(tables: Tables, attempt: Attempt, host: str, cause: Cause, now: Moment) -> None:
    """Gives up the part that a host cannot report on."""
    if len(attempt.grants) == 1:
        completion.lose(tables, attempt, cause, now)
        return
    live = tables.hosts[host].live.get(attempt.id)
    cause = _STOPPED if attempt.stop_reason in completion.FINAL else cause
    usage = live.usage if live else Usage()
    report = Ended(attempt.id, attempt.started_at or now, now, None, usage, cause)
    end(tables, attempt, host, report, now)


def take_back(tables: Tables, attempt: Attempt, host: str, now: Moment) -> None:
    """Handles a part whose start order never reached the host, or was recalled there."""
    if len(attempt.grants) == 1:
        completion.take_back(tables, attempt, now)
    elif host == attempt.host:  # The other parts keep their slots until they have been stopped.
        end(tables, attempt, host, Ended(attempt.id, now, now, None, Usage(), _UNSTARTED), now)
    elif attempt.ends is None and attempt.stop_reason is StopReason.NONE:
        tables.orders.start(attempt, attempt.hosts.index(host))
    else:
        end(tables, attempt, host, Ended(attempt.id, now, now, None, Usage(), _STOPPED), now)


def _combined_report(attempt: Attempt, ends: dict[str, Ended]) -> Ended:
    first = ends[attempt.host]
    cause, has_failed_part = first.cause, attempt.stop_reason is StopReason.PART_FAILED
    if has_failed_part and cause is not None and cause.code == STOPPED:
        host, culprit = next(iter(ends.items()))
        cause = culprit.cause or Cause("part_failed", "the process that serves `rota exec` ended")
        if cause.code != "host_lost":
            cause = Cause(cause.code, f"on {host}, {cause.message}")
    for host in attempt.hosts[1:]:  # Only the first host keeps outputs for `rota deliver`.
        own, was_stopped_for_it = ends[host].cause, cause != first.cause
        if own is not None and own.code == UNDELIVERED and (cause is None or was_stopped_for_it):
            cause = Cause("missing_output", f"on {host}, {own.message}")
    usage = sum_over_hosts([ends[host].usage for host in attempt.hosts])
    return replace(first, usage=usage, cause=cause)
