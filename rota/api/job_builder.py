"""Turns a checked request into the spec and the launch of a job, for the state machine."""

import os
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from rota.model import size_limits
from rota.model.errors import Invalid, Refused
from rota.model.files import staged_paths
from rota.model.files.staged_paths import for_display
from rota.model.jobs import kinds, sweeps
from rota.model.jobs.ids import TaskIds, parse_id
from rota.model.jobs.job import (
    Dependency,
    DependencyKind,
    JobSpec,
    RerunAndMail,
    Target,
    with_changes,
)
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.limits import Limits
from rota.model.messages.events import Alter, Submit
from rota.model.units import format_size
from rota.model.users import Caller
from rota.protocol.options.combining import check_combination
from rota.protocol.options.job_fields import changes_for, changes_for_ranks
from rota.protocol.options.table import ALL_OPTIONS, flag
from rota.protocol.requests import JobFields
from rota.protocol.shared_request_fields import DialectFields, NewLaunch

_Options = Mapping[str, Any]  # It has a value for every option.

_PLAIN = kinds.Kinds()
_LEAST_MEMORY = {"stage_in": 96 << 20, "stage_out": 96 << 20, "vm": 144 << 20}
_encode = msgpack.Encoder().encode
_DEFAULTS = {name: option.default for name, option in ALL_OPTIONS.items()}


def submit_command(
    job: JobFields,
    payload: bytes,
    caller: Caller,
    host: str,
    key: bytes = b"",
    remote: kinds.RemoteFolder | None = None,
) -> Submit:
    """`host` is the submitter's host, and `key` is their public key there, for `--encrypt`."""
    check_combination(
        job.options, is_interactive=job.terminal is not None, is_staged=remote is not None
    )
    options = _DEFAULTS | {name: value for name, value in job.options.items() if value is not None}
    blobs: dict[bytes, bytes] = {}
    launch = _launch(job, options, payload, blobs)

    dialect, defer = job.dialect, options["defer"]
    spec = JobSpec(
        user=caller.user,
        name=os.path.basename(job.command[0]).decode(errors="replace"),
        launch=_keep(_encode(_with_dialect(launch, dialect)), blobs),
        limits=Limits(notify=dialect is not None and dialect.notify),
        dependencies=_dependencies(options),
        rerun_and_mail=None if dialect is None else _rerun_and_mail(dialect),
        start_at=None if defer is None else max(defer - options["defer_lead"], 0),
        kinds=_kinds(job, options, _staging(options, host, key, remote)),
        reserves_task_numbers=bool(dialect and dialect.reserves_task_numbers and options["array"]),
    )
    spec = with_changes(spec, changes_for(job.options) | changes_for_ranks(options))
    return Submit(caller, spec, blobs, options["hold"], options["now"], job.must_fit)


def replace_dependencies(command: Alter, given: Mapping[Any, list[Target]]) -> None:
    """Replaces the jobs' dependencies of the kinds that are given, and keeps the rest."""
    command.kept_dependencies.update(kind for kind in DependencyKind if kind.value not in given)
    command.changes["dependencies"] = tuple(
        Dependency(kind, target)
        for kind in DependencyKind
        for target in dict.fromkeys(given.get(kind.value, ()))
    )


def replace_launch(command: Alter, new: NewLaunch, spec: JobSpec, launch: Launch) -> None:
    if spec.remote_folder is not None:
        raise Refused("the job's folder came from another machine, so only `rota alter` changes it")
    size_limits.check_command(map(len, [*new.command, *new.interpreter]), new.dialect.variables)
    launch = replace(
        launch,
        command=tuple(new.command),
        interpreter=tuple(new.interpreter),
        cwd=new.cwd,
        stdout=new.stdout,
        stderr=new.stderr,
    )
    command.changes["launch"] = _keep(_encode(_with_dialect(launch, new.dialect)), command.blobs)
    command.changes["rerun_and_mail"] = _rerun_and_mail(new.dialect)
    if new.dialect.notify != spec.limits.notify:
        command.changes["limits.notify"] = new.dialect.notify


def replace_script(command: Alter, interpreter: list[bytes], script: bytes, launch: Launch) -> None:
    if launch.script is None:
        raise Invalid("a job that was submitted with no script cannot be given one")
    size_limits.SCRIPT.check(len(script), "the script")
    size_limits.check_command(map(len, interpreter), {})
    launch = replace(launch, script=_keep(script, command.blobs), interpreter=tuple(interpreter))
    command.changes["launch"] = _keep(_encode(launch), command.blobs)


def _launch(job: JobFields, options: _Options, payload: bytes, blobs: dict[bytes, bytes]) -> Launch:
    sweep = tuple((name.decode(), values) for name, values in options["sweep"])
    columns = options["table_columns"]
    if columns > len(sweep) or len({len(values) for _, values in sweep[:columns]}) > 1:
        raise Invalid("the columns of a table must be names of the sweep, with equally many values")
    if sweep:
        size_limits.SWEEP.check(size := sweeps.task_count(sweep, columns), "the sweep")
        if options["array"] != str(TaskIds.parse(f"1-{size}")):
            raise Invalid("a sweep needs an array with a task for each combination")
    script, attachments = _split_payload(payload, job.attachments)
    _check_command_size(job, {name: max(values, key=len) for name, values in sweep})
    return Launch(
        command=tuple(job.command),
        cwd=job.cwd,
        environment=_keep(_encode(dict(sorted(job.environment.items()))), blobs),
        umask=job.umask,
        stdout=options["stdout"] if job.terminal is None else b"/dev/null",
        stderr=options["stderr"],
        script=_keep(script, blobs) if job.interpreter else None,
        interpreter=tuple(job.interpreter),
        attachments={name: _keep(content, blobs) for name, content in attachments.items()},
        sweep=sweep,
        table_columns=columns,
        snapshot=job.snapshot,
        is_native=job.is_native,
        filled_variables=tuple(job.filled_variables),
    )


