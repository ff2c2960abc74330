"""Handles the requests that list, describe or wait for jobs."""

import time

from msgspec import to_builtins

from rota.api.actor_interfaces import DEFAULT_TIMEOUT
from rota.api.context import Context
from rota.api.queries import attempts
from rota.model.errors import Refused
from rota.model.views.attempt_listing import AttemptPage, AttemptQuery
from rota.model.views.job_details import JobDetails, StoredScript
from rota.model.views.listings import JobView, Selection
from rota.protocol import replies, requests
from rota.store import row_decoding
from rota.store.queries import (
    job_details,
    job_list,
    job_search,
    jobs_with_tasks,
    task_list,
    task_numbers,
)


@requests.ListJobs.handler
async def list_jobs(request: requests.ListJobs, context: Context) -> list[JobView]:
    selection = request.select.selection(context.caller.user)
    jobs = await context.services.jobs.jobs(selection, grouped=request.grouped)
    return await context.visibility.redact_jobs(jobs)


@requests.LatestJobs.handler
async def latest_jobs(request: requests.LatestJobs, context: Context) -> list[JobView]:
    latest = Selection(await context.store.read(job_search.latest_jobs, context.caller.user))
    return (await context.store.read(job_list.list_jobs, latest, time.time())).jobs


@requests.ListJobsWithTasks.handler
async def list_jobs_with_tasks(
    request: requests.ListJobsWithTasks, context: Context
) -> replies.JobsWithTasks:
    query = jobs_with_tasks.Query(
        request.ids, request.names, request.users, request.ended, request.bare, request.detailed
    )
    jobs = await context.store.read(jobs_with_tasks.tasks, query)

    # The scheduler is always asked, so that a cluster without one never looks idle.
    running = [job["id"] for job in jobs if job.get("running")]
    priorities, samples, successors = await context.scheduler.priorities_and_samples(
        running if request.ranked else None,
        running if request.sampled else [],
        [job["id"] for job in jobs] if request.successors else [],
    )
    for job, others in zip(jobs, successors, strict=False):
        job["successors"] = others
    live = {each.attempt.id: each.live for each in samples if each.live is not None}
    tasks = (task for job in jobs for task in job.get("running", ()))
    for task in (task for task in tasks if task["attempt"] in live):
        sample = live[task["attempt"]]
        task["usage"], task["vmem"] = to_builtins(sample.usage), sample.current.vmem
    return replies.JobsWithTasks(await context.visibility.redact_jobs_with_tasks(jobs), priorities)


@requests.ListAttempts.handler
async def list_attempts(request: requests.ListAttempts, context: Context) -> AttemptPage:
    query = AttemptQuery(**{name: getattr(request, name) for name in AttemptQuery._fields})
    page = await attempts.page(query, context.store, context.scheduler, is_ranked=request.ranked)
    await context.visibility.redact_launches(page.jobs)
    return page


@requests.ListTasks.handler
async def list_tasks(request: requests.ListTasks, context: Context) -> replies.TaskPage:
    owner, rows, skip = await context.store.read(
        task_list.page, request.id, request.states, request.skip, request.most
    )
    return replies.TaskPage(await context.visibility.redact_tasks(owner, rows), skip)


@requests.StartedTasks.handler
async def started_tasks(request: requests.StartedTasks, context: Context) -> list[int]:
    return await context.store.read(job_list.started_tasks, request.id)


@requests.FindNumbers.handler
async def find_numbers(request: requests.FindNumbers, context: Context) -> list[str | None]:
    return await context.store.read(task_numbers.find, request.numbers)


@requests.Show.handler
async def show(request: requests.Show, context: Context) -> JobDetails:
    return await context.visibility.redact_details(await context.services.jobs.show(request.id))


@requests.Why.handler
async def why(request: requests.Why, context: Context) -> replies.Why:
    return await context.services.jobs.why(request.id, context.visibility)


@requests.UsageCurve.handler
async def usage_curve(request: requests.UsageCurve, context: Context) -> replies.UsageCurve:
    return await context.services.jobs.curve(request.id)


@requests.Wait.handler
async def wait(request: requests.Wait, context: Context) -> replies.Waited:
    scheduler = context.services.actors.scheduler(request.timeout + DEFAULT_TIMEOUT)
    settled = await scheduler.wait(request.ids, request.timeout)
    found = await context.store.read(job_list.list_jobs, Selection(request.ids), time.time())
    return replies.Waited(settled, await context.visibility.redact_jobs(found.jobs))


@requests.Scripts.handler
async def scripts(request: requests.Scripts, context: Context) -> list[StoredScript]:
    user = context.caller.user
    return await context.store.read(job_details.scripts, request.select.selection(user), user)


@requests.Script.handler
async def script(request: requests.Script, context: Context) -> replies.WithPayload[None]:
    _, launch = await context.store.read(row_decoding.read_spec_and_launch, request.id.job)
    if launch.script is None:
        raise Refused(f"job {request.id.job} runs a command, and has no script")
    content = await context.store.read(row_decoding.read_blob, launch.script)
    return replies.WithPayload(None, content)


@requests.Events.handler
async def events(request: requests.Events, context: Context) -> replies.EventPage:
    scheduler = context.services.actors.scheduler(2 * DEFAULT_TIMEOUT)
    page = await scheduler.events(request.place, request.follow, request.audit)
    await context.visibility.redact_events(page["events"])
    return page
