"""Starts and ends the steps of a running task, which share out that task's CPUs and GPUs."""

from msgspec.structs import replace

from rota.model.errors import Busy, Refused
from rota.model.jobs.attempts import Attempt, StopReason
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, State
from rota.model.jobs.steps import Step
from rota.model.messages.events import Answer, EndStep, StartStep
from rota.model.units import Moment
from rota.policies.placement.step_layout import lay_out
from rota.state.tables import Tables

_MOST_AT_ONCE = 10_000  # An attempt's running steps are stored again whenever one starts or ends.


def start(tables: Tables, command: StartStep, now: Moment) -> Answer:
    attempt, request = _running_attempt(tables, command.target), command.request
    parts, rank_cpus = lay_out(attempt, request)
    if len(attempt.steps) >= _MOST_AT_ONCE:
        raise Busy(f"job {command.target} is running {_MOST_AT_ONCE:,} steps already")
    number = attempt.steps_started
    step = Step(attempt.id, number, request.name, now, parts, rank_cpus, request.overlap)
    attempt.steps += (step,)
    attempt.steps_started += 1
    tables.outbox.changes.attempts[attempt.id] = attempt
    return Answer(step=step)


def end(tables: Tables, command: EndStep, now: Moment) -> Answer:
    """A step that is no longer running was ended with its task, or by an earlier such command."""
    attempt, outcome = tables.attempts.get(command.attempt), command.end
    if attempt is not None and attempt.job == command.job:
        if attempt.stop_reason is not StopReason.NONE and outcome.exit_code:
            outcome = replace(outcome, state=State.CANCELLED.label)
        for step in attempt.steps:
            if step.number == command.number:
                tables.attempts.end_step(attempt, step, outcome, now)
    return Answer()


def _running_attempt(tables: Tables, target: Target) -> Attempt:
    job = tables.jobs[target.job]
    index, stop = job.spec.span(target)
    if stop - index > 1:
        raise Refused(f"job {target} is an array; a step runs in one of its tasks")
    state = job.tasks[index]
    if state in ENDED:
        raise Refused(f"job {target} has ended")
    if state in (State.AHEAD, State.SUSPENDED):  # A host starts look-ahead before it says so.
        raise Busy(f"job {target} is {state.label}")
    if state is not State.RUNNING:
        raise Refused(f"job {target} is {state.label}, and a step needs a running job")
    attempt = next(each for each in tables.attempts.of_job(job) if each.index == index)
    if attempt.stop_reason is not StopReason.NONE or attempt.ends:
        raise Refused(f"job {target} is ending")
    return attempt
