"""What becomes of a task when its attempt ends, comes back unstarted, or is lost."""

from copy import copy

from rota.model.cluster.queue_flags import ERROR, Mark
from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import Attempt, Intent, PastRun, Record
from rota.model.jobs.job import Cause, Job
from rota.model.jobs.states import QUEUED, State
from rota.model.messages.events import Answer, Delivered
from rota.model.messages.host_reports import (
    HOST_FAULT,
    HOST_LOST,
    LEASE_EXPIRED,
    MIGRATED,
    MISSED,
    PROLOG_FAILED,
    RESTORED,
    SETUP_FAILED,
    STOPPED,
    TRANSFER_FAILED,
    UNDELIVERED,
    Ended,
)
from rota.model.units import Moment
from rota.policies.runtime.failing_hosts import AT_ONCE
from rota.state.reservations.reservation_table import EXPIRED
from rota.state.tables import Tables

CANCELLED = Cause("cancelled", "it was cancelled on request")

# What comes of a task that was stopped, by what it was stopped for.
_STOPPED = {
    Intent.NONE: (State.CANCELLED, CANCELLED),
    Intent.CANCEL: (State.CANCELLED, CANCELLED),
    Intent.EXPIRE: (State.CANCELLED, EXPIRED),
    Intent.REQUEUE: (State.CANCELLED, Cause("requeued", "it was requeued on request")),
    Intent.PREEMPT: (State.CANCELLED, Cause("requeued", "it was requeued for a superior queue")),
    Intent.HOST_LEAVES: (State.FAILED, Cause("host_lost", "Ray took its node away")),
    Intent.MIGRATE: (
        State.CANCELLED,
        Cause("requeued", "it was moved by its checkpoint environment"),
    ),
}
_ASKED: dict[int | None, tuple[State, Cause | None]] = {
    99: (State.CANCELLED, Cause("asked_again", "it exited with status 99, to be run again")),
    100: (State.ERROR, Cause("asked_error", "it exited with status 100, to be put in error")),
}
FOR_GOOD = (Intent.CANCEL, Intent.EXPIRE)
_IN_ERROR = (
    SETUP_FAILED,
    PROLOG_FAILED,
    TRANSFER_FAILED,
    UNDELIVERED,
    MISSED,
    HOST_FAULT,
    RESTORED,
)


def end(tables: Tables, attempt: Attempt, report: Ended, now: Moment) -> None:
    job = tables.jobs[attempt.job]
    if _was_not_started(attempt, report) and tables.quarantine.may_try_again(attempt):
        take_back(tables, attempt, now)
        return
    outcome, cause = _outcome(attempt, report)
    if job.spec.manner is not None and report.cause is None and attempt.intent is Intent.NONE:
        outcome, cause = _ASKED.get(report.exit_code, (outcome, cause))
    if report.queue_fault is not None:
        grant = attempt.grants[0]
        tables.conditions.put(Mark(ERROR, grant.queue, grant.host, report.queue_fault, now))
    run_time = report.ended_at - report.started_at
    failed_at_once = outcome in (State.FAILED, State.ERROR) and run_time < AT_ONCE
    if outcome is not State.CANCELLED and len(attempt.grants) == 1:
        tables.quarantine.note_end(attempt.host, job.spec, cause if failed_at_once else None, now)
    if report.cause is None and not failed_at_once:  # look-ahead would feed a failing host
        tables.run_times.observe(job.spec, run_time)
    if report.exit_code is not None and outcome in (State.SUCCEEDED, State.FAILED):
        seconds = max(run_time - report.usage.suspended_seconds, 0.0)
        tables.forecasts.observe(
            PastRun(job.spec.user, attempt.request.time_limit, attempt.slots, seconds)
        )
    _conclude(tables, attempt, report, outcome, cause, now)


def _was_not_started(attempt: Attempt, report: Ended) -> bool:
    """For a fault of the host that was to run its command."""
    cause = (attempt.ends[attempt.host] if attempt.ends else report).cause
    return cause is not None and cause.code == HOST_FAULT


def lose(tables: Tables, attempt: Attempt, cause: Cause, now: Moment) -> None:
    """Give up an attempt whose host cannot tell of it."""
    live = tables.attempts.live(attempt)
    report = Ended(
        attempt.id, attempt.started_at or now, now, None, live.usage if live else Usage()
    )
    if attempt.intent in FOR_GOOD:
        _conclude(tables, attempt, report, *_STOPPED[attempt.intent], now)
    elif attempt.started_at is None and cause.code != RESTORED:
        message = f"{cause.message}, and it is not known whether the task ran; release it to run it"
        _conclude(tables, attempt, report, State.ERROR, Cause(cause.code, message), now)
    else:
        outcome = State.ERROR if cause.code in _IN_ERROR else State.FAILED
        _conclude(tables, attempt, report, outcome, cause, now)


def take_back(tables: Tables, attempt: Attempt, now: Moment) -> None:
    """Put back a task that never started. There is nothing to account for."""
    job = tables.jobs[attempt.job]
    span = attempt.index, attempt.index + 1
    tables.attempts.remove(attempt, now)
    if attempt.intent in FOR_GOOD:
        tables.jobs.withdraw(job, span, set(State), _STOPPED[attempt.intent][1], now)
    else:
        _queue_again(tables, job, attempt, now)

    if not job.progress.attempts and not job.tasks.counts[State.RUNNING]:
        job.progress.started_at, job.progress.hosts, job.progress.granted = None, (), None


