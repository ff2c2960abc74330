"""Decides what becomes of a task when its attempt ends, comes back unstarted, or is lost."""

from copy import copy

from rota.model.cluster.queue_flags import ERROR, QueueFlag
from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import AccountingRecord, Attempt, PastRun, StopReason
from rota.model.jobs.job import Cause, Job
from rota.model.jobs.states import QUEUED, State
from rota.model.messages import host_reports as codes
from rota.model.messages.events import Answer, OutputsDelivered
from rota.model.messages.host_reports import Ended
from rota.model.units import Moment
from rota.policies.runtime.failing_hosts import FAST_FAILURE
from rota.state import audit_log
from rota.state.reservations.reservation_table import EXPIRED
from rota.state.tables import Tables

CANCELLED = Cause("cancelled", "it was cancelled on request")
_MOVED = Cause("requeued", "it was moved by its checkpoint environment")
_PREEMPTED = Cause("requeued", "it was requeued for a superior queue")
_IDLE_GPU = Cause("idle_gpu", "it was stopped because it left GPUs idle, even after a warning")

# The state and cause of a stopped task, by the reason for which it was stopped.
_STOPPED = {
    StopReason.NONE: (State.CANCELLED, CANCELLED),
    StopReason.CANCEL: (State.CANCELLED, CANCELLED),
    StopReason.EXPIRE: (State.CANCELLED, EXPIRED),
    StopReason.REQUEUE: (State.CANCELLED, Cause("requeued", "it was requeued on request")),
    StopReason.PREEMPT: (State.CANCELLED, _PREEMPTED),
    StopReason.HOST_LEAVES: (State.FAILED, Cause("host_lost", "Ray took its node away")),
    StopReason.MIGRATE: (State.CANCELLED, _MOVED),
    StopReason.IDLE_GPU: (State.FAILED, _IDLE_GPU),
}
_SPECIAL_EXIT_CODES: dict[int | None, tuple[State, Cause | None]] = {
    99: (State.CANCELLED, Cause("asked_again", "it exited with status 99, to be run again")),
    100: (State.ERROR, Cause("asked_error", "it exited with status 100, to be put in error")),
}
FINAL = StopReason.CANCEL, StopReason.EXPIRE  # A task that is stopped for these does not run again.
_MOVES = StopReason.PREEMPT, StopReason.MIGRATE
_FAILURES = State.FAILED, State.ERROR
_RAN_TO_ITS_END = State.SUCCEEDED, State.FAILED
_GOES_AGAIN = codes.PROLOG_FAILED, codes.LEASE_EXPIRED, codes.PREEMPTED, "asked_again"
_IN_ERROR = (
    codes.SETUP_FAILED, codes.PROLOG_FAILED, codes.TRANSFER_FAILED, codes.UNDELIVERED,
    codes.MISSED_DEFERRAL, codes.HOST_FAULT, codes.RESTORED,
)  # fmt: skip
# These could let a task run again, so a final stop overrides them. Undelivered outputs must wait.
_OVERRIDDEN_BY_FINAL = {codes.HOST_LOST, codes.LEASE_EXPIRED, *_IN_ERROR} - {codes.UNDELIVERED}


def end(tables: Tables, attempt: Attempt, report: Ended, now: Moment) -> None:
    job = tables.jobs[attempt.job]
    if _was_not_started(attempt, report) and tables.quarantine.may_try_again(attempt):
        take_back(tables, attempt, now)
        return
    outcome, cause = _outcome(attempt, report)
    if (rules := job.spec.rerun_and_mail) is not None:
        has_exited = report.cause is None and attempt.stop_reason is StopReason.NONE
        if rules.has_error_state and has_exited:
            outcome, cause = _SPECIAL_EXIT_CODES.get(report.exit_code, (outcome, cause))
        elif not rules.has_error_state and cause and cause.code == codes.SETUP_FAILED:
            outcome = State.FAILED
    if report.queue_fault is not None:
        flag = QueueFlag(ERROR, attempt.grants[0].queue, attempt.host, report.queue_fault, now)
        tables.queue_states.set_flag(flag)
    run_time = report.ended_at - report.started_at
    failed_at_once = outcome in _FAILURES and run_time < FAST_FAILURE
    was_cut_short = outcome is State.CANCELLED or (cause and cause.code) == codes.HOST_LOST
    if not was_cut_short and len(attempt.grants) == 1:
        tables.quarantine.note_end(attempt.host, job.spec, cause if failed_at_once else None, now)
    if report.cause is None and not failed_at_once:  # Look-ahead would feed a failing host.
        tables.run_times.observe(job.spec, run_time)
    if report.exit_code is not None and outcome in _RAN_TO_ITS_END:
        seconds = max(run_time - report.usage.suspended_seconds, 0.0)
        run = PastRun(job.spec.user, attempt.request.time_limit, attempt.slots, seconds)
        tables.forecasts.observe(run)
    _record_end(tables, attempt, report, outcome, cause, now)


