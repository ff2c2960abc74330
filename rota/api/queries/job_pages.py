"""Pages of jobs, and of an array's tasks, as the web page and `rota top` list them."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import to_builtins

from rota.api.queries.cache import QueryCache
from rota.api.queries.jobs import JobQueries
from rota.api.queries.store_reader import StoreReader
from rota.api.visibility import Visibility
from rota.model.errors import Invalid
from rota.model.jobs.job import Target
from rota.model.paging import page_fields, page_of
from rota.model.text_search import fold
from rota.model.views.listings import JobView, Selection
from rota.protocol import requests
from rota.store.queries import job_list, job_search

Fields = dict[str, Any]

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


class JobLists:
    def __init__(
        self, store_reader: StoreReader, job_queries: JobQueries, cache: QueryCache
    ) -> None:
        self._store_reader, self._job_queries, self._cache = store_reader, job_queries, cache

    async def jobs(
        self, request: requests.Dashboard, is_down: bool, visibility: Visibility
    ) -> Fields:
        wanted = job_search.Search(request.text, request.state)
        if request.sort is None:
            page = await self._page_in_usual_order(wanted, request.page)
        else:
            which = wanted, request.sort, request.reverse, is_down
            targets = await self._cache.get(("sorted", *which), lambda: self._sorted(*which))
            page = page_of(targets, request.page, _JOBS_A_PAGE)
        jobs = await self._describe(page["rows"], is_down)
        shown = visibility.viewed_by_owners(jobs) if is_down else await visibility.viewed(jobs)
        return page | {"rows": to_builtins(shown)}

    async def tasks(self, request: requests.Dashboard, visibility: Visibility) -> Fields:
        if request.id is None:
            raise Invalid("id: job_tasks needs the id of a job")
        skip = (request.page - 1) * _TASKS_A_PAGE
        owner, rows, total = await self._store_reader.read(
            job_search.tasks, request.id, request.state, skip, _TASKS_A_PAGE
        )
        page = page_fields(total, request.page, _TASKS_A_PAGE)
        return page | {"rows": await visibility.of_tasks(owner, rows)}

    async def _page_in_usual_order(self, wanted: job_search.Search, number: int) -> Fields:
        """Counting costs more than finding a page, so the count is kept longer and may be older."""
        read, skip = self._store_reader.read, (number - 1) * _JOBS_A_PAGE
        targets = await self._cache.get(
            ("jobs", wanted, skip), lambda: read(job_search.jobs, wanted, skip, _JOBS_A_PAGE + 1)
        )
        total = skip + len(targets)
        if number > 1 and not targets:
            last = page_fields(await read(job_search.count_jobs, wanted), number - 1, _JOBS_A_PAGE)
            return await self._page_in_usual_order(wanted, last["number"])
        if len(targets) > _JOBS_A_PAGE:
            count = await self._cache.get(
                ("count", wanted), lambda: read(job_search.count_jobs, wanted)
            )
            total = max(total, count)
        return page_fields(total, number, _JOBS_A_PAGE) | {"rows": targets[:_JOBS_A_PAGE]}

    async def _sorted(
        self, wanted: job_search.Search, by: str, reverse: bool, is_down: bool
    ) -> list[Target]:
        """Every job that matches. Those that have no value to sort by come last."""
        targets = await self._store_reader.read(job_search.jobs, wanted)
        jobs = await self._describe(targets, is_down)

        def sort() -> list[Target]:
            values = list(map(_SORT_KEYS.get(by, lambda job: getattr(job, by)), jobs))
            known = [at for at, value in enumerate(values) if value is not None]
            rest = [at for at, value in enumerate(values) if value is None]
            known.sort(key=values.__getitem__, reverse=reverse)
            return [targets[at] for at in known + rest]

        return await asyncio.to_thread(sort)

    async def _describe(self, targets: list[Target], is_down: bool) -> list[JobView]:
        if is_down:
            return (
                await self._store_reader.read(job_list.list_jobs, Selection(targets), time.time())
            ).jobs
        return await self._job_queries.jobs(Selection(targets))
