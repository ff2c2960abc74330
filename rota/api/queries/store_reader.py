"""Reads of the store. They run in threads of the head's gateway, and never in the scheduler."""

import asyncio
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar

from rota.actors import registry
from rota.actors.calls import Peers
from rota.store.reader import reading

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Library:
    def __init__(self, store: str, host: str, head: str, peers: Peers) -> None:
        self._store = store
        self._head = None if host == head else registry.gateway_name(head)
        self._peers = peers

    async def read(
        self,
        query: Callable[Concatenate[Connection, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        if self._head is None:
            return await asyncio.to_thread(self._read, query, arguments, keywords)
        result: Result = await self._peers.call(self._head, "read", query, arguments, keywords)
        return result

    def _read(self, query: Callable[..., Result], arguments: Any, keywords: Any) -> Result:
        with reading(self._store) as database:
            return query(database, *arguments, **keywords)
