"""Gathers the data behind the web page, `rota report` and `rota top`.

Nearly all of it is read from the store. The scheduler gives only a summary, which viewers share.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from sqlite3 import Connection
from typing import Any, TypeVar

from rota.api.actor_interfaces import Actors
from rota.api.queries.cache import QueryCache
from rota.api.queries.efficiency import add_advice, job_rows, job_tallies
from rota.api.queries.job_pages import JobPages
from rota.api.queries.jobs import JobQueries
from rota.api.visibility import Visibility
from rota.model.errors import Invalid, Unreachable
from rota.model.units import Moment
from rota.model.views.accounting import UsageRow
from rota.model.views.cluster import ClusterSummary
from rota.model.views.dashboard import DashboardView, DependencyGraph, FlaggedJobs, TeamGpus
from rota.model.views.listings import Scope, Selection
from rota.policies.runtime.efficiency import Thresholds
from rota.protocol import requests
from rota.store.queries import accounting, dashboard, dependency_graph, gpus_by_team, host_timeline

Result = TypeVar("Result")

_SCHEDULER_TIMEOUT = 3.0
_PARTS_WITH_A_PERIOD = {"use", "usage", "waits", "timeline", "efficiency"}


class DashboardQueries:
    def __init__(self, actors: Actors, job_queries: JobQueries) -> None:
        self._actors, self._store, self._job_queries = actors, job_queries.store, job_queries
        self._cache = QueryCache()
        self._pages = JobPages(job_queries, self._cache)
        self._summary_key = object()

    async def answer(self, request: requests.Dashboard, visibility: Visibility) -> DashboardView:
        summary = await self.summary()
        now, is_down = time.time(), summary is None
        read = self._store.read
        since, until = _period(request, now)
        view = DashboardView(
            now=now,
            is_down=is_down,
            pruned_before=None,
            problems=summary.problems if summary else [],
            hosts=summary.hosts if summary else [],
            queues=summary.queues if summary else [],
            reservations=summary.reservations if summary else [],
            shares=summary.shares if summary else [],
        )
        # These parts are the same for every viewer.
        shared_queries: dict[str, Callable[[], Awaitable[Any]]] = {
            "tasks": lambda: read(dashboard.task_counts),
            "names": lambda: read(dashboard.name_groups),
            "use": lambda: read(dashboard.cpu_use, since, until, now),
            "usage": lambda: self._usage(since, until, is_down),
            "waits": lambda: read(dashboard.waits, since, until),
            "timeline": lambda: read(host_timeline.timeline, since, until, now, request.host),
            "efficiency": lambda: self._flagged_jobs(since, until, now),
            "team_gpus": lambda: self._team_gpus(summary),
        }
        for part in request.parts:
            match part:
                case "jobs":
                    view[part] = await self._pages.jobs(request, is_down, visibility)
                case "job_tasks":
                    view[part] = await self._pages.tasks(request, visibility)
                case "dependencies":
                    view[part] = await self._dependencies(request)
                case "efficiency" if is_down:
                    view[part] = None
                case _:
                    key = part, request.period, request.since, request.until, request.host
                    view[part] = await self._cache.get(key, shared_queries[part])
        if _PARTS_WITH_A_PERIOD.intersection(request.parts):
            horizon = await self.cached_read(dashboard.pruned_before)
            view["pruned_before"] = horizon if horizon and horizon > since else None
        return view

    async def summary(self) -> ClusterSummary | None:
        """Returns the scheduler's summary, or None if the scheduler is down."""

        async def ask() -> ClusterSummary | None:
            try:
                return await self._actors.scheduler(_SCHEDULER_TIMEOUT).summary()
            except Unreachable:
                return None

        return await self._cache.get(self._summary_key, ask)

    def forget_summary(self) -> None:
        """Makes the next view ask the scheduler again, so that it shows a change to a host."""
        self._summary_key = object()

    async def cached_read(self, query: Callable[[Connection], Result]) -> Result:
        return await self._cache.get(query, partial(self._store.read, query))

    async def _usage(
        self, since: Moment, until: Moment, is_down: bool
    ) -> dict[str, list[UsageRow]]:
        samples = {} if is_down else await self._actors.scheduler().samples()
        read, scope = self._store.read, Scope(since, until)
        return {
            "user": await read(accounting.usage, "user", scope, samples),
            "project": await read(accounting.usage, "project", scope, samples),
        }

    async def _team_gpus(self, summary: ClusterSummary | None) -> list[TeamGpus]:
        return await self._store.read(gpus_by_team.teams, summary.shares) if summary else []

    async def _dependencies(self, request: requests.Dashboard) -> DependencyGraph:
        """Finding the jobs is costly, so viewers share that. Their states are always current."""
        if request.id is None:
            raise Invalid("id: dependencies needs the id of a job")
        find = partial(self._store.read, dependency_graph.structure, request.id.job)
        graph = await self._cache.get(("dependencies", request.id.job), find)
        return await self._store.read(dependency_graph.with_states, graph)

    async def _flagged_jobs(self, since: Moment, until: Moment, now: Moment) -> FlaggedJobs:
        """Returns the jobs that `rota efficiency` flags."""
        selection = Selection(await self._store.read(dashboard.jobs_that_ran, since, until))
        scope = Scope(since, None if until == now else until)
        jobs = await job_tallies(self._job_queries, selection, scope)
        await add_advice(self._job_queries, jobs, Thresholds())
        rows = await asyncio.to_thread(job_rows, jobs, Thresholds())
        return {"flagged": [row for row in rows if row["flags"]], "jobs": len(rows)}


def _period(request: requests.Dashboard, now: Moment) -> tuple[Moment, Moment]:
    until = now if request.until is None else min(request.until, now)
    since = until - request.period if request.since is None else request.since
    if since >= until:
        raise Invalid("the period must begin before it ends, and in the past")
    return since, until
