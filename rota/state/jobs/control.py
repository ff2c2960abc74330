"""Cancels, holds, releases, requeues, suspends and resumes jobs."""

from collections.abc import Callable, Set
from functools import partial

from rota.model.jobs.attempts import Attempt, PauseReason, StopReason
from rota.model.jobs.ids import Span, merge_spans, subtract_spans
from rota.model.jobs.job import Job, Target
from rota.model.jobs.states import ENDED, QUEUED, State, overall_state
from rota.model.messages.events import Action, Answer, Control
from rota.model.messages.host_reports import MISSED_DEFERRAL, NEVER_STARTED, RESTORED, UNDELIVERED
from rota.model.units import Moment, plural
from rota.policies.limits.access_lists import require_owner
from rota.state import audit_log
from rota.state.attempts.completion import CANCELLED
from rota.state.jobs import dependent_requeue
from rota.state.jobs.permissions import queue_is_full
from rota.state.tables import Tables


class _Selection:
    """The tasks of one job that a command is about."""

    def __init__(self, tables: Tables, target: Target, command: Control, answer: Answer) -> None:
        self.target, self.answer = target, answer
        self.job: Job = tables.jobs[target.job]
        self.span: Span = self.job.spec.span(target)
        self.states, self.is_named = command.states, command.has_explicit_ids
        self.left_out: str | None = None
        self.obstacle: str | None = None
        self.repeated = 0  # the tasks that had been given the same order before
        self._tables = tables

    def attempts(self, *states: State) -> list[Attempt]:
        return [
            attempt
            for attempt in self._tables.attempts.of_job(self.job)
            if self.span[0] <= attempt.index < self.span[1]
            and self.job.tasks[attempt.index] in self.states.intersection(states)
        ]

    def recall(self, intent: StopReason, *states: State) -> int:
        attempts = self.attempts(*states)
        for attempt in attempts:
            is_repeated = intent is not StopReason.NONE and attempt.stop_reason is intent
            aborts = is_repeated and intent is StopReason.CANCEL and self.is_named
            self.repeated += is_repeated and not aborts
            self._tables.attempts.recall(attempt, intent, abort=aborts)
            self.answer.awaiting.append(attempt.id)
        return len(attempts)

    def move(self, states: frozenset[State], to: State, now: Moment) -> int:
        return self._tables.jobs.move_all(self.job, self.span, states & self.states, to, now)

    def spans(self, states: Set[State]) -> list[Span]:
        return self.job.tasks.spans(self.span, states & self.states)

    def in_error_for(self, test: Callable[[str | None], bool]) -> list[Span]:
        """Returns the tasks in error whose latest attempt ended for a reason that passes `test`."""
        indexes = (index for span in self.spans({State.ERROR}) for index in range(*span))
        latest = ((index, self._tables.jobs.reasons(self.job, index)[-1:]) for index in indexes)
        return [(index, index + 1) for index, reasons in latest if any(map(test, reasons))]

    def leave_out(self, spans: list[Span], why: str) -> tuple[Span, ...]:
        """Spares these tasks unless the job was named, since the action cannot be undone."""
        if self.is_named or not spans:
            return ()
        count = sum(stop - start for start, stop in spans)
        what = f"{plural(count, 'task')} of " if self.job.spec.array else ""
        self.left_out = f"left out {what}job {self.target}: {why}"
        return merge_spans(spans)


