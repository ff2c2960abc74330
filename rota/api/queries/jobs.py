"""Describes jobs by combining the store, the scheduler's samples and the hosts' processes."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress

from msgspec.structs import asdict, astuple, replace

from rota.api.actor_interfaces import Actors
from rota.api.queries.store_reader import StoreReader
from rota.api.visibility import Visibility
from rota.model.cluster.usage import ProcessTree, Usage, sum_live_over_hosts
from rota.model.errors import Refused, Unreachable
from rota.model.jobs.attempts import Grant, RunningAttempt
from rota.model.jobs.ids import Span, format_id
from rota.model.jobs.job import Cause, Progress, Target
from rota.model.units import format_moment, plural
from rota.model.views.explanations import Why
from rota.model.views.job_details import JobDetails, ProcessTreeView, UsageView
from rota.model.views.listings import JobView, Listing, Selection, WaitingRequest
from rota.node.keeper.query_server import Charge, Inspect, Query
from rota.protocol import replies
from rota.store.queries import dashboard, job_details, job_list

_Trees = dict[tuple[int, str], ProcessTree]  # by attempt and host

_ABOUT_TO_START = Cause("in_line", "there is room, and it is about to start")
_MOST_TREES = 32
_HOST_TIMEOUT = 6.0


class RunningTasks:
    def __init__(self, tasks: list[RunningAttempt]) -> None:
        self._by_job: dict[int, list[RunningAttempt]] = defaultdict(list)
        for task in tasks:
            self._by_job[task.attempt.job].append(task)

    def within(self, job: int, span: Span) -> list[RunningAttempt]:
        start, stop = span
        return [task for task in self._by_job.get(job, ()) if start <= task.attempt.index < stop]


class JobQueries:
    def __init__(self, actors: Actors, store: StoreReader) -> None:
        self._actors, self.store = actors, store

    async def ask_scheduler(
        self, waiters: list[WaitingRequest], jobs: list[int]
    ) -> tuple[list[Cause | None], RunningTasks]:
        causes, tasks = await self._actors.scheduler().explain(waiters, jobs)
        return causes, RunningTasks(tasks)

    async def jobs(self, selection: Selection, *, grouped: bool = False) -> list[JobView]:
        found, running = await self._list(selection, grouped)
        for job in found.unsampled:
            tasks = running.within(job.job, job.span)
            _add_samples(view := found.jobs[job.position], job.progress, tasks)
            idle = [task for task in tasks if task.attempt.idle_warning]
            if idle and view.reason is None:
                view.reason, view.message = "idle_gpu", _warning(idle)
        return found.jobs

    async def _list(
        self, selection: Selection, grouped: bool = False
    ) -> tuple[Listing, RunningTasks]:
        found = await self.store.read(job_list.list_jobs, selection, time.time(), grouped)

        # The scheduler is always asked, so that a cluster without one never looks idle.
        jobs = list({job.job for job in found.unsampled})
        causes, running = await self.ask_scheduler(list(found.unexplained), jobs)
        for cause, positions in zip(causes, found.unexplained.values(), strict=True):
            cause = cause or _ABOUT_TO_START
            for position in positions:
                job = found.jobs[position]
                job.reason, job.message = cause.code, cause.message
        return found, running

    async def _find(self, target: Target) -> tuple[Listing, list[RunningAttempt]]:
        """Returns a listing of one job, and its running tasks."""
        found, running = await self._list(Selection([target]))
        tasks = [task for job in found.unsampled for task in running.within(job.job, job.span)]
        return found, tasks

    async def show(self, target: Target) -> JobDetails:
        found, tasks = await self._find(target)
        job = await self.store.read(job_details.details, target, found.jobs[0])
        if found.unsampled:
            trees = await self._process_trees(tasks[:_MOST_TREES])
            job.families = [
                _tree_view(each, grant, trees[key])
                for each in tasks[:_MOST_TREES]
                for grant in each.attempt.grants
                if (key := (each.attempt.id, grant.host)) in trees
            ]
            tasks = [_with_new_sample(each, trees) for each in tasks]
            job.warning = _warning(tasks) or job.warning
            job.usage = UsageView(*astuple(_add_samples(job, found.unsampled[0].progress, tasks)))
        if job.ended_at is None:
            job.priority_parts = await self._actors.scheduler().breakdown(target.job)
        return job

    async def why(self, target: Target, visibility: Visibility) -> replies.Why:
        read = self.store.read
        found = await read(job_list.list_jobs, Selection([target]), time.time())
        (job,), waiting, start_at = await visibility.redact_jobs(found.jobs), None, None
        if job.state == "pending" or (job.tasks and job.tasks["pending"]):
            waiting = await self._actors.scheduler().why(target.job)
        if job.state == "pending" and job.reason is None:
            job.reason, job.message = _ABOUT_TO_START.code, _ABOUT_TO_START.message
        if job.reason == "start_time":
            start_at = (await read(job_list.find_one, target)).spec.start_at
        warning = await read(job_details.latest_warning, target)
        for each in found.unsampled:
            tasks = (await self.ask_scheduler([], [each.job]))[1].within(each.job, each.span)
            trees = await self._process_trees(tasks) if len(tasks) == 1 else {}
            warning = _warning([_with_new_sample(task, trees) for task in tasks]) or warning
        return _why_reply(job, waiting, start_at, warning)

    async def curve(self, target: Target) -> replies.UsageCurve:
        """Returns the usage curve of one task on its first host: a running one, or the latest."""
        found, tasks = await self._find(target)
        (job,), trees = found.jobs, await self._process_trees(tasks[:1])
        tree = trees.get((tasks[0].attempt.id, tasks[0].attempt.host)) if tasks else None
        points = tree.curve if tree else await self.store.read(dashboard.curve, target)
        cpus = job.cpus if len(job.hosts) < 2 or job.tasks else None
        return replies.UsageCurve(points, cpus, job.memory or 0)

    async def _process_trees(self, tasks: list[RunningAttempt]) -> _Trees:
        """Asks the tasks' keepers. A host that does not answer is left out."""
        by_host = defaultdict(list)
        for task in tasks:
            for host in task.attempt.hosts[:_MOST_TREES]:
                by_host[host].append(task.attempt.id)

        async def ask(host: str) -> list[ProcessTree]:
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
        found, tasks = await self._find(target)
        if found.jobs[0].tasks is not None:
            raise Refused(f"usage is charged to one task of an array, such as {target.job}.3")
        if not tasks:
            raise Refused(f"job {target} is not running")
        attempt = tasks[0].attempt
        await self._ask_keeper(attempt.host, Charge(attempt.id, pid, cpus))

    async def _ask_keeper(self, host: str, question: Query) -> list[ProcessTree]:
        return await self._actors.gateway(host, _HOST_TIMEOUT).ask_keeper(question)


