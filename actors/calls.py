"""Makes a gateway's typed calls to other actors, and repeats them while Ray restarts one."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

from rota.actors import registry
from rota.actors.local_calls import LocalHandle
from rota.actors.registry import Handle, NoAnswer
from rota.api.actor_interfaces import (
    DEFAULT_TIMEOUT,
    GatewayInterface,
    SchedulerInterface,
    ShareTreeInterface,
)
from rota.model.errors import RotaError, Unreachable
from rota.model.units import Seconds
from rota.protocol.deployment import Deployment

Method = Callable[..., Awaitable[Any]]
Actor = TypeVar("Actor", bound=type)

_PAUSE: Seconds = 0.1


def returns_errors(actor: Actor) -> Actor:
    """Makes an actor's public methods return a `RotaError` that they raise.

    `RayActors` raises it again. An exception that comes from Ray then always means that there was
    no answer, and that the call can be repeated.
    """

    def wrapped(method: Method) -> Method:
        @wraps(method)
        async def call(*arguments: object) -> object:
            try:
                return await method(*arguments)
            except RotaError as error:
                return error

        return call

    for name, method in inspect.getmembers(actor, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            setattr(actor, name, wrapped(method))
    return actor


class RayActors:
    """The cluster's actors, as the gateway on `host` sees them. It calls itself without Ray."""

    def __init__(self, deployment: Deployment, host: str, own_gateway: GatewayInterface) -> None:
        self._deployment, self._is_head = deployment, host == deployment.head
        self._own_name, self._own_gateway = registry.gateway_name(host), own_gateway
        self._handles: dict[str, Handle] = {}

    def scheduler(self, timeout: Seconds = DEFAULT_TIMEOUT) -> SchedulerInterface:
        return cast(SchedulerInterface, _Proxy(self._call, registry.SCHEDULER, timeout))

    def share_tree(self, timeout: Seconds = DEFAULT_TIMEOUT) -> ShareTreeInterface:
        return cast(ShareTreeInterface, _Proxy(self._call, registry.SHARE_TREE, timeout))

    def gateway(self, host: str, timeout: Seconds = DEFAULT_TIMEOUT) -> GatewayInterface:
        return cast(GatewayInterface, _Proxy(self._call, registry.gateway_name(host), timeout))

    async def has_gateway(self, host: str) -> bool:
        if (name := registry.gateway_name(host)) == self._own_name:
            return True
        try:
            await self._find(name)
        except NoAnswer:
            return False
        return True

    async def _call(self, name: str, timeout: Seconds, method: str, *arguments: object) -> object:
        try:
            if name == self._own_name:
                # As with a remote call, the work goes on when the caller stops waiting for it.
                call = asyncio.shield(getattr(self._own_gateway, method)(*arguments))
                result = await registry.answer(call, timeout)
            else:
                result = await self._call_remote(name, timeout, method, arguments)
        except NoAnswer:
            raise Unreachable(
                f"the {name.replace('_', ' ')} has not answered for {timeout:.0f}s"
            ) from None
        if isinstance(result, RotaError):
            raise result
        return result

    async def _call_remote(
        self, name: str, timeout: Seconds, method: str, arguments: tuple[object, ...]
    ) -> object:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while True:
            try:
                call = getattr(await self._find(name), method).remote(*arguments)
                return await registry.answer(call, max(deadline - loop.time(), _PAUSE))
            except NoAnswer:
                self._handles.pop(name, None)
                if loop.time() + _PAUSE >= deadline:
                    raise
                await asyncio.sleep(_PAUSE)

    async def _find(self, name: str) -> Handle:
        if name not in self._handles:
            handle = await asyncio.to_thread(registry.find, name)
            if self._is_head and name in (registry.SCHEDULER, registry.SHARE_TREE):
                handle = LocalHandle(handle, self._deployment, name)
            self._handles[name] = handle
        return self._handles[name]


class _Proxy:
    """Turns `proxy.method(*arguments)` into `call(actor, timeout, "method", *arguments)`."""

    def __init__(self, call: Method, actor: str, timeout: Seconds) -> None:
        self._call = partial(call, actor, timeout)

    def __getattr__(self, method: str) -> Method:
        return partial(self._call, method)
