"""The one set of queries that the page, the report and `rota top` draw on.

Nearly all of it is read from the store. The scheduler gives only a glance, which viewers share.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from sqlite3 import Connection
from typing import Any, TypeVar

from msgspec import to_builtins

from rota.api.actor_interfaces import Actors
from rota.api.queries.cache import QueryCache
from rota.api.queries.efficiency import efficiency_report
from rota.api.queries.job_pages import JobLists
from rota.api.queries.jobs import JobQueries
from rota.api.queries.store_reader import StoreReader
from rota.api.visibility import Visibility
from rota.model.errors import Invalid, Unreachable
from rota.model.units import Moment
from rota.model.views.listings import Glance, Scope, Selection
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol import requests
from rota.store.queries import accounting, dashboard, host_timeline

Fields = dict[str, Any]
Result = TypeVar("Result")

_PATIENCE = 3.0
_OF_A_PERIOD = {"use", "usage", "waits", "timeline", "efficiency"}


class DashboardQueries:
    def __init__(self, actors: Actors, store_reader: StoreReader, job_queries: JobQueries) -> None:
        self._actors, self._store_reader, self._job_queries = actors, store_reader, job_queries
        self._cache = QueryCache()
        self._lists = JobLists(store_reader, job_queries, self._cache)

    async def answer(self, request: requests.Dashboard, visibility: Visibility) -> Fields:
        glance = await self.glance()
        now, is_down = time.time(), glance is None
        since, until = period = _period(request, now)
        scope, read = Scope(since, None if until == now else until), self._store_reader.read
        queries: dict[str, Callable[[], Awaitable[Any]]] = {
            "tasks": partial(read, dashboard.task_counts),
            "names": partial(read, dashboard.names),
            "use": partial(read, dashboard.use, *period, now),
            "usage": partial(self._usage, Scope(since, until), is_down),
            "waits": partial(read, dashboard.waits, *period),
            "timeline": partial(read, host_timeline.timeline, *period, now, request.host),
            "efficiency": partial(self._efficiency, scope, until),
        }
        found: Fields = {"now": now, "is_down": is_down, "pruned_before": None} | _fields(glance)
        for part in request.parts:
            if part == "jobs":
                found[part] = await self._lists.jobs(request, is_down, visibility)
            elif part == "job_tasks":
                found[part] = await self._lists.tasks(request, visibility)
            elif part == "efficiency" and is_down:
                found[part] = None
            else:
                key = part, request.period, request.since, request.until, request.host
                found[part] = await self._cache.get(key, queries[part])
        if _OF_A_PERIOD.intersection(request.parts):
            horizon = await self.cached_read(dashboard.pruned_before)
            found["pruned_before"] = horizon if horizon and horizon > since else None
        return found

    async def glance(self) -> Glance | None:
        """None if the scheduler is down."""

        async def ask() -> Glance | None:
            try:
                return await self._actors.scheduler(_PATIENCE).glance()
            except Unreachable:
                return None

        return await self._cache.get("glance", ask)

    async def cached_read(self, query: Callable[[Connection], Result]) -> Result:
        return await self._cache.get(query, partial(self._store_reader.read, query))

    async def _usage(self, scope: Scope, is_down: bool) -> Fields:
        samples = {} if is_down else await self._actors.scheduler().samples()
        return {
            by: to_builtins(await self._store_reader.read(accounting.usage, by, scope, samples))
            for by in ("user", "project")
        }

    async def _efficiency(self, scope: Scope, until: Moment) -> Fields:
        """The jobs that `rota efficiency` flags, and how many it has looked at."""
        selection = Selection(
            await self._store_reader.read(dashboard.jobs_that_ran, scope.since, until)
        )
        report = await efficiency_report(
            self._store_reader, self._job_queries, selection, "job", Thresholds(), scope
        )
        flagged = [row for row in report["rows"] if row["flags"]]
        return {"flagged": flagged, "jobs": len(report["rows"])}


def _period(request: requests.Dashboard, now: Moment) -> tuple[Moment, Moment]:
    until = now if request.until is None else min(request.until, now)
    since = until - request.period if request.since is None else request.since
    if since >= until:
        raise Invalid("the period must begin before it ends, and in the past")
    return since, until


def _fields(glance: Glance | None) -> Fields:
    if glance is None:
        return {"problems": [], "hosts": [], "queues": [], "reservations": [], "shares": []}
    return {
        "problems": glance.problems,
        "hosts": glance.hosts,
        "queues": glance.queues,
        "reservations": to_builtins(glance.reservations),
        "shares": to_builtins(glance.shares),
    }
