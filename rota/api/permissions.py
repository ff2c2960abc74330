"""Enforces each request's rule on who may send it."""

from typing import Any, assert_never

from rota.api.context import Context
from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.protocol.requests import Access, Request
from rota.store import row_decoding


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
                problem = f"{caller.user} is not one"
                raise Refused(f"only an operator may {request.action}, and {problem}")
        case Access.CLUSTER_OWNER:
            if not caller.started_cluster:
                starter = f"{deployment.starter}, who started this cluster,"
                raise Refused(f"only {starter} may {request.action}")
        case _:
            assert_never(request.access)


async def _job_and_owner(request: Any, context: Context) -> tuple[Target, str]:
    """The owner is read each time, since a gateway can outlive the store that it has read from."""
    job: Target = request.id
    return job, await context.store.read(row_decoding.read_owner, job.job)