def delivered(tables: Tables, command: Delivered, now: Moment) -> Answer:
    job = tables.jobs[command.target.job]
    cause = command.cause or (Cause.of_exit(command.exit_code) if command.exit_code else None)
    state = State.SUCCEEDED if cause is None else State.FAILED
    if cause is not None and cause.code == STOPPED:
        state, cause = State.CANCELLED, CANCELLED
        job.progress.withdrawn = cause
    if job.tasks.spans(span := job.spec.span(command.target), {State.ERROR}):
        job.progress.cause, job.progress.exit_code = cause, command.exit_code
    count = tables.jobs.move_all(job, span, {State.ERROR}, state, now)
    return Answer(changed={str(command.target): count})


def _outcome(attempt: Attempt, report: Ended) -> tuple[State, Cause | None]:
    if report.cause is None:
        if report.exit_code == 0:
            return State.SUCCEEDED, None
        return State.FAILED, Cause.of_exit(report.exit_code)
    if report.cause.code in (STOPPED, MIGRATED):
        return _STOPPED.get(attempt.intent, _STOPPED[Intent.NONE])
    if report.cause.code == LEASE_EXPIRED:  # rota ended it, so it uses up no retry
        is_for_good = attempt.intent in FOR_GOOD
        return _STOPPED[attempt.intent] if is_for_good else (State.CANCELLED, report.cause)
    if report.cause.code in _IN_ERROR:
        if attempt.intent in FOR_GOOD and report.cause.code != UNDELIVERED:
            return _STOPPED[attempt.intent]
        return State.ERROR, report.cause
    return State.FAILED, report.cause


def _conclude(
    tables: Tables,
    attempt: Attempt,
    report: Ended,
    outcome: State,
    cause: Cause | None,
    now: Moment,
) -> None:
    job = tables.jobs[attempt.job]
    would_run_again = attempt.intent is Intent.REQUEUE or job.survives_loss(attempt.index)
    would_overlap = attempt.may_still_run and would_run_again and attempt.intent not in FOR_GOOD
    if would_overlap and cause is not None and outcome is not State.ERROR:
        how = "and the task may still be running there; release it to run it all the same"
        outcome, cause = State.ERROR, Cause(HOST_LOST, f"{cause.message}, {how}")
    record = Record(
        attempt=attempt,
        spec=job.spec,
        submitted_at=job.progress.submitted_at,
        started_at=report.started_at,
        ended_at=report.ended_at,
        state=outcome,
        exit_code=report.exit_code,
        cause=cause,
        usage=report.usage,
        curve=report.curve,
        warning=report.warning,
    )
    tables.outbox.changes.records.append(record)
    tables.attempts.remove(attempt, now)
    _add_up(job, record)

    span = attempt.index, attempt.index + 1
    retries = job.progress.retries_used = job.progress.retries_used or {}
    retries_used = retries.pop(attempt.index, 0)
    was_moved = attempt.intent in (Intent.PREEMPT, Intent.MIGRATE) and outcome is State.CANCELLED
    code, manner = cause and cause.code, job.spec.manner
    is_rerun = code == HOST_LOST and (
        (manner is not None and manner.rerunnable) or job.spec.moves_on("loss")
    )
    goes_again = is_rerun or code in (PROLOG_FAILED, LEASE_EXPIRED, "asked_again")
    may_go_on = not (would_overlap and outcome is State.ERROR)
    if may_go_on and (attempt.intent is Intent.REQUEUE or was_moved or goes_again):
        job.progress.requeued = True
        if retries_used:
            retries[attempt.index] = retries_used
        _queue_again(tables, job, attempt, now)
    elif code == MISSED:
        job.progress.cause = cause
        tables.jobs.move(job, span, State.HELD, now)
    elif may_go_on and _may_retry(job, record, retries_used):
        retries[attempt.index] = retries_used + 1
        _queue_again(tables, job, attempt, now)
    else:
        job.progress.cause, job.progress.exit_code = cause, report.exit_code
        tables.jobs.move(job, span, outcome, now if outcome in QUEUED else report.ended_at)


def _may_retry(job: Job, record: Record, retries_used: int) -> bool:
    if retries_used >= job.spec.retries or record.attempt.intent in FOR_GOOD:
        return False
    was_lost = record.cause is not None and record.cause.code == HOST_LOST
    return record.state is State.FAILED or was_lost


def _queue_again(tables: Tables, job: Job, attempt: Attempt, now: Moment) -> None:
    """Its dependencies were met when it was sent, but its start time may have been altered."""
    too_early = (job.spec.start_at or now) > now
    state = State.HELD if attempt.held else State.WAITING if too_early else State.PENDING
    tables.jobs.move(job, (attempt.index, attempt.index + 1), state, now)


def _add_up(job: Job, record: Record) -> None:
    progress = job.progress
    progress.attempts += 1
    progress.was_warned |= record.warning is not None
    if progress.usage is None:
        progress.usage = copy(record.usage)
    else:
        progress.usage.add(record.usage)
    run_seconds = record.ended_at - record.started_at - record.usage.suspended_seconds
    progress.slot_seconds += max(run_seconds, 0.0) * record.attempt.slots
    if job.spec.array is None or progress.started_at is None or progress.attempts == 1:
        progress.started_at = record.started_at
    else:
        progress.started_at = min(progress.started_at, record.started_at)
