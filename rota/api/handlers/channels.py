"""Handles the requests by which a job calls the client that started it, or another of its hosts."""

from contextlib import suppress

from rota.api.context import Context
from rota.model.errors import Refused, RotaError
from rota.model.units import Seconds
from rota.protocol import replies, requests

_CALL_TIMEOUT: Seconds = 120.0


@requests.Listen.handler
async def listen(request: requests.Listen, context: Context) -> None:
    if (connection := context.connection) is None:
        raise Refused("a channel needs a connection to the gateway's socket")
    connection.send({"result": context.services.host})
    relay = context.services.relay
    with suppress(RotaError):
        await relay.listen(_account(context), request.channel, connection.send, connection.receive)
    raise ConnectionAbortedError  # The listener sent a bad frame, and it expects only calls.


@requests.Call.handler
async def call(request: requests.Call, context: Context) -> replies.WithPayload[None]:
    gateway = context.services.actors.gateway(request.host, _CALL_TIMEOUT)
    answer = await gateway.call_channel(_account(context), request.channel, context.payload)
    return replies.WithPayload(None, answer)


def _account(context: Context) -> str:
    """Both ends of a channel must be one user, and a job counts as the account that it runs as."""
    deployment = context.services.deployment
    return context.caller.user if deployment.runs_as_submitters else deployment.starter