def _why_reply(
    job: JobView, waiting: Why | None, start_at: float | None, warning: str | None
) -> replies.Why:
    """`waiting` is the scheduler's answer, if some of the job's tasks wait for room."""
    why = waiting or Why()
    if job.state == "running":
        since = format_moment(job.started_at or job.submitted_at)
        what = plural(job.tasks["running"], "task") + " running" if job.tasks else "it has run"
        why.reasons.insert(0, Cause("running", f"{what} on {', '.join(job.hosts)} since {since}"))
    elif job.state == "succeeded":
        ended = format_moment(job.ended_at or job.submitted_at)
        why.reasons = [Cause("succeeded", f"it ended with status 0 at {ended}")]
    elif job.reason is not None and (waiting is None or job.state != "pending"):
        why.reasons.insert(0, Cause(job.reason, job.message or ""))
    if warning is not None:
        if job.state == "succeeded":
            warning += ", so it may have stopped before its work was done"
        why.reasons.append(Cause("warned", warning))
    if job.reason == "start_time":
        why.expected_start = start_at
    return replies.Why(id=job.id, state=job.state, **asdict(why))


def _add_samples(job: JobView, ended: Progress, tasks: list[RunningAttempt]) -> Usage:
    """Sets the job's usage to that of its ended attempts and its running tasks, and returns it."""
    usage, slot_seconds = ended.usage or Usage(), ended.slot_seconds
    for task in tasks:
        if task.live is not None:
            usage.add(task.live.usage)
            slot_seconds += task.live.run_seconds * task.attempt.cpus
            job.set_usage(usage, slot_seconds)
    return usage


def _warning(tasks: list[RunningAttempt]) -> str | None:
    """Returns the warning of the first running task that has been warned of a limit or idleness."""
    for each in tasks:
        if warning := each.attempt.idle_warning or (each.live and each.live.warning):
            which = f"task {format_id(each.attempt.job, each.task)}: " if len(tasks) > 1 else ""
            return which + warning
    return None


def _with_new_sample(task: RunningAttempt, trees: _Trees) -> RunningAttempt:
    """Keeps the scheduler's older sample unless all of the task's hosts have answered."""
    keys = [(task.attempt.id, host) for host in task.attempt.hosts]
    if not all(key in trees for key in keys):
        return task
    return replace(task, live=sum_live_over_hosts([trees[key].live for key in keys]))


def _tree_view(task: RunningAttempt, grant: Grant, tree: ProcessTree) -> ProcessTreeView:
    return ProcessTreeView(
        id=format_id(task.attempt.job, task.task),
        host=grant.host,
        gpus=grant.gpus,
        allocation=task.attempt.grants,
        run_seconds=tree.live.run_seconds,
        usage=UsageView(*astuple(tree.live.usage)),
        **asdict(tree.live.current),
        processes=tree.processes,
    )
