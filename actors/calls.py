"""A gateway's calls to other actors, tried again while Ray restarts them."""

import asyncio
from typing import Any

from rota.actors import registry
from rota.actors.registry import Handle, NoAnswer
from rota.model.errors import RotaError, Unreachable
from rota.model.units import Seconds

PATIENCE: Seconds = 30.0
_PAUSE: Seconds = 0.1


class Peers:
    def __init__(self) -> None:
        self._handles: dict[str, Handle] = {}

    async def find(self, name: str) -> Handle:
        if name not in self._handles:
            self._handles[name] = await asyncio.to_thread(registry.find, name)
        return self._handles[name]

    async def call(
        self, name: str, method: str, *arguments: object, patience: Seconds = PATIENCE
    ) -> Any:
        """The call must be safe to repeat. A `RotaError` that it returns is raised."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        while True:
            try:
                call = getattr(await self.find(name), method).remote(*arguments)
                result = await registry.answer(call, max(deadline - loop.time(), _PAUSE))
            except NoAnswer:
                self._handles.pop(name, None)
                if loop.time() + _PAUSE >= deadline:
                    raise Unreachable(
                        f"the {name.replace('_', ' ')} has not answered for {patience:.0f}s"
                    ) from None
                await asyncio.sleep(_PAUSE)
                continue
            if isinstance(result, RotaError):
                raise result
            return result
