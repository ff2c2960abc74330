"""What a gateway answers to the requests that only Grid Engine's commands make."""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from rota.actors.calls import Peers
from rota.actors.registry import SCHEDULER
from rota.api.queries.store_reader import Library
from rota.api.visibility import Discretion
from rota.model.messages.events import Submit
from rota.model.users import Caller
from rota.protocol import requests
from rota.store import row_decoding
from rota.store.queries import jobs_with_tasks


async def task_listing(
    library: Library, peers: Peers, request: requests.TasksRequest
) -> dict[str, Any]:
    query = jobs_with_tasks.Query(
        request.ids, request.names, request.users, request.ended, request.bare, request.detailed
    )
    jobs = await library.read(jobs_with_tasks.tasks, query)

    # The scheduler is always asked, so that a cluster with none never looks idle.
    running = [job["id"] for job in jobs if job["running"]]
    awaited = [job["id"] for job in jobs] if request.successors else []
    priorities, samples, successors = await peers.call(
        SCHEDULER,
        "standings",
        running if request.ranked else None,
        running if request.sampled else [],
        awaited,
    )
    for job, others in zip(jobs, successors, strict=False):
        job["successors"] = others
    live = {each.attempt.id: each.live for each in samples if each.live is not None}
    for task in (task for job in jobs for task in job["running"] if task["attempt"] in live):
        sample = live[task["attempt"]]
        task["usage"], task["vmem"] = to_builtins(sample.usage), sample.current.vmem
    return {"jobs": jobs, "priorities": priorities}


async def copy_of(
    library: Library, request: requests.CopyRequest, caller: Caller, discretion: Discretion
) -> Submit:
    spec, _ = await library.read(row_decoding.read_submitted, request.id.job)
    await discretion.require_owner(request.id.job, spec.user)
    return Submit(
        caller, replace(spec, user=caller.user, place=None), hold=request.hold, must_fit=False
    )
