"""Admits a new job, or refuses it."""

from functools import partial

from rota.model.errors import Refused, did_you_mean
from rota.model.jobs.job import Cause, Job, JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.jobs.states import State
from rota.model.messages.events import Alter, Answer, Submit
from rota.model.units import Moment, format_duration, format_moment, format_size
from rota.model.views.explanations import CycleStats, Why
from rota.policies.placement.slot_allocation import Allocation
from rota.state import audit_log
from rota.state.attempts import larger_retries
from rota.state.explain import dry_run, guarantee_reasons
from rota.state.explain.why import why
from rota.state.jobs import kind_requirements, notify_targets, permissions, queue_selection
from rota.state.jobs.resource_checks import check_resources, unknown_gpu_types
from rota.state.reservations import admission
from rota.state.scheduling.cycle import Cycle
from rota.state.scheduling.dispatch import Dispatcher
from rota.state.tables import Tables


def submit(tables: Tables, command: Submit, now: Moment) -> Answer:
    answer = Answer()
    original = None if command.copy_of is None else tables.jobs[command.copy_of]
    spec = admit(tables, command, answer.notes, now)
    allocations = _place_immediate(tables, command, spec, now) if command.immediate else []

    tables.hosts.note_request(spec)
    tables.outbox.changes.blobs.update(command.blobs)
    if command.hold or spec.has_conditions:
        job = tables.jobs.add(spec, State.HELD if command.hold else State.WAITING, now)
        tables.dependencies.watch(job, now)
    else:
        job = tables.jobs.add(spec, State.PENDING, now)
    for allocation in allocations:
        Dispatcher(tables, CycleStats(now), now).start_on(job, allocation)

    _record_if_privileged(tables, command, job, original, now)
    answer.job = job.id
    if job.progress.cause is not None and job.ended:
        answer.notes.append(f"job {job.id} is cancelled: {job.progress.cause.message}")
    return answer


def _record_if_privileged(
    tables: Tables, command: Submit, job: Job, original: Job | None, now: Moment
) -> None:
    """A new job gets an audit record only if nobody but an operator could have submitted it."""
    caller = command.caller
    options = permissions.operator_options(tables, caller, command.spec)
    if original is not None and original.spec.user != caller.user:
        action, subject = "copy", original
    elif options:
        action, subject = "submit", job
    else:
        return
    details = {"new_job": str(job.id)} | options
    audit_log.record(tables, caller, action, now, details, {str(subject.id): subject.spec.user})


def try_out(tables: Tables, command: Submit, now: Moment) -> tuple[Why, list[str]]:
    """Returns what would become of a job and what its submitter would be told. Keeps nothing."""
    notes: list[str] = []
    spec = admit(tables, command, notes, now)
    if command.immediate:
        dry_run.place_immediate(tables, spec, now)
    with dry_run.trial_job(tables, spec, now) as job:
        answer = why(tables, job, now)

    waits = []
    if command.hold:
        waits.append(Cause("held", "it would be held until it is released"))
    if spec.dependencies:
        others = ", ".join(str(each.target) for each in spec.dependencies)
        waits.append(Cause("dependency", f"it would first wait for job {others}"))
    if waits:
        answer.expected_start = None
    if spec.start_at is not None and spec.start_at > now:
        waits.append(Cause("start_time", f"it would wait until {format_moment(spec.start_at)}"))
        answer.expected_start = answer.expected_start and max(answer.expected_start, spec.start_at)
    answer.reasons[:0] = waits
    return answer, notes


def admit(tables: Tables, command: Submit, notes: list[str], now: Moment) -> JobSpec:
    if (refusal := permissions.queue_is_full(tables, command.spec.user)) is not None:
        raise Refused(refusal)
    spec = permissions.identify(tables, command.caller, command.spec)
    if spec.priority or spec.deadline or spec.job_share or spec.override_tickets:
        notes += permissions.notes_on(tables, partial(getattr, command.spec))
    spec = complete(tables, spec, command, notes, now)
    check_fit(tables, spec, notes, must_fit=command.must_fit and not command.hold)
    notes += guarantee_reasons.notes(tables, spec, now)
    tables.dependencies.check(spec)
    return spec


