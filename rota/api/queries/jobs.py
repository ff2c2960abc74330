"""Jobs as users see them: the store's part, the scheduler's samples, and the hosts' processes."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from rota.api.actor_interfaces import Actors
from rota.api.queries.store_reader import StoreReader
from rota.api.queries.why import why_fields
from rota.api.visibility import Visibility
from rota.model.cluster.usage import Family, Usage, live_side_by_side
from rota.model.errors import Refused, Unreachable
from rota.model.jobs.attempts import Grant, Running
from rota.model.jobs.ids import Span, format_id
from rota.model.jobs.job import Cause, Target
from rota.model.views.listings import JobView, Listing, Selection, Waiter
from rota.node.keeper.query_server import Charge, Inspect, Question
from rota.store.queries import dashboard, job_details, job_list

_IN_LINE = Cause("in_line", "there is room, and it is about to start")
_MOST_FAMILIES = 32
_HOST_PATIENCE = 6.0


class RunningTasks:
    def __init__(self, tasks: list[Running]) -> None:
        self._by_job: dict[int, list[Running]] = defaultdict(list)
        for task in tasks:
            self._by_job[task.attempt.job].append(task)

    def within(self, job: int, span: Span) -> list[Running]:
        return [
            task for task in self._by_job.get(job, ()) if span[0] <= task.attempt.index < span[1]
        ]


class JobQueries:
    def __init__(self, actors: Actors, store_reader: StoreReader) -> None:
        self._actors = actors
        self._store_reader = store_reader

    async def ask_scheduler(
        self, waiters: list[Waiter], jobs: list[int]
    ) -> tuple[list[Cause | None], RunningTasks]:
        causes, tasks = await self._actors.scheduler().explain(waiters, jobs)
        return causes, RunningTasks(tasks)

    async def jobs(self, selection: Selection) -> list[JobView]:
        found, running = await self._list(selection)
        for job in found.unsampled:
            tasks = running.within(job.job, job.span)
            _add_samples(
                found.jobs[job.position],
                job.progress.usage or Usage(),
                job.progress.slot_seconds,
                tasks,
            )
        return found.jobs

    async def _list(self, selection: Selection) -> tuple[Listing, RunningTasks]:
        found = await self._store_reader.read(job_list.list_jobs, selection, time.time())

        # Asked even with nothing to explain, so that a cluster with no scheduler never looks idle.
        jobs = list({job.job for job in found.unsampled})
        causes, running = await self.ask_scheduler(list(found.unexplained), jobs)
        for cause, positions in zip(causes, found.unexplained.values(), strict=True):
            for position in positions:
                job = found.jobs[position]
                job.reason, job.message = (cause or _IN_LINE).code, (cause or _IN_LINE).message
        return found, running

    async def show(self, target: Target) -> dict[str, Any]:
        found, running = await self._list(Selection([target]))
        more = await self._store_reader.read(job_details.details, target)
        usage, families = more["usage"], []
        for job in found.unsampled:
            tasks = running.within(job.job, job.span)
            fresh = await self._families(tasks[:_MOST_FAMILIES])
            families = [
                _family_fields(each, grant, fresh[key])
                for each in tasks[:_MOST_FAMILIES]
                for grant in each.attempt.grants
                if (key := (each.attempt.id, grant.host)) in fresh
            ]
            tasks = [_freshened(each, fresh) for each in tasks]
            more["warning"] = _warning(tasks) or more["warning"]
            usage = job.progress.usage or Usage()
            _add_samples(found.jobs[0], usage, job.progress.slot_seconds, tasks)

        has_ended = found.jobs[0].ended_at is not None
        more["priority_parts"] = (
            None if has_ended else await self._actors.scheduler().breakdown(target.job)
        )
        fields: dict[str, Any] = to_builtins(found.jobs[0])
        return fields | more | {"usage": asdict(usage), "families": families}

    async def why(self, target: Target, visibility: Visibility) -> dict[str, Any]:
        found = await self._store_reader.read(job_list.list_jobs, Selection([target]), time.time())
        (job,), waiting, start_at = await visibility.viewed(found.jobs), None, None
        if job.state == "pending" or (job.tasks and job.tasks["pending"]):
            waiting = await self._actors.scheduler().why(target.job)
        if job.state == "pending" and job.reason is None:
            job.reason, job.message = _IN_LINE.code, _IN_LINE.message
        if job.reason == "start_time":
            start_at = (await self._store_reader.read(job_details.details, target))["start_at"]
        warning = await self._store_reader.read(job_details.latest_warning, target)
        for each in found.unsampled:
            tasks = (await self.ask_scheduler([], [each.job]))[1].within(each.job, each.span)
            fresh = await self._families(tasks) if len(tasks) == 1 else {}
            warning = _warning([_freshened(task, fresh) for task in tasks]) or warning
        return why_fields(job, waiting, start_at, warning)

    async def curve(self, target: Target) -> dict[str, Any]:
        """Of one task on its first host: one that runs, or else the latest."""
        found, running = await self._list(Selection([target]))
        tasks = [task for job in found.unsampled for task in running.within(job.job, job.span)][:1]
        fresh = await self._families(tasks)
        if tasks and (family := fresh.get((tasks[0].attempt.id, tasks[0].attempt.host))):
            points: list[Any] = family.curve
        else:
            points = await self._store_reader.read(dashboard.curve, target)
        (job,) = found.jobs
        cpus = job.cpus if len(job.hosts) < 2 or job.tasks else None
        return {"points": points, "cpus": cpus, "memory": job.memory or 0}

    async def _families(self, tasks: list[Running]) -> dict[tuple[int, str], Family]:
        """By attempt and host. A host that does not answer has only its latest sample shown."""
        by_host = defaultdict(list)
        for task in tasks:
            for host in task.attempt.hosts[:_MOST_FAMILIES]:
                by_host[host].append(task.attempt.id)

        async def ask(host: str) -> list[Family]:
            with suppress(Unreachable):
                return await self._ask_keeper(host, Inspect(by_host[host]))
            return []

        answers = await asyncio.gather(*map(ask, by_host))
        return {
            (each.live.attempt, host): each
            for host, found in zip(by_host, answers, strict=True)
            for each in found
        }

    async def charge(self, target: Target, pid: int | None, cpus: float) -> None:
        found, running = await self._list(Selection([target]))
        tasks = [task for job in found.unsampled for task in running.within(job.job, job.span)]
        if found.jobs[0].tasks is not None:
            raise Refused(f"usage is charged to one task of an array, such as {target.job}.3")
        if not tasks:
            raise Refused(f"job {target} is not running")
        attempt = tasks[0].attempt
        await self._ask_keeper(attempt.host, Charge(attempt.id, pid, cpus))

    async def _ask_keeper(self, host: str, question: Question) -> list[Family]:
        return await self._actors.gateway(host, _HOST_PATIENCE).ask_keeper(question)


def _add_samples(job: JobView, usage: Usage, slot_seconds: float, tasks: list[Running]) -> None:
    for task in tasks:
        if task.live is not None:
            usage.add(task.live.usage)
            slot_seconds += task.live.run_seconds * task.attempt.slots
            job.set_usage(usage, slot_seconds)


def _warning(tasks: list[Running]) -> str | None:
    """That of the first running task that has been warned of a limit."""
    for each in tasks:
        if each.live is not None and each.live.warning is not None:
            which = f"task {format_id(each.attempt.job, each.task)}: " if len(tasks) > 1 else ""
            return which + each.live.warning
    return None


def _freshened(task: Running, fresh: dict[tuple[int, str], Family]) -> Running:
    keys = [(task.attempt.id, host) for host in task.attempt.hosts]
    if not all(key in fresh for key in keys):
        return task
    return replace(task, live=live_side_by_side([fresh[key].live for key in keys]))


def _family_fields(task: Running, grant: Grant, family: Family) -> dict[str, Any]:
    return {
        "id": format_id(task.attempt.job, task.task),
        "host": grant.host,
        "gpus": grant.gpus,
        "allocation": task.attempt.grants,
        "run_seconds": family.live.run_seconds,
        "usage": asdict(family.live.usage),
        **asdict(family.live.current),
        "processes": family.processes,
    }