def _was_not_started(attempt: Attempt, report: Ended) -> bool:
    """Returns whether a fault of the task's first host kept its command from starting."""
    cause = (attempt.ends[attempt.host] if attempt.ends else report).cause
    return cause is not None and cause.code == codes.HOST_FAULT


def lose(tables: Tables, attempt: Attempt, cause: Cause, now: Moment) -> None:
    """Gives up an attempt that its host cannot report on."""
    live = tables.attempts.live(attempt)
    usage = live.usage if live else Usage()
    report = Ended(attempt.id, attempt.started_at or now, now, None, usage)
    if attempt.stop_reason in FINAL:
        _record_end(tables, attempt, report, *_STOPPED[attempt.stop_reason], now)
    elif attempt.started_at is None and cause.code != codes.RESTORED:
        message = f"{cause.message}, and it is not known whether the task ran; release it to run it"
        _record_end(tables, attempt, report, State.ERROR, Cause(cause.code, message), now)
    else:
        outcome = State.ERROR if cause.code in _IN_ERROR else State.FAILED
        _record_end(tables, attempt, report, outcome, cause, now)


def take_back(tables: Tables, attempt: Attempt, now: Moment) -> None:
    """Puts back a task that never started. It gets no accounting record."""
    job = tables.jobs[attempt.job]
    span = attempt.index, attempt.index + 1
    tables.attempts.remove(attempt, now)
    if attempt.stop_reason in FINAL:
        tables.jobs.withdraw(job, span, set(State), _STOPPED[attempt.stop_reason][1], now)
    else:
        _queue_again(tables, job, attempt, now)

    if not job.progress.attempts and not job.tasks.counts[State.RUNNING]:
        job.progress.started_at, job.progress.hosts, job.progress.granted = None, (), None


def delivered(tables: Tables, command: OutputsDelivered, now: Moment) -> Answer:
    job = tables.jobs[command.target.job]
    cause = command.cause or (Cause.of_exit(command.exit_code) if command.exit_code else None)
    state = State.SUCCEEDED if cause is None else State.FAILED
    if cause is not None and cause.code == codes.STOPPED:
        state, cause = State.CANCELLED, CANCELLED
        job.progress.cancel_cause = cause
    if job.tasks.spans(span := job.spec.span(command.target), {State.ERROR}):
        job.progress.cause, job.progress.exit_code = cause, command.exit_code
    if count := tables.jobs.move_all(job, span, {State.ERROR}, state, now):
        jobs = {str(command.target): job.spec.user}
        audit_log.record_on_jobs(tables, command.caller, "deliver", now, {}, jobs)
    return Answer(changed={str(command.target): count})


def _outcome(attempt: Attempt, report: Ended) -> tuple[State, Cause | None]:
    if report.cause is None:
        if report.exit_code == 0:
            return State.SUCCEEDED, None
        return State.FAILED, Cause.of_exit(report.exit_code)
    if report.cause.code in (codes.STOPPED, codes.MIGRATED):
        # Scripts for Slurm answer the warning by requeueing their own job.
        if attempt.preemption is not None and attempt.stop_reason not in FINAL:
            return State.CANCELLED, Cause(codes.PREEMPTED, str(attempt.preemption))
        return _STOPPED.get(attempt.stop_reason, _STOPPED[StopReason.NONE])
    if attempt.stop_reason in FINAL and report.cause.code in _OVERRIDDEN_BY_FINAL:
        return _STOPPED[attempt.stop_reason]
    if report.cause.code == codes.LEASE_EXPIRED:  # rota itself ended it, so it uses up no retry.
        return State.CANCELLED, report.cause
    if report.cause.code in _IN_ERROR:
        return State.ERROR, report.cause
    return State.FAILED, report.cause


