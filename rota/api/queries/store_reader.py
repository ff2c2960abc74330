"""Runs queries of the store in threads of the head's gateway, and never in the scheduler."""

import asyncio
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, Concatenate, ParamSpec, TypeVar

from rota.api.actor_interfaces import Actors
from rota.store.reader import ReusedConnection

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class StoreReader:
    def __init__(self, store: str, host: str, head: str, actors: Actors) -> None:
        self._connection = ReusedConnection(store)
        self._head = None if host == head else head
        self._actors = actors

    async def read(
        self,
        query: Callable[Concatenate[Connection, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        if self._head is None:
            return await asyncio.to_thread(self._read, query, arguments, keywords)
        return await self._actors.gateway(self._head).read_store(query, arguments, keywords)

    def _read(self, query: Callable[..., Result], arguments: Any, keywords: Any) -> Result:
        with self._connection.read_transaction() as database:
            return query(database, *arguments, **keywords)
