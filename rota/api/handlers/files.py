"""Handles the requests that read a task's output or move its staged files."""

from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from rota.api.actor_interfaces import GatewayInterface
from rota.api.context import Context
from rota.api.staging.allowed_paths import allowed_paths
from rota.model.errors import NotFound, Unreachable
from rota.model.jobs.job import Target
from rota.model.messages.events import OutputsDelivered
from rota.model.units import Seconds
from rota.node.staging import protocol
from rota.node.staging.undelivered_outputs import next_position
from rota.protocol import replies, requests
from rota.protocol.read_log_chunk import Excerpt
from rota.store import row_decoding
from rota.store.queries import job_details, job_list, undelivered_outputs

_STAGING_TIMEOUT: Seconds = 150.0  # The last message of a transfer waits for the disk.


@requests.Output.handler
async def output(request: requests.Output, context: Context) -> replies.WithPayload[replies.Output]:
    owner, host, path = await context.store.read(job_details.output, request.id, request.stream)
    found: Excerpt | str = "the task has not started"
    if host is not None:
        found, actors = "the host does not answer", context.services.actors
        with suppress(Unreachable):
            if await actors.has_gateway(host):
                gateway = actors.gateway(host)
                found = await gateway.read_output(owner, path, request.position, request.since)
    if isinstance(found, str):
        problem = f"cannot read {path} on {host or 'its host'}: {found}"
        return replies.WithPayload(replies.Output(problem=problem), b"")
    content, position = found
    return replies.WithPayload(replies.Output(position), content)


@requests.StageFiles.handler
async def stage_files(request: requests.StageFiles, context: Context) -> replies.WithPayload[None]:
    gateway, owner, paths = await _submitters_side(request.id, request.attempt, context)
    return replies.WithPayload(None, await gateway.stage_files(owner, paths, context.payload))


@requests.OpenStream.handler
async def open_stream(request: requests.OpenStream, context: Context) -> replies.WithPayload[None]:
    gateway, owner, paths = await _submitters_side(request.id, request.attempt, context)
    access = await gateway.open_staging_stream(owner, paths, request.is_for_outputs)
    return replies.WithPayload(None, b"" if access is None else msgpack.encode(access))


async def _submitters_side(
    task: Target, attempt: int | None, context: Context
) -> tuple[GatewayInterface, str, protocol.AllowedPaths]:
    """Returns the gateway of the submitter's host, the job's owner, and what the task may touch."""
    spec, launch = await context.store.read(row_decoding.read_spec_and_launch, task.job)
    submit_host, paths = allowed_paths(task, spec, launch, context.services.host)
    if attempt is not None:
        latest, _ = await context.store.read(job_list.latest_attempt, task.job, spec.span(task))
        paths = replace(paths, is_superseded=latest > attempt)
    return context.services.actors.gateway(submit_host, _STAGING_TIMEOUT), spec.user, paths


@requests.DeliverOutputs.handler
async def deliver_outputs(request: requests.DeliverOutputs, context: Context) -> int | None:
    task = request.id
    spec, launch = await context.store.read(row_decoding.read_spec_and_launch, task.job)
    nothing = NotFound(f"job {task} has no outputs that wait to be delivered")
    task_host = await context.store.read(undelivered_outputs.host_with_outputs, task)
    if task_host is None or spec.kinds is None or spec.kinds.staging is None:
        raise nothing
    submit_host, paths = allowed_paths(task, spec, launch, task_host)

    async def send(host: str, message: bytes) -> protocol.Reply:
        gateway = context.services.actors.gateway(host, _STAGING_TIMEOUT)
        return protocol.unwrap_reply(await gateway.stage_files(spec.user, paths, message))

    kept = (await send(task_host, protocol.wrap(protocol.ReadUndelivered(request.position)))).kept
    if not kept:
        raise nothing
    message = protocol.unwrap(kept, protocol.Request | protocol.Outcome)
    if not isinstance(message, protocol.Outcome):
        await send(submit_host, kept)
        return next_position(request.position, kept)
    delivered = OutputsDelivered(context.caller, task, message.exit_code, message.cause)
    await context.scheduler.command(request.token, delivered)
    await send(task_host, protocol.wrap(protocol.RemoveUndelivered()))
    return None
