"""Checked requests as commands for the state machine."""

import os
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from msgspec import msgpack
from msgspec.structs import asdict, replace

from rota.config.job_options import Alterable, Extras, flag
from rota.config.kind_options import kinds_of
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.jobs import sweeps
from rota.model.jobs.ids import TaskIds
from rota.model.jobs.job import After, Dependency, JobSpec, Manner, Request, Resources, Target
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.limits import Limits
from rota.model.messages.events import Alter, Reserve, Submit
from rota.model.units import check_memory
from rota.model.users import Caller
from rota.protocol.requests import AlterRequest, ReserveRequest, SubmitRequest, SuitableRequest

_encode = msgpack.Encoder().encode

# The options whose fields have other names.
_FIELDS = {
    "time": "time_limit",
    "at": "start_at",
    "resource": "wants",
    "prefer": "prefers",
    "host": "hosts",
    "exclude_host": "excluded_hosts",
    "hosts": "host_count",
    "pe": "environment",
}
_RESERVABLE = {
    "name", "at", "time", "cpus", "gpus", "gpu_type", "memory", "slot_memory", "hosts", "pe",
    "queue", "resource", "host", "exclude_host", "project",
}  # fmt: skip


def submission(
    request: SubmitRequest, payload: bytes, caller: Caller, host: str, key: bytes = b""
) -> Submit:
    """`host` is the submitter's, and `key` their public key there."""
    options = request.options
    dependencies = tuple(
        Dependency(kind, target)
        for kind in After
        for target in dict.fromkeys(getattr(options, kind.value))
    )
    size_limits.DEPENDENCIES.check(len(dependencies), "the list of dependencies")
    if options.now and (options.hold or options.at or options.max_running or dependencies):
        raise Invalid("--now cannot go with --hold, --at, --max-running or a dependency")
    if options.max_running and options.array is None:
        raise Invalid("--max-running caps the tasks of an array, so it needs --array")

    if options.sweep:
        size_limits.SWEEP.check(size := sweeps.size(options.sweep), "the sweep")
        if options.array != str(TaskIds.parse(f"1-{size}")):
            raise Invalid("a sweep needs an array with a task for each combination")

    script, attachments = _split(payload, request.attachments)
    _check_words(request)
    blobs: dict[bytes, bytes] = {}

    def keep(content: bytes) -> bytes:
        name = digest(content)
        blobs[name] = content
        return name

    launch = Launch(
        command=tuple(request.command),
        cwd=request.cwd,
        environment=keep(_encode(dict(sorted(request.environment.items())))),
        umask=request.umask,
        stdout=options.stdout if request.terminal is None else b"/dev/null",
        stderr=options.stderr,
        script=keep(script) if request.interpreter else None,
        interpreter=tuple(request.interpreter),
        attachments={name: keep(content) for name, content in attachments.items()},
        sweep=tuple((name, tuple(values)) for name, values in options.sweep),
        snapshot=request.snapshot,
        is_native=request.is_native,
        filled_variables=tuple(request.filled_variables),
    )
    extras = request.gridengine
    spec = JobSpec(
        user=caller.user,
        name=os.path.basename(request.command[0]).decode(errors="replace"),
        launch=keep(_encode(_with_extras(launch, extras))),
        limits=Limits(bind=options.bind, notify=extras is not None and extras.notify),
        array=options.array,
        dependencies=dependencies,
        manner=None if extras is None else _manner(extras),
        start_at=None if options.defer is None else max(options.defer - options.defer_lead, 0),
        kinds=kinds_of(request, host, key),
    )
    return Submit(
        caller, changed(spec, _given(options)), blobs, options.hold, options.now, request.must_fit
    )


def _split(payload: bytes, sizes: Mapping[str, int]) -> tuple[bytes, dict[str, bytes]]:
    total = sum(sizes.values())
    size_limits.ATTACHMENTS.check(total, "the job's code and data")
    size_limits.RUNTIME_ENV.check(sizes.get("runtime_env", 0), "the runtime environment")
    size_limits.SCRIPT.check(len(payload) - total, "the script")
    if total > len(payload):
        raise Invalid("the request has less data than its attachments need")
    file = BytesIO(payload)
    return file.read(len(payload) - total), {name: file.read(size) for name, size in sizes.items()}


def _check_words(request: SubmitRequest) -> None:
    """As they will be for the task of a sweep that has the longest values."""
    longest = {name: max(values, key=len) for name, values in request.options.sweep}
    variables = request.environment | (request.gridengine.variables if request.gridengine else {})
    variables |= {sweeps.variable(name): value for name, value in longest.items()}
    words = [*request.command, *request.interpreter]
    size_limits.check_command(map(len, words), variables)
    if longest:
        size_limits.check_command(sweeps.lengths(words, longest), variables)


def alteration(request: AlterRequest, targets: list[Target], caller: Caller) -> Alter:
    given = _given(request.options)
    if not (
        given or request.first or request.launch or request.dependencies or request.interpreter
    ):
        raise Invalid("nothing to alter; give an option such as --priority or --time")
    return _sorted_into(Alter(caller, targets, request.first, must_fit=request.must_fit), given)


