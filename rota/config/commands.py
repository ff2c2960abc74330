"""Checked requests as commands for the state machine."""

import os

from msgspec import msgpack

from rota.config.requests import AlterRequest, SubmitRequest
from rota.model.errors import Invalid
from rota.model.events import Alter, Submit
from rota.model.jobs import After, Dependency, JobSpec, Request, Resources, Target
from rota.model.launch import Launch, digest
from rota.model.limits import Limits
from rota.model.people import Caller

_encode = msgpack.Encoder().encode


def submission(request: SubmitRequest, script: bytes, caller: Caller) -> Submit:
    options = request.options
    dependencies = tuple(
        Dependency(kind, target)
        for kind in After
        for target in dict.fromkeys(getattr(options, kind.value))
    )
    if options.now and (options.hold or options.at or options.max_running or dependencies):
        raise Invalid("--now cannot go with --hold, --at, --max-running or a dependency")
    if options.max_running and options.array is None:
        raise Invalid("--max-running caps the tasks of an array, so it needs --array")

    blobs: dict[bytes, bytes] = {}

    def keep(content: bytes) -> bytes:
        key = digest(content)
        blobs[key] = content
        return key

    launch = Launch(
        command=tuple(request.command),
        cwd=request.cwd,
        environment=keep(_encode(dict(sorted(request.environment.items())))),
        umask=request.umask,
        stdout=options.stdout,
        stderr=options.stderr,
        script=keep(script) if request.interpreter else None,
        interpreter=tuple(request.interpreter),
    )
    resources = Resources(options.cpus, options.memory, options.gpus, options.gpu_type)
    limits = Limits(**options.model_dump(include=set(Limits.__struct_fields__)))
    spec = JobSpec(
        user=caller.user,
        name=options.name or os.path.basename(request.command[0]).decode(errors="replace"),
        launch=keep(_encode(launch)),
        request=Request(resources, options.time, options.queue),
        limits=limits,
        project=options.project,
        priority=options.priority,
        job_share=options.job_share,
        override_tickets=options.override_tickets,
        deadline=options.deadline,
        array=options.array,
        max_running=options.max_running,
        retries=options.retries,
        start_at=options.at,
        dependencies=dependencies,
    )
    return Submit(caller, spec, blobs, options.hold, options.now, request.must_fit)


def alteration(request: AlterRequest, targets: list[Target], caller: Caller) -> Alter:
    options = request.options
    given = {name: getattr(options, name) for name in options.model_fields_set}
    if not given and not request.first:
        raise Invalid("nothing to alter; give an option such as --priority or --time")
    if given.get("name", "") is None:
        raise Invalid("a job needs a name")

    command = Alter(caller, targets, request.first)
    for option, value in given.items():
        name = {"time": "time_limit", "at": "start_at"}.get(option, option)
        if name in Resources.__struct_fields__:
            command.resources[name] = value
        elif name in Request.__struct_fields__:
            command.request[name] = value
        elif name in Limits.__struct_fields__:
            command.limits[name] = value
        else:
            command.spec[name] = value
    return command