def complete(
    tables: Tables, spec: JobSpec, command: Submit | Alter, notes: list[str], now: Moment
) -> JobSpec:
    """Applies the submit hook, and fills in the job's queues and their default limits."""
    if (hook := tables.settings.jobs.submit_hook) is not None:
        tables.hook = tables.hook or tables.externals.load_hook(hook)
        given = spec
        spec, told = tables.hook(given, command.blobs)
        notify_targets.check(tables.settings, None, spec, given)
        notes += told
    check_resources(spec.request)
    spec = kind_requirements.complete(spec, tables.settings)
    spec = admission.enter(tables, spec, now)
    spec = queue_selection.route(tables, spec, insist=command.must_fit)
    if spec.limits.soft_time or spec.limits.soft_cpu_time or spec.limits.soft_memory:
        _check_soft_limits(spec)
    _check_options(spec)
    if spec.retry_memory or spec.retry_time:
        larger_retries.check_options(spec)
    return permissions.cap_array(tables, spec, notes)


def check_fit(tables: Tables, spec: JobSpec, notes: list[str], *, must_fit: bool) -> None:
    hosts, request = tables.hosts, spec.request
    if request.hosts or request.excluded_hosts:
        _check_host_names(tables, request, notes, must_fit=must_fit)
    if request.resources.gpu_type and "," in request.resources.gpu_type:
        notes += unknown_gpu_types(tables, request.resources.gpu_type)
    if cause := tables.launchable.never_fits(hosts.categories.of(spec)):
        advice = ". Ask for less, or hold the job (--hold) until such a host joins"
        is_size = cause.code in ("too_large", "no_hosts") and request.reservation is None
        unfit = f"no host could ever run this job: {cause.message}"
        if must_fit:
            raise Refused(unfit + advice if is_size else unfit)
        notes.append(unfit)


def _check_host_names(
    tables: Tables, request: ResourceRequest, notes: list[str], *, must_fit: bool
) -> None:
    known = [host.info.name for host in (*tables.hosts, *tables.launchable.hosts)]
    for pattern in (*request.hosts, *request.excluded_hosts):
        if not any(tables.hosts.classes.covers((pattern,), name) for name in known):
            unknown = f'there is no host "{pattern}"{did_you_mean(pattern, known)}'
            if must_fit and len(request.hosts) == 1 and pattern in request.hosts:
                raise Refused(unknown)
            notes.append(unknown)


def _check_soft_limits(spec: JobSpec) -> None:
    """Refuses a soft limit that a task could never reach."""
    limits, request, resources = spec.limits, spec.request, spec.request.resources
    for option, soft, hard in (
        ("time", limits.soft_time, request.time_limit),
        ("cpu-time", limits.soft_cpu_time, limits.cpu_time),
        ("memory", limits.soft_memory, resources.memory),
    ):
        if soft and hard and soft >= hard:
            shown = format_size(hard) if option == "memory" else format_duration(hard, exact=True)
            whose = "the queue's default" if option.replace("-", "_") in limits.defaulted else "the"
            raise Refused(f"--soft-{option} must be less than {whose} --{option} of {shown}")


def _check_options(spec: JobSpec) -> None:
    """Refuses an option that could never have an effect."""
    limits, request, resources = spec.limits, spec.request, spec.request.resources
    if limits.signal is not None and limits.signal[1] >= (request.time_limit or 0):
        before = format_duration(limits.signal[1], exact=True)
        needed = "a longer --time" if request.time_limit else "a --time"
        raise Refused(f"--signal warns {before} before the time limit, so it needs {needed}")
    if request.parallel_environment is None and request.most_slots is not None:
        raise Refused("a range of --slots needs a parallel environment, such as --pe mpi")
    if request.parallel_environment is not None and request.host_count > 1:
        raise Refused("--hosts cannot go with --pe, whose rule decides on the hosts")
    is_interactive = spec.kinds is not None and spec.kinds.terminal is not None
    if request.preemptible and (request.reservation or is_interactive):
        raise Refused("a job that is interactive or in a reservation cannot be --preemptible")
    if request.whole_hosts and (request.parallel_environment or request.reservation):
        raise Refused("an --exclusive job cannot have --pe or --reservation")
    if (ranks := request.ranks) is not None:
        on_each = -(-ranks.count // request.host_count) * ranks.cpus
        is_divided = request.parallel_environment or (ranks.is_spread and request.host_count > 1)
        if resources.cpus != on_each or is_divided or ranks.count < request.host_count:
            raise Refused("the job's CPUs and hosts follow from its ranks, so they cannot change")


def _place_immediate(
    tables: Tables, command: Submit, spec: JobSpec, now: Moment
) -> list[Allocation]:
    """Runs full cycles first, so that an immediate job does not pass the waiting ones."""
    while True:
        cycle = Cycle(tables, now)
        cycle.run()
        if not cycle.is_cut_short:
            return dry_run.place_immediate(tables, spec, now, explain=command.explains_refusal)