def control(tables: Tables, command: Control, now: Moment) -> Answer:
    # Look everything up first, so that one wrong id changes nothing.
    for target in command.targets:
        owner = tables.jobs[target.job].spec.user
        require_owner(command.caller, target.job, owner, tables.settings)
    targets = sorted(dict.fromkeys(command.targets), key=lambda target: target.job)
    answer = Answer()
    selections = [_Selection(tables, target, command, answer) for target in targets]

    act, already_done = _ACTIONS[command.action]
    owners, task_count = {}, 0
    for selection in selections:
        count = act(tables, selection, now)
        if count > selection.repeated:
            owners[str(selection.target)] = selection.job.spec.user
            task_count += count - selection.repeated
        state = overall_state(selection.job.tasks.count(selection.span))
        if selection.left_out is not None:
            answer.left_out.append(selection.left_out)
        if count:
            answer.changed[str(selection.target)] = count
        elif selection.left_out is not None:
            continue
        elif selection.obstacle is not None:
            answer.unaffected.append(selection.obstacle)
        elif state in already_done:
            answer.notes.append(f"job {selection.target} is {state.label} already")
        else:
            verb = "has" if state in (State.SUCCEEDED, State.FAILED) else "is"
            answer.unaffected.append(
                f"nothing to {command.action.value}: job {selection.target} {verb} {state.label}"
            )

    details = {"tasks": task_count}
    audit_log.record_on_jobs(tables, command.caller, command.action.value, now, details, owners)
    if command.action is Action.REQUEUE:
        requeued = [each.job for each in selections if str(each.target) in answer.changed]
        answer.notes += [
            f"job {job} waits again, since it was cancelled only for a job that it needs"
            for job in dependent_requeue.requeue_dependants(tables, requeued, now)
        ]
    return answer


def _cancel(tables: Tables, tasks: _Selection, now: Moment) -> int:
    job, progress = tasks.job, tasks.job.progress
    how = f"`rota deliver {job.id}` fetches its outputs, and `rota cancel {job.id}` discards them"
    kept = tasks.leave_out(tasks.in_error_for(lambda reason: reason == UNDELIVERED), how)
    if job.spec.dependencies and (spans := tasks.spans(set(State) - ENDED | {State.CANCELLED})):
        progress.cancelled_on_request = merge_spans([*progress.cancelled_on_request, *spans])
        tables.jobs.touch(job)
    running = tasks.attempts(State.RUNNING, State.SUSPENDED)
    is_staged = job.spec.kinds is not None and job.spec.kinds.staging is not None
    if is_staged and any(attempt.stop_reason is not StopReason.CANCEL for attempt in running):
        tasks.answer.notes.append(
            f"job {tasks.target} first sends its output files back; to skip that, cancel it again"
        )
    count = sum(
        tables.jobs.withdraw(job, span, QUEUED, CANCELLED, now)
        for span in subtract_spans(tasks.spans(QUEUED), kept)
    )
    return count + tasks.recall(StopReason.CANCEL, State.AHEAD, State.RUNNING, State.SUSPENDED)


def _hold(tables: Tables, tasks: _Selection, now: Moment) -> int:
    """A running task goes on, but is held if it comes back for another attempt.

    A task in error stays in error. It may have run, and whoever releases it would not know that.
    """
    count = tasks.move(frozenset({State.PENDING, State.WAITING}), State.HELD, now)
    for attempt in tasks.attempts(State.AHEAD, State.RUNNING, State.SUSPENDED):
        spec = tasks.job.spec
        is_movable = spec.kinds is not None and spec.kinds.checkpoint is not None
        is_requeued = attempt.stop_reason is StopReason.REQUEUE
        may_be_moved = is_movable or is_requeued or attempt.request.preemptible
        may_run_again = spec.retries or spec.rerun_and_mail or may_be_moved
        if attempt.started_at is None or may_run_again:
            tasks.repeated += attempt.held
            tables.attempts.set_held(attempt, True)
            count += 1
    tasks.recall(StopReason.NONE, State.AHEAD)
    return count


