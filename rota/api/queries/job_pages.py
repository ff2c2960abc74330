"""Builds the pages of jobs, and of an array's tasks, that the web page and `rota top` list."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from rota.api.queries.cache import QueryCache
from rota.api.queries.jobs import JobQueries
from rota.api.visibility import Visibility
from rota.model.errors import Invalid
from rota.model.jobs.job import Target
from rota.model.paging import Page, page_of, page_with
from rota.model.text_search import fold
from rota.model.views.listings import JobView, Selection, TaskRow
from rota.protocol import requests
from rota.store.queries import job_list, job_search

_JOBS_A_PAGE, _TASKS_A_PAGE = 200, 100


def _run_time(job: JobView) -> float | None:
    end = time.time() if job.state in ("running", "suspended") else job.ended_at
    return None if job.started_at is None or end is None else end - job.started_at


# The other orders are by the field of the same name.
_SORT_KEYS: dict[str, Callable[[JobView], Any]] = {
    "id": lambda job: int(job.id.partition(".")[0]),
    "name": lambda job: fold(job.name),
    "time": _run_time,
}


class JobPages:
    def __init__(self, job_queries: JobQueries, cache: QueryCache) -> None:
        self._store, self._job_queries, self._cache = job_queries.store, job_queries, cache

    async def jobs(
        self, request: requests.Dashboard, is_down: bool, visibility: Visibility
    ) -> Page[JobView]:
        wanted = job_search.Search(request.text, request.state)
        if request.sort is None:
            page = await self._page_in_usual_order(wanted, request.page)
        else:
            which = wanted, request.sort, request.reverse, is_down
            targets = await self._cache.get(("sorted", *which), lambda: self._sorted(*which))
            page = page_of(targets, request.page, _JOBS_A_PAGE)
        jobs = await self._describe(page["rows"], is_down)
        jobs = await visibility.redact_jobs(jobs, is_scheduler_down=is_down)
        return page_with(jobs, page["total"], page["number"], _JOBS_A_PAGE)

    async def tasks(self, request: requests.Dashboard, visibility: Visibility) -> Page[TaskRow]:
        if request.id is None:
            raise Invalid("id: job_tasks needs the id of a job")
        skip = (request.page - 1) * _TASKS_A_PAGE
        owner, rows, total = await self._store.read(
            job_search.tasks, request.id, request.state, skip, _TASKS_A_PAGE
        )
        rows = await visibility.redact_tasks(owner, rows)
        return page_with(rows, total, request.page, _TASKS_A_PAGE)

    async def _page_in_usual_order(self, wanted: job_search.Search, number: int) -> Page[Target]:
        """Counting costs more than finding a page, so the count is kept longer and may be older."""
        read, cached, skip = self._store.read, self._cache.get, (number - 1) * _JOBS_A_PAGE
        targets = await cached(
            ("jobs", wanted, skip), lambda: read(job_search.jobs, wanted, skip, _JOBS_A_PAGE + 1)
        )
        total = skip + len(targets)
        if number > 1 and not targets:  # The page is past the end, so the last one is shown.
            count = await read(job_search.count_jobs, wanted)
            last = page_with(targets, count, number - 1, _JOBS_A_PAGE)
            return await self._page_in_usual_order(wanted, last["number"])
        if len(targets) > _JOBS_A_PAGE:
            count = await cached(("count", wanted), lambda: read(job_search.count_jobs, wanted))
            total = max(total, count)
        return page_with(targets[:_JOBS_A_PAGE], total, number, _JOBS_A_PAGE)

    async def _sorted(
        self, wanted: job_search.Search, by: str, reverse: bool, is_down: bool
    ) -> list[Target]:
        """Returns every job that matches. Those that have no value to sort by come last."""
        targets = await self._store.read(job_search.jobs, wanted)
        jobs = await self._describe(targets, is_down)

        def sort() -> list[Target]:
            values = list(map(_SORT_KEYS.get(by, lambda job: getattr(job, by)), jobs))
            known = [at for at, value in enumerate(values) if value is not None]
            rest = [at for at, value in enumerate(values) if value is None]
            known.sort(key=values.__getitem__, reverse=reverse)
            return [targets[at] for at in known + rest]

        return await asyncio.to_thread(sort)

    async def _describe(self, targets: list[Target], is_down: bool) -> list[JobView]:
        selection = Selection(targets)
        if is_down:
            return (await self._store.read(job_list.list_jobs, selection, time.time())).jobs
        return await self._job_queries.jobs(selection)
