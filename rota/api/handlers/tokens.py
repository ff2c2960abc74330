"""Handles the requests about the caller's identity and tokens."""

import asyncio
import os
import sys

from rota import __version__
from rota.api.actor_interfaces import GatewayInterface
from rota.api.audit import record_action
from rota.api.context import Context
from rota.model.errors import Invalid, Refused
from rota.node.user_identity import UnknownUser, identity_of
from rota.protocol import replies, requests
from rota.store.web_tokens import DEFAULT_NAME


@requests.WhoAmI.handler
async def who_am_i(request: requests.WhoAmI, context: Context) -> replies.WhoAmI:
    try:
        account = await asyncio.to_thread(identity_of, context.caller.user, context.services.host)
    except UnknownUser as error:
        raise Refused(str(error)) from None
    return replies.WhoAmI(
        user=context.caller.user,
        uid=account[0] if account else os.getuid(),
        gid=account[1] if account else os.getgid(),
        token_expires_at=None if context.token is None else context.token.expires_at,
        version=__version__,
        python=sys.executable,
        python_version="{}.{}".format(*sys.version_info),
    )


@requests.WebToken.handler
async def web_token(request: requests.WebToken, context: Context) -> replies.WebToken:
    user = request.user or context.caller.user
    is_own = user == context.caller.user
    if not is_own and not (request.revoke and await context.visibility.is_operator()):
        raise Refused("only an operator may revoke another user's token; nobody may print it")
    if request.revoke:
        if request.lifetime is not None:
            raise Invalid("lifetime: it has no meaning for a token that is revoked")
        revoked = await _head(context).revoke_tokens(user, request.name, request.token)
        if revoked and not is_own:
            named = {"name": request.name} if request.name else {}
            await record_action(
                context, "revoke_token", {"user": user, **named}, token=request.token
            )
        return replies.WebToken(user, revoked=revoked)

    in_use = context.token
    name = request.name or (DEFAULT_NAME if in_use is None else in_use.name)
    if in_use is not None and in_use.expires_at is not None and name != in_use.name:
        raise Refused("a token that expires cannot give another; run this on the cluster")
    return await _head(context).token(user, name, request.lifetime)


@requests.ListTokens.handler
async def list_tokens(request: requests.ListTokens, context: Context) -> list[replies.TokenRow]:
    user = request.user or context.caller.user
    if user != context.caller.user and not await context.visibility.is_operator():
        raise Refused("only an operator may list another user's tokens")
    return await _head(context).tokens(user)


def _head(context: Context) -> GatewayInterface:
    return context.services.actors.gateway(context.services.deployment.head)
