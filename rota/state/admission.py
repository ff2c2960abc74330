"""Taking a new job, or refusing it."""

import math

from msgspec.structs import asdict, replace

from rota.model.errors import Refused, suggestion
from rota.model.events import Answer, Submit
from rota.model.jobs import JobSpec, Request
from rota.model.settings import DEFAULT_QUEUE, QueueSettings
from rota.model.states import State
from rota.model.units import Moment, format_duration, format_size, plural
from rota.state import permission
from rota.state.cycle import Cycle
from rota.state.tables import Tables


def submit(tables: Tables, command: Submit, now: Moment) -> Answer:
    answer = Answer(notes=permission.notes_on(tables, asdict(command.spec)))
    spec = permission.admit_user(tables, command.caller, command.spec)
    spec = permission.cap_array(tables, with_defaults(tables, spec), answer.notes)
    check(tables, spec, must_fit=command.must_fit and not command.hold)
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

    answer.job = job.id
    if job.ended and job.progress.cause is not None:
        answer.notes.append(f"job {job.id} is cancelled: {job.progress.cause.message}")
    return answer


def with_defaults(tables: Tables, spec: JobSpec) -> JobSpec:
    """Give a job its queue, and that queue's limits where it names none."""
    queues, request = tables.settings.queues, spec.request
    name = request.queue or (DEFAULT_QUEUE if DEFAULT_QUEUE in queues else next(iter(queues)))
    queue = queues.get(name, QueueSettings())
    given_and_default = {
        "time": (request.time_limit, queue.default_time),
        "cpu_time": (spec.limits.cpu_time, queue.default_cpu_time),
        "memory": (request.resources.memory, queue.default_memory),
    }
    defaulted = tuple(
        key for key, (given, default) in given_and_default.items() if default and not given
    )
    if not defaulted:
        return replace(spec, request=replace(request, queue=name))

    resources = replace(
        request.resources, memory=request.resources.memory or queue.default_memory or 0
    )
    request = Request(resources, request.time_limit or queue.default_time, name)
    limits = replace(
        spec.limits, cpu_time=spec.limits.cpu_time or queue.default_cpu_time, defaulted=defaulted
    )
    return replace(spec, request=request, limits=limits)


def check(tables: Tables, spec: JobSpec, *, must_fit: bool) -> None:
    request = spec.request
    if request.queue not in tables.settings.queues:
        hint = suggestion(request.queue, tables.settings.queues)
        raise Refused(f'there is no queue "{request.queue}"{hint}')
    _check_limits(spec)
    if must_fit and (cause := tables.hosts.never_fits(request.resources)):
        raise Refused(
            f"no host could ever run this job: {cause.message}. "
            "Ask for less, or hold the job (--hold) until such a host joins"
        )


def _check_limits(spec: JobSpec) -> None:
    """Refuse an option that could never have an effect."""
    limits, time_limit, resources = spec.limits, spec.request.time_limit, spec.request.resources
    for option, soft, hard in (
        ("time", limits.soft_time, time_limit),
        ("cpu-time", limits.soft_cpu_time, limits.cpu_time),
        ("memory", limits.soft_memory, resources.memory),
    ):
        if soft and hard and soft >= hard:
            shown = format_size(hard) if option == "memory" else format_duration(hard, exact=True)
            whose = "the queue's default" if option.replace("-", "_") in limits.defaulted else "the"
            raise Refused(f"--soft-{option} must be less than {whose} --{option} of {shown}")
    if limits.signal is not None and limits.signal[1] >= (time_limit or 0):
        before = format_duration(limits.signal[1], exact=True)
        needed = "a longer --time" if time_limit else "a --time"
        raise Refused(f"--signal warns {before} before the time limit, so it needs {needed}")
    if resources.gpu_type and not resources.gpus:
        raise Refused("--gpu-type needs --gpus")


def _check_room(tables: Tables, spec: JobSpec, now: Moment) -> None:
    if tables.closed:
        raise Refused("the job cannot start now: the cluster is stopping")

    Cycle(tables, now).run()  # jobs that were here first get their turn first
    if cause := tables.why_held_back(spec.request.queue):
        raise Refused(f"the job cannot start now: {cause.message}")
    running = tables.jobs.backlog.owners.user_running(spec.user)
    user_cap = tables.settings.caps.running_per_user or math.inf
    if running + spec.size > user_cap or spec.size > (spec.max_running or spec.size):
        raise Refused("the job cannot start now: it would pass a cap on running tasks")

    need = spec.request.resources
    room = tables.hosts.room_for(need)
    if room < spec.size:
        cause = tables.hosts.refusal(need)
        why = cause.message if cause else f"there is room for {plural(room, 'task')} of {spec.size}"
        raise Refused(f"the job cannot start now: {why}")
