"""What a gateway answers to the requests that only Grid Engine's commands make."""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from rota.actors.directory import SCHEDULER
from rota.actors.discretion import Discretion
from rota.actors.library import Library
from rota.actors.peers import Peers
from rota.config import requests
from rota.model.events import Submit
from rota.model.people import Caller
from rota.store import rows, tasks


async def task_listing(
    library: Library, peers: Peers, request: requests.TasksRequest
) -> dict[str, Any]:
    query = tasks.Query(
        request.ids, request.names, request.users, request.ended, request.bare, request.detailed
    )
    jobs = await library.read(tasks.tasks, query)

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
    spec, _ = await library.read(rows.read_submitted, request.id.job)
    await discretion.require_owner(request.id.job, spec.user)
    return Submit(
        caller, replace(spec, user=caller.user, place=None), hold=request.hold, must_fit=False
    )
