"""Handles the requests that run the cluster: settings, queue states and stopping."""

import asyncio

from rota.api.context import Context
from rota.config.site_file import read_settings
from rota.model.messages.events import Close, Configure, SetQueueFlag
from rota.protocol import replies, requests


@requests.ApplySettings.handler
async def apply_settings(request: requests.ApplySettings, context: Context) -> replies.Change:
    deployment = context.services.deployment
    settings = await asyncio.to_thread(read_settings, context.payload, request.file)
    change = await context.apply(request.token, Configure(context.caller, settings))
    web_problems = await context.services.actors.gateway(deployment.head).reconfigure()
    change.notes = [*change.notes, *deployment.ignored_settings(settings), *web_problems]
    return change


@requests.SetQueueState.handler
async def set_queue_state(request: requests.SetQueueState, context: Context) -> replies.Change:
    command = SetQueueFlag(
        context.caller, request.kind, request.is_on, request.patterns, request.reason
    )
    return await context.apply(request.token, command)


@requests.StopCluster.handler
async def stop_cluster(request: requests.StopCluster, context: Context) -> replies.Change:
    only_host = context.services.host if request.only_here else None
    return await context.apply(request.token, Close(request.kill, only_host, context.caller))