def _release(tables: Tables, tasks: _Selection, now: Moment) -> int:
    job, cause = tasks.job, tasks.job.progress.cause
    may_have_run = tasks.in_error_for(lambda reason: reason not in NEVER_STARTED)
    if cause is not None and cause.code == RESTORED:
        may_have_run += tasks.spans({State.HELD})
    how = f"it may have run already, and `rota release {job.id}` runs it again"
    spared = tasks.leave_out(may_have_run, how)
    spans = list(subtract_spans(tasks.spans({State.HELD, State.ERROR}), spared))

    job.progress.requeued |= bool(tasks.spans({State.ERROR}))
    for span in spans:
        tables.jobs.move(job, span, State.WAITING, now)
    if count := sum(stop - start for start, stop in spans):
        if cause and cause.code in (MISSED_DEFERRAL, RESTORED) and tasks.left_out is None:
            job.progress.cause = None
        tables.dependencies.watch(job, now)
    for attempt in tasks.attempts(State.AHEAD, State.RUNNING, State.SUSPENDED):
        if attempt.held:
            tables.attempts.set_held(attempt, False)
            count += 1
    return count


def _requeue(tables: Tables, tasks: _Selection, now: Moment) -> int:
    job = tasks.job
    if job.ended and (refusal := queue_is_full(tables, job.spec.user)) is not None:
        tasks.obstacle = f"job {tasks.target} is not requeued: {refusal}"
        return 0

    key = job.spec.request.reservation
    if key is not None and key not in tables.reservations:
        how = "`rota alter --reservation 0` takes it out"
        tasks.obstacle = f"job {tasks.target} is not requeued: reservation {key} is over; {how}"
        return 0

    progress, returning = job.progress, merge_spans(tasks.spans(ENDED | {State.ERROR}))
    progress.cancelled_on_request = tuple(subtract_spans(progress.cancelled_on_request, returning))
    progress.cancelled_while_held = tuple(subtract_spans(progress.cancelled_while_held, returning))
    count = tasks.move(ENDED | {State.ERROR}, State.WAITING, now)
    if count:
        cancelled = job.tasks.counts[State.CANCELLED]
        tables.dependencies.watch(job, now)
        if cancelled_again := job.tasks.counts[State.CANCELLED] - cancelled:
            why = job.progress.cancel_cause.message if job.progress.cancel_cause else ""
            tasks.obstacle = f"job {tasks.target} is cancelled again: {why}; requeue that one too"
            count -= cancelled_again
    count += tasks.recall(StopReason.REQUEUE, State.RUNNING, State.SUSPENDED)
    if count:
        job.progress.requeued = True
        tables.jobs.touch(job)
    return count


def _resume(tables: Tables, tasks: _Selection, now: Moment) -> int:
    count = _switch(tables, tasks, now, to_suspend=False)
    cause = tasks.job.progress.suspend_cause
    if not count and cause is not None and any(a.pauses for a in tasks.attempts(State.SUSPENDED)):
        tasks.obstacle = f"job {tasks.target} was not suspended by hand: {cause.message}"
    return count


def _switch(tables: Tables, tasks: _Selection, now: Moment, *, to_suspend: bool) -> int:
    """Suspends or resumes. A suspended task keeps its allocation. A stopping one is skipped."""
    attempts = [
        attempt
        for attempt in tasks.attempts(State.RUNNING, State.SUSPENDED)
        if attempt.stop_reason is StopReason.NONE
        and bool(attempt.pauses & PauseReason.MANUAL) != to_suspend
    ]
    for attempt in attempts:
        tables.suspensions.set(attempt, attempt.pauses ^ PauseReason.MANUAL, None, now)
        tasks.answer.awaiting.append(attempt.id)
    return len(attempts)


# For each action: its function, and the states in which a job already is as it asks.
_ACTIONS: dict[Action, tuple[Callable[[Tables, _Selection, Moment], int], set[State]]] = {
    Action.CANCEL: (_cancel, {State.CANCELLED}),
    Action.HOLD: (_hold, {State.HELD}),
    Action.RELEASE: (_release, {State.PENDING, State.WAITING, State.RUNNING}),
    Action.SUSPEND: (partial(_switch, to_suspend=True), {State.SUSPENDED}),
    Action.RESUME: (_resume, {State.RUNNING}),
    Action.REQUEUE: (_requeue, {State.PENDING, State.WAITING}),
}
