"""Changing what a job asks for. The change holds for tasks that have not started."""

from msgspec.structs import replace

from rota.model.attempts import Intent
from rota.model.errors import Refused
from rota.model.events import Alter, Answer
from rota.model.jobs import Job, JobSpec, Target
from rota.model.states import QUEUED, State
from rota.model.units import Moment, plural
from rota.state.admission import check
from rota.state.tables import Tables

_MEANINGFUL_WHILE_RUNNING = {"name", "project", "retries"}


def alter(tables: Tables, command: Alter, now: Moment) -> Answer:
    # Check every job first, so that a refusal changes nothing.
    answer = Answer()
    altered = []
    for target in command.targets:
        if _is_too_late(tables, tables.jobs[target.job], command):
            answer.unaffected.append(
                f"job {target.job} has started, so only its name, project and retries can change; "
                "to change more, cancel it, alter it and requeue it"
            )
        else:
            altered.append(_altered(tables, target, command))

    for job, spec in altered:
        tables.jobs.respecify(job, spec)
        answer.changed[str(job.id)] = job.tasks.size
        if "start_at" in command.spec:
            tables.jobs.move_all(job, job.whole, {State.PENDING}, State.WAITING, now)
            tables.gates.watch(job, now)

        for attempt in tables.attempts.of_job(job):
            if attempt.started_at is None:
                tables.attempts.recall(attempt)
                answer.awaiting.append(attempt.id)
        if (running := job.tasks.counts[State.RUNNING]) and (
            command.request or command.resources or command.limits
        ):
            note = f"job {job.id}: the change leaves out {plural(running, 'running task')}"
            answer.notes.append(note)
    return answer


def _is_too_late(tables: Tables, job: Job, command: Alter) -> bool:
    if {
        *command.spec,
        *command.request,
        *command.resources,
        *command.limits,
    } <= _MEANINGFUL_WHILE_RUNNING:
        return False
    if job.ended or any(job.tasks.counts[state] for state in (*QUEUED, State.AHEAD)):
        return False
    return all(attempt.intent is Intent.NONE for attempt in tables.attempts.of_job(job))


def _altered(tables: Tables, target: Target, command: Alter) -> tuple[Job, JobSpec]:
    job = tables.jobs[target.job]
    if target.tasks is not None:
        raise Refused(f"the tasks of an array are altered together: write {job.id}, not {target}")
    if "max_running" in command.spec and job.spec.array is None:
        raise Refused(f"--max-running is for arrays, and job {job.id} is not one")

    resources = replace(job.spec.request.resources, **command.resources)
    request = replace(job.spec.request, resources=resources, **command.request)
    given = {
        name.removesuffix("_limit")
        for name in {*command.resources, *command.request, *command.limits}
    }
    defaulted = tuple(name for name in job.spec.limits.defaulted if name not in given)
    limits = replace(job.spec.limits, defaulted=defaulted, **command.limits)
    spec = replace(job.spec, request=request, limits=limits, **command.spec)
    check(tables, spec, must_fit=bool(command.resources) and job.state is not State.HELD)
    return job, spec
