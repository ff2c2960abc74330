"""Turns a checked request into the spec and the launch of a job, for the state machine."""

import os
from collections.abc import Mapping
from io import BytesIO
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from rota.api.job_kinds import kinds_of
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.jobs import sweeps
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
from rota.model.users import Caller
from rota.protocol import requests
from rota.protocol.options.combining import check_combination
from rota.protocol.options.job_fields import changes_for
from rota.protocol.options.table import ALL_OPTIONS
from rota.protocol.request_parts import DialectFields, NewLaunch

_encode = msgpack.Encoder().encode
_DEFAULTS = {name: option.default for name, option in ALL_OPTIONS.items()}


def submit_command(
    job: requests.JobFields, payload: bytes, caller: Caller, host: str, key: bytes = b""
) -> Submit:
    """`host` is the submitter's host, and `key` is their public key there, for `--encrypt`."""
    check_combination(job.options, is_interactive=job.terminal is not None)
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
        manner=None if dialect is None else _manner(dialect),
        start_at=None if defer is None else max(defer - options["defer_lead"], 0),
        kinds=kinds_of(job, options, host, key),
    )
    spec = with_changes(spec, changes_for(job.options))
    return Submit(caller, spec, blobs, options["hold"], options["now"], job.must_fit)


def replace_dependencies(command: Alter, request: requests.Alter, spec: JobSpec) -> None:
    """Replaces the job's dependencies of the kinds that the request names, and keeps the rest."""
    given = request.dependencies
    kept = [each for each in spec.dependencies if each.kind.value not in given]
    new = [
        Dependency(DependencyKind(kind), target)
        for kind, targets in given.items()
        for target in targets
    ]
    size_limits.DEPENDENCIES.check(len(kept) + len(new), "the list of dependencies")
    command.changes["dependencies"] = (*kept, *new)


def replace_launch(command: Alter, new: NewLaunch, spec: JobSpec, launch: Launch) -> None:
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
    command.changes["manner"] = _manner(new.dialect)
    if new.dialect.notify != spec.limits.notify:
        command.changes["limits.notify"] = new.dialect.notify


def replace_script(command: Alter, interpreter: list[bytes], script: bytes, launch: Launch) -> None:
    if launch.script is None:
        raise Invalid("a job that was submitted with no script cannot be given one")
    size_limits.SCRIPT.check(len(script), "the script")
    size_limits.check_command(map(len, interpreter), {})
    launch = replace(launch, script=_keep(script, command.blobs), interpreter=tuple(interpreter))
    command.changes["launch"] = _keep(_encode(launch), command.blobs)


def _launch(
    job: requests.JobFields, options: Mapping[str, Any], payload: bytes, blobs: dict[bytes, bytes]
) -> Launch:
    sweep = tuple((name.decode(), values) for name, values in options["sweep"])
    if sweep:
        size_limits.SWEEP.check(size := sweeps.task_count(sweep), "the sweep")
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
        snapshot=job.snapshot,
        is_native=job.is_native,
        filled_variables=tuple(job.filled_variables),
    )


def _keep(content: bytes, blobs: dict[bytes, bytes]) -> bytes:
    """Adds the content to the blobs that go into the store, and returns its digest."""
    blobs[name := digest(content)] = content
    return name


def _dependencies(options: Mapping[str, Any]) -> tuple[Dependency, ...]:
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


def _check_command_size(job: requests.JobFields, longest_values: dict[str, bytes]) -> None:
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
    return replace(
        launch,
        dialect=dialect.name,
        origin=dialect.origin,
        variables=dialect.variables,
        stdin=dialect.stdin,
    )


def _manner(dialect: DialectFields) -> RerunAndMail:
    mail_to = tuple(dialect.mail_to) if dialect.mail_on else ()
    return RerunAndMail(dialect.rerunnable, dialect.mail_on, mail_to)
