"""Changes what a job asks for. The change applies to the tasks that have not started."""

import math

from msgspec.structs import replace

from rota.model import size_limits
from rota.model.errors import Refused
from rota.model.jobs.attempts import StopReason
from rota.model.jobs.job import (
    Dependency,
    DependencyKind,
    Job,
    JobSpec,
    Target,
    with_changes,
    without_defaults,
)
from rota.model.jobs.states import QUEUED, State
from rota.model.messages.events import Alter, Answer
from rota.model.units import Moment, plural
from rota.policies.limits.access_lists import require_operator, require_owner
from rota.state import audit_log
from rota.state.attempts import larger_retries
from rota.state.jobs import permissions
from rota.state.jobs.admission import check_fit, complete
from rota.state.tables import Tables

_TIME_LIMIT = "request.time_limit"
_MEANINGFUL_WHILE_RUNNING = {"name", "comment", "project", "retries", "launch", "rerun_and_mail"}
_MEANINGFUL_WHILE_RUNNING |= {"retry_memory", "retry_time", "notify"}


def alter(tables: Tables, command: Alter, now: Moment) -> Answer:
    # Check every job first, so that a refusal changes nothing.
    if command.running_too and command.changes.keys() - _MEANINGFUL_WHILE_RUNNING != {_TIME_LIMIT}:
        raise Refused("--running-too needs --time, and no other request can change as a task runs")
    answer = Answer()
    altered = []
    for target in command.targets:
        job = tables.jobs[target.job]
        require_owner(command.caller, job.id, job.spec.user, tables.settings)
        if _is_too_late(tables, job, command):
            answer.unaffected.append(
                f"job {target.job} has started, so only its name, project and retries can change; "
                "--running-too changes its --time; to change more, cancel, alter and requeue it"
            )
        else:
            altered.append(_altered(tables, target, command, answer.notes, now))

    tables.outbox.changes.blobs.update(command.blobs)
    before = {job: _alterable_values(tables, job) for job, _ in altered}
    for job, spec in reversed(altered):  # With --first, the first one named ends up in front.
        tables.jobs.set_spec(job, replace(spec, arrival_rank=job.spec.arrival_rank))
        tables.larger_retries.note_alter(job, command.changes, now)
        if command.first:
            answer.notes += _put_first(tables, job, now)
        answer.notes += permissions.notes_on(tables, command.changes.get)
        answer.changed[str(job.id)] = job.tasks.size
        had_ended, cancelled = job.ended, job.tasks.counts[State.CANCELLED]
        is_renamed = "name" in command.changes and spec.one_at_a_time
        if is_renamed or command.changes.keys() & {"start_at", "dependencies"}:
            tables.jobs.move_all(job, job.all_tasks, {State.PENDING}, State.WAITING, now)
            tables.dependencies.watch(job, now)
        if "dependencies" in command.changes:
            answer.notes += _notes_on_dependencies(job, had_ended, cancelled)

        if had_ended and command.changes.get("notify"):
            answer.notes.append(f"job {job.id} has ended, so --notify applies once it is requeued")

        for attempt in tables.attempts.of_job(job):
            if "project" in command.changes:  # It counts against other quotas now.
                tables.allocations.release(attempt)
                tables.allocations.restore(attempt, job.spec, now)
                tables.budgets.note_start(job.spec, attempt)
            if attempt.started_at is None:
                tables.attempts.recall(attempt)
                answer.awaiting.append(attempt.id)
            elif command.running_too:
                tables.attempts.set_time_limit(attempt, spec.request.time_limit, now)
        is_left_out = (
            command.touches("request", "limits", "dependencies") and not command.running_too
        )
        if (running := job.tasks.counts[State.RUNNING]) and is_left_out:
            note = f"job {job.id}: the change does not apply to {plural(running, 'running task')}"
            answer.notes.append(note)

    changed = (job for job, values in before.items() if values != _alterable_values(tables, job))
    owners = {str(job.id): job.spec.user for job in changed}
    audit_log.record_on_jobs(tables, command.caller, "alter", now, _details(command), owners)
    return answer


def _alterable_values(tables: Tables, job: Job) -> tuple[object, ...]:
    """Returns what an alter can change. If it is equal afterwards, the job has not changed."""
    limits = [attempt.request.time_limit for attempt in tables.attempts.of_job(job)]
    growths = [growth for growth, _ in job.progress.grown or ()]
    return replace(job.spec, arrival_rank=job.arrival_rank), limits, growths


