"""Serves one checked request. The Unix socket and the HTTP server both come through here."""

import importlib
import pkgutil
from contextlib import nullcontext
from typing import TypeVar

from rota.api import handlers, permissions
from rota.api.context import Context
from rota.protocol.requests import HANDLERS, Request

Reply = TypeVar("Reply")

# Importing a module registers its handlers.
for _module in pkgutil.iter_modules(handlers.__path__):
    importlib.import_module(f"{handlers.__name__}.{_module.name}")


async def serve(request: Request[Reply], context: Context) -> Reply:
    """Raises a `RotaError` if the request is refused."""
    await permissions.check(request, context)
    handler = next(HANDLERS[each] for each in type(request).__mro__ if each in HANDLERS)
    limit = context.services.rate_limits.concurrency_limit(context.caller.user)
    async with limit if request.is_slow else nullcontext():
        reply: Reply = await handler(request, context)
    return reply