def add_relaunch(command: Alter, request: AlterRequest, spec: JobSpec, launch: Launch) -> None:
    """The parts of a change that build on the one job as it is."""
    if request.dependencies:
        kept = [each for each in spec.dependencies if each.kind.value not in request.dependencies]
        given = request.dependencies.items()
        command.spec["dependencies"] = (
            *kept,
            *(Dependency(After(kind), each) for kind, ids in given for each in ids),
        )
        size_limits.DEPENDENCIES.check(
            len(command.spec["dependencies"]), "the list of dependencies"
        )
    if (new := request.launch) is not None:
        size_limits.check_command(
            map(len, [*new.command, *new.interpreter]), new.gridengine.variables
        )
        paths = {"cwd": new.cwd, "stdout": new.stdout, "stderr": new.stderr}
        launch = replace(
            launch, command=tuple(new.command), interpreter=tuple(new.interpreter), **paths
        )
        content = _encode(_with_extras(launch, new.gridengine))
        command.blobs[digest(content)] = content
        command.spec.update(launch=digest(content), manner=_manner(new.gridengine))
        if new.gridengine.notify != spec.limits.notify:
            command.limits["notify"] = new.gridengine.notify


def add_script(command: Alter, interpreter: list[bytes], script: bytes, launch: Launch) -> None:
    if launch.script is None:
        raise Invalid("a job that was submitted with no script cannot be given one")
    size_limits.SCRIPT.check(len(script), "the script")
    size_limits.check_command(map(len, interpreter), {})
    content = _encode(replace(launch, script=digest(script), interpreter=tuple(interpreter)))
    command.blobs.update({digest(script): script, digest(content): content})
    command.spec["launch"] = digest(content)


def _with_extras(launch: Launch, extras: Extras | None) -> Launch:
    if extras is None:
        return launch
    return replace(launch, origin=extras.origin, variables=extras.variables, stdin=extras.stdin)


def _manner(extras: Extras) -> Manner:
    return Manner(
        extras.rerunnable, extras.mail_on, tuple(extras.mail_to) if extras.mail_on else ()
    )


def probes(request: SuitableRequest, caller: Caller, queues: str) -> list[JobSpec]:
    """A job for each user that is named, or for the caller."""
    given = {"queue": queues, "time": 1e-3, "cpu_time": 1e-3, "memory": 1} | _given(request.options)
    specs = [JobSpec(user, "", b"") for user in request.users] or [
        JobSpec(caller.user, "", b"", unix_groups=caller.unix_groups)
    ]
    return [changed(spec, given) for spec in specs]


def reservation(request: ReserveRequest, caller: Caller) -> Reserve:
    given = _given(request.options)
    if given.get("time") is None:
        raise Invalid("say for how long, with --time")
    for option in sorted(given.keys() - _RESERVABLE):
        raise Invalid(f"{flag(option)} has no meaning for a reservation")
    spec = changed(JobSpec(caller.user, "", b""), given)
    return Reserve(caller, spec, tuple(request.users), tuple(request.excluded_users))


def changed(spec: JobSpec, options: Mapping[str, Any]) -> JobSpec:
    return _sorted_into(Alter(Caller(spec.user), []), options).applied_to(spec)


def options_of(spec: JobSpec) -> dict[str, Any]:
    request = spec.request
    fields = asdict(spec) | asdict(spec.limits) | asdict(request) | asdict(request.resources)
    options = {name: fields.get(_FIELDS.get(name, name)) for name in Alterable.model_fields}
    return options | {
        "resource": dict(request.wants),
        "prefer": dict(request.prefers),
        "host": list(request.hosts),
        "exclude_host": list(request.excluded_hosts),
        "slots": request.most_slots and (request.resources.cpus, request.most_slots),
    }


def _given(options: Alterable) -> dict[str, Any]:
    for amount in (options.memory, options.slot_memory, options.soft_memory):
        check_memory(amount or 0)
    return {
        name: getattr(options, name)
        for name in options.model_fields_set
        if name in Alterable.model_fields
    }


def _sorted_into(command: Alter, options: Mapping[str, Any]) -> Alter:
    if options.get("name", "") is None:
        raise Invalid("a job needs a name")
    if options.get("slots") and "cpus" in options:
        raise Invalid("--slots takes the place of --cpus; give one of them")
    if "cpus" in options:
        command.request["most_slots"] = None

    for option, value in options.items():
        name = _FIELDS.get(option, option)
        value = tuple(value) if isinstance(value, list) else value
        if name == "slots":
            command.request["most_slots"] = value[1] if value and value[1] > value[0] else None
            command.resources.update({"cpus": value[0]} if value else {})
        elif name in Resources.__struct_fields__:
            command.resources[name] = value
        elif name in Request.__struct_fields__:
            command.request[name] = (value or None) if name == "reservation" else value
        elif name in Limits.__struct_fields__:
            command.limits[name] = value
        else:
            command.spec[name] = value
    return command
