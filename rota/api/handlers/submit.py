"""Handles the requests that make new jobs."""

from io import BytesIO

from msgspec.structs import asdict, replace

from rota.api import job_builder, remote_jobs
from rota.api.context import Context
from rota.model.errors import Invalid
from rota.model.jobs.kinds import RemoteFolder
from rota.model.messages.events import Submit
from rota.protocol import framing, replies, requests
from rota.store import row_decoding


@requests.Submit.handler
async def submit(request: requests.Submit, context: Context) -> replies.Change:
    return await context.apply(request.token, await _command_for(request, context.payload, context))


@requests.DryRun.handler
async def dry_run(request: requests.DryRun, context: Context) -> replies.DryRun:
    host = context.services.host
    is_staged = request.remote is not None and request.remote.snapshot is not None
    remote = RemoteFolder(b"", request.cwd, request.cwd, 0.0) if is_staged else None
    command = job_builder.submit_command(
        request, context.payload, context.caller, host, b"", remote
    )
    why, notes = await context.scheduler.dry_run(command)
    return replies.DryRun(id=None, state=None, notes=notes, **asdict(why))


@requests.SubmitMany.handler
async def submit_many(request: requests.SubmitMany, context: Context) -> replies.SubmittedMany:
    if len(request.sizes) != len(request.jobs) or sum(request.sizes) != len(context.payload):
        raise Invalid("sizes: expected one for each job, adding up to the size of the payload")
    payloads = BytesIO(context.payload)
    commands = {
        f"{request.token}/{job.token}": await _command_for(job, payloads.read(size), context)
        for job, size in zip(request.jobs, request.sizes, strict=True)
    }
    answers, refusal = await context.scheduler.submit_many(commands)
    taken = [replies.Submitted(str(answer.job), answer.notes) for answer in answers]
    return replies.SubmittedMany(taken, None if refusal is None else framing.encode_error(refusal))


@requests.Copy.handler
async def copy(request: requests.Copy, context: Context) -> replies.Change:
    original, _ = await context.store.read(row_decoding.read_spec_and_launch, request.id.job)
    spec = replace(original, user=context.caller.user, arrival_rank=None)
    if original.user != spec.user:  # Its owner did not ask to be told of somebody else's job.
        spec = replace(spec, notify=())
    command = Submit(
        context.caller, spec, hold=request.hold, must_fit=False, copy_of=request.id.job
    )
    return await context.apply(request.token, command)


async def _command_for(job: requests.JobFields, payload: bytes, context: Context) -> Submit:
    job, remote = await remote_jobs.localize(job, context)
    services, caller = context.services, context.caller
    key = services.staging_workers.public_key(caller.user) if job.options.get("encrypt") else b""
    host = services.host if remote is None else services.deployment.head
    return job_builder.submit_command(job, payload, caller, host, key, remote)