def _details(command: Alter) -> dict[str, object]:
    """Describes the command for its audit record, which never has the text of a job's command."""
    details: dict[str, object] = dict(command.options)
    if "dependencies" in command.changes:
        for kind in (each for each in DependencyKind if each not in command.kept_dependencies):
            given = (each for each in command.changes["dependencies"] if each.kind is kind)
            details[kind.value] = [str(each.target) for each in given]
    switches = {
        "first": command.first,
        "running_too": command.running_too,
        "new_launch": "launch" in command.changes,
    }
    return details | {name: True for name, is_on in switches.items() if is_on}


def _put_first(tables: Tables, job: Job, now: Moment) -> list[str]:
    """Reorders the owner's jobs among themselves, so that nobody else's job moves."""
    others = [tables.jobs[each] for each in tables.jobs.of_user(job.spec.user) if each != job.id]
    queued = [each for each in others if any(each.tasks.counts[state] for state in QUEUED)]
    earlier = [each for each in queued if each.arrival_rank < job.arrival_rank]
    earlier.sort(key=lambda each: each.arrival_rank)
    places = [each.arrival_rank for each in (*earlier, job)]
    for each, place in zip((job, *earlier), places, strict=True):
        tables.jobs.set_spec(each, replace(each.spec, arrival_rank=place))

    backlog = tables.jobs.backlog
    backlog.rerank_if_due(tables.hosts.slots, now)
    rank = backlog.ranking.rank
    ahead = (each for each in queued if each.ready and job.ready and rank(each) < rank(job))
    if (other := next(ahead, None)) is None:
        return []
    return [f"job {job.id} stays behind job {other.id}, which ranks higher; see `rota show`"]


def _is_too_late(tables: Tables, job: Job, command: Alter) -> bool:
    fields = set(command.changes)
    if "launch" in fields:  # A dialect sends it with every change, even of priority alone.
        fields -= {"priority", "job_share", "override_tickets"}
    if command.running_too:
        fields.discard(_TIME_LIMIT)
    if fields <= _MEANINGFUL_WHILE_RUNNING and not command.first:
        return False
    if job.ended or any(job.tasks.counts[state] for state in (*QUEUED, State.AHEAD)):
        return False
    return all(attempt.stop_reason is StopReason.NONE for attempt in tables.attempts.of_job(job))


def _altered(
    tables: Tables, target: Target, command: Alter, notes: list[str], now: Moment
) -> tuple[Job, JobSpec]:
    job = tables.jobs[target.job]
    if target.tasks is not None:
        raise Refused(f"the tasks of an array are altered together: write {job.id}, not {target}")
    if command.first and job.ended:
        raise Refused(f"job {job.id} has ended, so it cannot go first")
    if "max_running" in command.changes and job.spec.array is None:
        raise Refused(f"--max-running is for arrays, and job {job.id} is not one")

    changes = command.changes
    if "dependencies" in changes:
        changes = changes | {"dependencies": _new_dependencies(tables, job, command)}
    spec = with_changes(job.spec, changes)
    if spec.project != job.spec.project and job.slots:
        action = "move a running job's usage to another project"
        require_operator(command.caller, tables.settings, action)
    permissions.check_rights(tables, command.caller, spec, job.spec)
    is_moved = command.touches("request", "limits", "project")
    if not is_moved and tables.settings.jobs.submit_hook is None:  # Its queue may no longer exist.
        larger_retries.check_options(spec)
        return job, permissions.cap_array(tables, spec, notes)

    spec = with_changes(without_defaults(job.spec), changes)
    spec = complete(tables, spec, command, notes, now)
    if command.touches("request"):
        check_fit(tables, spec, notes, must_fit=command.must_fit and job.state is not State.HELD)
    limits = (each.request.time_limit for each in tables.attempts.of_job(job))
    wanted = spec.request.time_limit or math.inf
    if command.running_too and any(wanted > (limit or math.inf) for limit in limits):
        # Backfill has promised the task's room to other jobs from the end of its old limit.
        require_operator(command.caller, tables.settings, "give a running task more time")
    return job, spec


def _new_dependencies(tables: Tables, job: Job, command: Alter) -> tuple[Dependency, ...]:
    given = replace(job.spec, dependencies=command.changes["dependencies"])
    kept = [each for each in job.spec.dependencies if each.kind in command.kept_dependencies]
    size_limits.DEPENDENCIES.check(len(kept) + len(given.dependencies), "the list of dependencies")
    tables.dependencies.check(given)
    tables.dependencies.check_circle(job, given)
    return *kept, *given.dependencies


def _notes_on_dependencies(job: Job, had_ended: bool, cancelled_before: int) -> list[str]:
    if had_ended:
        return [f"job {job.id} has ended; `rota requeue {job.id}` queues it again"]
    if job.tasks.counts[State.CANCELLED] > cancelled_before and job.progress.cancel_cause:
        which = "is" if job.spec.array is None else "has tasks that are"
        return [f"job {job.id} {which} now cancelled: {job.progress.cancel_cause.message}"]
    return []
