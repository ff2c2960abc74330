"""Taking a new job, or refusing it."""

from rota.model.errors import Refused, suggestion
from rota.model.events import Answer, Submit
from rota.model.jobs import DEFAULT_QUEUE, JobSpec, Request
from rota.model.states import State
from rota.model.units import Moment, plural
from rota.state.cycle import Cycle
from rota.state.tables import Tables


def submit(tables: Tables, command: Submit, now: Moment) -> Answer:
    spec = command.spec
    check_request(tables, spec.request, must_fit=command.must_fit and not command.hold)
    tables.gates.check(spec)
    if command.immediate:
        _check_room(tables, spec, now)

    tables.outbox.changes.blobs.update(command.blobs)
    job = tables.jobs.add(spec, State.HELD if command.hold else State.WAITING, now)
    tables.gates.watch(job, now)
    if command.immediate:
        cycle = Cycle(tables, now)
        for _ in range(spec.size):
            cycle.start(job)

    answer = Answer(job=job.id)
    if job.ended and job.progress.cause is not None:
        answer.notes.append(f"job {job.id} is cancelled: {job.progress.cause.message}")
    return answer


def check_request(tables: Tables, request: Request, *, must_fit: bool) -> None:
    if request.queue != DEFAULT_QUEUE:
        hint = suggestion(request.queue, [DEFAULT_QUEUE])
        raise Refused(f'there is no queue "{request.queue}"{hint}')
    if must_fit and (cause := tables.hosts.never_fits(request.resources)):
        raise Refused(
            f"no host could ever run this job: {cause.message}. "
            "Ask for less, or hold the job (--hold) until such a host joins"
        )


def _check_room(tables: Tables, spec: JobSpec, now: Moment) -> None:
    if tables.closed:
        raise Refused("the job cannot start now: the cluster is stopping")

    Cycle(tables, now).run()  # jobs that were here first get their turn first
    need = spec.request.resources
    room = tables.hosts.room_for(need)
    if room < spec.size:
        cause = tables.hosts.refusal(need)
        why = cause.message if cause else f"there is room for {plural(room, 'task')} of {spec.size}"
        raise Refused(f"the job cannot start now: {why}")
