"""Handles the requests by which a job calls the client that started it, or another of its hosts."""

from contextlib import suppress
from io import BytesIO

from rota.api.context import Context
from rota.model.errors import Invalid, RotaError
from rota.model.units import Seconds
from rota.protocol import replies, requests

_CALL_TIMEOUT: Seconds = 120.0


@requests.Listen.handler
async def listen(request: requests.Listen, context: Context) -> str:
    services = context.services
    if (connection := context.connection) is None:
        place = services.rate_limits.count_connection(context.caller.user)
        services.polled_channels.open(_account(context), request.channel, place)
        return services.host
    connection.send({"result": services.host})
    relay = services.relay
    with suppress(RotaError):
        await relay.listen(_account(context), request.channel, connection.send, connection.receive)
    raise ConnectionAbortedError  # The listener sent a bad frame, and it expects only calls.


@requests.NextCalls.handler
async def next_calls(
    request: requests.NextCalls, context: Context
) -> replies.WithPayload[dict[str, int]]:
    channel = context.services.polled_channels.get(_account(context), request.channel)
    calls = await channel.next_calls(request.received)
    sizes = {call: len(payload) for call, payload in calls.items()}
    return replies.WithPayload(sizes, b"".join(calls.values()))


@requests.AnswerCalls.handler
async def answer_calls(request: requests.AnswerCalls, context: Context) -> None:
    if sum(request.sizes.values()) != len(context.payload):
        raise Invalid("sizes: they must add up to the size of the payload")
    channel = context.services.polled_channels.get(_account(context), request.channel)
    answers = BytesIO(context.payload)
    for call, size in request.sizes.items():
        channel.answer(call, answers.read(size))


@requests.Call.handler
async def call(request: requests.Call, context: Context) -> replies.WithPayload[None]:
    gateway = context.services.actors.gateway(request.host, _CALL_TIMEOUT)
    answer = await gateway.call_channel(_account(context), request.channel, context.payload)
    return replies.WithPayload(None, answer)


def _account(context: Context) -> str:
    """Both ends of a channel must be one user, and a job counts as the account that it runs as."""
    deployment = context.services.deployment
    return context.caller.user if deployment.runs_as_submitters else deployment.starter