def runs_again_if_lost(job: Job, attempt: Attempt) -> bool:
    if attempt.stop_reason in FINAL:
        return False
    return attempt.stop_reason is StopReason.REQUEUE or job.reruns_if_host_lost(attempt.index)


def _record_end(
    tables: Tables, attempt: Attempt, report: Ended, state: State, cause: Cause | None, now: Moment
) -> None:
    job, reason = tables.jobs[attempt.job], attempt.stop_reason
    would_overlap = attempt.may_still_run and runs_again_if_lost(job, attempt)
    if would_overlap and cause is not None and state is not State.ERROR:
        how = "and the task may still be running there; release it to run it all the same"
        state, cause = State.ERROR, Cause(codes.HOST_LOST, f"{cause.message}, {how}")
    retries = job.progress.retries_used = job.progress.retries_used or {}
    retries_used = retries.pop(attempt.index, 0)
    has_retry = retries_used < job.spec.retries and reason not in FINAL
    if has_retry and state is State.FAILED and cause and reason is not StopReason.REQUEUE:
        cause, has_retry = tables.larger_retries.grow(attempt, report, cause, now)
    record = AccountingRecord(
        attempt=attempt,
        spec=job.spec,
        submitted_at=job.progress.submitted_at,
        started_at=report.started_at,
        ended_at=report.ended_at,
        state=state,
        exit_code=report.exit_code,
        cause=cause,
        usage=report.usage,
        curve=report.curve,
        warning=attempt.idle_warning if cause is _IDLE_GPU else report.warning,
    )
    tables.outbox.changes.records.append(record)
    tables.budgets.note_record(record, now)
    tables.attempts.remove(attempt, now)
    _update_progress(job, record)

    span = attempt.index, attempt.index + 1
    was_moved = reason in _MOVES and state is State.CANCELLED
    code, rerun = cause and cause.code, job.spec.rerun_and_mail
    is_rerunnable = rerun is not None and rerun.rerunnable
    is_rerun = code == codes.HOST_LOST and (is_rerunnable or job.spec.migrates_on("loss"))
    goes_again = is_rerun or code in _GOES_AGAIN
    may_go_on = not (would_overlap and state is State.ERROR)
    if may_go_on and (reason is StopReason.REQUEUE or was_moved or goes_again):
        job.progress.requeued = True
        if retries_used:
            retries[attempt.index] = retries_used
        _queue_again(tables, job, attempt, now)
    elif code == codes.MISSED_DEFERRAL:
        job.progress.cause = cause
        tables.jobs.move(job, span, State.HELD, now)
    elif may_go_on and has_retry and (state is State.FAILED or code == codes.HOST_LOST):
        retries[attempt.index] = retries_used + 1
        _queue_again(tables, job, attempt, now)
    else:
        job.progress.cause, job.progress.exit_code = cause, report.exit_code
        tables.jobs.move(job, span, state, now if state in QUEUED else report.ended_at)


def _queue_again(tables: Tables, job: Job, attempt: Attempt, now: Moment) -> None:
    """The task's start time and dependencies may have been altered since it was sent."""
    is_blocked = tables.dependencies.blocks(job, attempt.index)
    state = State.WAITING if is_blocked or (job.spec.start_at or now) > now else State.PENDING
    if attempt.held:
        state = State.HELD
    tables.jobs.move(job, (attempt.index, attempt.index + 1), state, now)
    if is_blocked:  # This cancels the task if a dependency can no longer be met.
        tables.dependencies.watch(job, now)


def _update_progress(job: Job, record: AccountingRecord) -> None:
    progress = job.progress
    progress.attempts += 1
    progress.was_warned |= record.warning is not None
    if progress.usage is None:
        progress.usage = copy(record.usage)
    else:
        progress.usage.add(record.usage)
    run_seconds = record.ended_at - record.started_at - record.usage.suspended_seconds
    progress.slot_seconds += max(run_seconds, 0.0) * record.attempt.cpus
    if job.spec.array is None or progress.started_at is None or progress.attempts == 1:
        progress.started_at = record.started_at
    else:
        progress.started_at = min(progress.started_at, record.started_at)
