"""Enforces each request's rule on who may send it."""

from typing import Any, assert_never

from rota.api.context import Context
from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.protocol.requests import Access, Request


async def check(request: Request[Any], context: Context) -> None:
    deployment, caller = context.services.deployment, context.caller
    await context.visibility.require_served(deployment)
    match request.access:
        case Access.USER:
            pass
        case Access.JOB_OWNER:
            if not caller.started_cluster:
                await context.visibility.require_owner(*await _job_and_owner(request, context))
        case Access.JOB_ACCOUNT:
            if deployment.runs_as_submitters:  # On any other cluster, all jobs share one account.
                job, owner = await _job_and_owner(request, context)
                if caller.user != owner:
                    raise Refused(f"job {job} is {owner}'s, and so are its files")
        case Access.OPERATOR:
            if not await context.visibility.is_operator():
                raise Refused(f"only an operator may do this, and {caller.user} is not one")
        case Access.CLUSTER_OWNER:
            if not caller.started_cluster:
                raise Refused(f"only {deployment.starter}, who started this cluster, may do this")
        case _:
            assert_never(request.access)


async def _job_and_owner(request: Any, context: Context) -> tuple[Target, str]:
    job: Target = request.id
    return job, await context.services.jobs.owner_of(job.job)
