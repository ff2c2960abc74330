"""Handles the requests by which a step starts, reaches its hosts, and ends."""

from msgspec import convert

from rota.api.context import Context
from rota.model.cluster.usage import Usage
from rota.model.errors import NotFound, Refused, Unreachable
from rota.model.jobs.states import State
from rota.model.jobs.steps import Step, StepEnd, StepRequest
from rota.model.messages.events import EndStep, StartStep
from rota.node.keeper.query_server import ServeStep
from rota.protocol import requests
from rota.store import row_decoding

_HOST_TIMEOUT = 30.0


@requests.StartStep.handler
async def start_step(request: requests.StartStep, context: Context) -> Step:
    wanted = convert(request.model_dump(include=set(StepRequest.__struct_fields__)), StepRequest)
    answer = await context.scheduler.command(request.token, StartStep(request.id, wanted))
    assert answer.step is not None
    return answer.step


@requests.ServeStep.handler
async def serve_step(request: requests.ServeStep, context: Context) -> None:
    """The attempt must be of the job that the caller's rights were checked for."""
    job = request.id.job
    attempts = await context.store.read(lambda db: [*row_decoding.read_running_attempts(db, job)])
    steps = (step for each in attempts if each.id == request.attempt for step in each.steps)
    parts = (part for step in steps if step.number == request.number for part in step.parts)
    if not any(part.host == request.host for part in parts):
        raise NotFound(f"job {request.id} runs no step {request.number} on {request.host}")
    gateway = context.services.actors.gateway(request.host, _HOST_TIMEOUT)
    try:
        await gateway.ask_keeper(ServeStep(request.attempt, request.number))
    except Refused as refusal:  # The task is suspended, or its start order is still on its way.
        raise Unreachable(f"on {request.host}, {refusal}") from None


@requests.EndStep.handler
async def end_step(request: requests.EndStep, context: Context) -> None:
    state = State.FAILED if request.exit_code else State.SUCCEEDED
    state = State.CANCELLED if request.is_cancelled else state
    usage = Usage(request.user_cpu, request.system_cpu, request.max_rss)
    end = StepEnd(state.label, request.exit_code, request.signal, usage)
    await context.apply(
        request.token, EndStep(request.id.job, request.attempt, request.number, end)
    )