def _keep(content: bytes, blobs: dict[bytes, bytes]) -> bytes:
    """Adds the content to the blobs that go into the store, and returns its digest."""
    blobs[name := digest(content)] = content
    return name


def _dependencies(options: _Options) -> tuple[Dependency, ...]:
    found = tuple(
        Dependency(kind, target)
        for kind in DependencyKind
        for target in dict.fromkeys(Target(*parse_id(text)) for text in options[kind.value])
    )
    size_limits.DEPENDENCIES.check(len(found), "the list of dependencies")
    return found


def _split_payload(payload: bytes, sizes: Mapping[str, int]) -> tuple[bytes, dict[str, bytes]]:
    """Returns the script and the attachments."""
    total = sum(sizes.values())
    size_limits.ATTACHMENTS.check(total, "the job's code and data")
    size_limits.RUNTIME_ENV.check(sizes.get("runtime_env", 0), "the runtime environment")
    size_limits.SCRIPT.check(len(payload) - total, "the script")
    if total > len(payload):
        raise Invalid("the request has less data than its attachments need")
    file = BytesIO(payload)
    return file.read(len(payload) - total), {name: file.read(size) for name, size in sizes.items()}


def _check_command_size(job: JobFields, longest_values: dict[str, bytes]) -> None:
    """Checks the command as it will be for the task of a sweep that has the longest values."""
    variables = job.environment | (job.dialect.variables if job.dialect else {})
    variables |= {sweeps.variable_name(name): value for name, value in longest_values.items()}
    words = [*job.command, *job.interpreter]
    size_limits.check_command(map(len, words), variables)
    if longest_values:
        size_limits.check_command(sweeps.command_lengths(words, longest_values), variables)


def _with_dialect(launch: Launch, dialect: DialectFields | None) -> Launch:
    if dialect is None:
        return launch
    launch = replace(launch, dialect=dialect.name, origin=dialect.origin)
    return replace(launch, variables=dialect.variables, stdin=dialect.stdin)


def _rerun_and_mail(dialect: DialectFields) -> RerunAndMail:
    mail_to = tuple(dialect.mail_to) if dialect.mail_on else ()
    return RerunAndMail(dialect.rerunnable, dialect.mail_on, mail_to, dialect.has_error_state)


def _kinds(job: JobFields, options: _Options, staging: kinds.Staging | None) -> kinds.Kinds | None:
    """Returns None for a plain command."""
    for name, least in _LEAST_MEMORY.items():
        if options[name] and 0 < (options["memory"] or 0) < least:
            raise Invalid(f"{flag(name)} needs --memory {format_size(least)} or more")
    if staging and staging.remote and 0 < (options["memory"] or 0) < _LEAST_MEMORY["stage_in"]:
        least_size = format_size(_LEAST_MEMORY["stage_in"])
        raise Invalid(f"a job whose folder is sent with it needs --memory {least_size} or more")
    defer, terminal = options["defer"], job.terminal
    found = kinds.Kinds(
        deferral=None if defer is None else kinds.Deferral(defer, options["defer_window"]),
        staging=staging,
        checkpoint=kinds.Checkpointing(options["checkpoint"]) if options["checkpoint"] else None,
        java=kinds.Java(options["class_path"]) if options["java"] else None,
        vm=kinds.VirtualMachine(options["vm"]) if options["vm"] else None,
        container=kinds.Container(options["container"]) if options["container"] else None,
        tool=kinds.Tool(options["tool"], options["tool_first"]) if options["tool"] else None,
        terminal=None if terminal is None else kinds.Terminal(terminal.channel, terminal.size),
        each_host=options["each_host"],
        ray=kinds.JobRay(job.makes_log_folder) if options["ray"] else None,
    )
    return None if found == _PLAIN else found


def _staging(
    options: _Options, host: str, key: bytes, remote: kinds.RemoteFolder | None
) -> kinds.Staging | None:
    if not options["stage_in"] and not options["stage_out"] and remote is None:
        return None
    sources: dict[bytes, bytes] = {} if remote is None else {b".": b"."}
    for source, name in map(staged_paths.parse_input, options["stage_in"]):
        other = sources.setdefault(name, source)
        if other.strip(b"./") != source.strip(b"./") or (b".." in other) != (b".." in source):
            both = f"{for_display(other)} and {for_display(source)}"
            raise Invalid(f"--stage-in: {both} would both be called {for_display(name)}")
    inputs = tuple((source, name) for name, source in sources.items())
    outputs = tuple(dict.fromkeys(map(staged_paths.parse_output, options["stage_out"])))
    patterns = tuple(map(staged_paths.parse_encrypt_pattern, options["encrypt"]))
    return kinds.Staging(host, inputs, outputs, patterns, key, remote)
