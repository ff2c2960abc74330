"""Gives a job from another machine a folder on the head, and an environment of the cluster's.

Such a job is a staged job. Its inputs are the snapshot that the client has uploaded, and its logs
and outputs go to its own folder on the head, from which `rota fetch` reads them.
"""

import asyncio
import logging
import os
import pwd
import sys
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from rota.api.context import Context
from rota.model import size_limits
from rota.model.errors import Refused, RotaError
from rota.model.files.output_names import fixed_start
from rota.model.files.staged_paths import stays_inside
from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import DependencyKind
from rota.model.jobs.kinds import EarlierJob, RemoteFolder
from rota.model.units import Seconds
from rota.node.staging import protocol, remote_folders
from rota.protocol.deployment import Deployment
from rota.protocol.requests import JobFields
from rota.store.queries import cluster_state, remote_jobs

_PATH = "/usr/local/bin:/usr/bin:/bin"
_TIMEOUT: Seconds = 150.0
_PRUNE_EVERY: Seconds = 3600.0
_SHORTEST_KEPT: Seconds = 3600.0  # A client may still be about to submit a snapshot's job.

log = logging.getLogger(__name__)


def login_environment(user: str, deployment: Deployment) -> dict[str, str]:
    """Returns a bare environment for a user's job, with the cluster's own Python first on PATH."""
    account = user if deployment.runs_as_submitters else deployment.starter
    home, shell = str(Path.home()), "/bin/sh"
    with suppress(KeyError):  # Containers often run under an id that has no name.
        entry = pwd.getpwnam(account)
        shell = entry.pw_shell or shell
        if account != deployment.starter:
            home = entry.pw_dir
    return {
        "HOME": home,
        "USER": account,
        "LOGNAME": account,
        "SHELL": shell,
        "LANG": "C.UTF-8",
        "PATH": f"{os.path.dirname(sys.executable)}:{_PATH}",
    }


async def localize(job: JobFields, context: Context) -> tuple[JobFields, RemoteFolder | None]:
    """Returns the job with the cluster's paths and variables, and the folder it is staged from."""
    if job.remote is None:
        return job, None
    login = await _login_environment(context)
    environment = {os.fsencode(name): os.fsencode(value) for name, value in login.items()}
    changes: dict[str, object] = {"environment": environment | job.environment}
    if job.remote.snapshot is None or job.remote.results is None:
        changes["cwd"] = _expand_home(job.cwd, os.fsencode(login["HOME"]))
        return job.model_copy(update=changes), None

    if job.options.get("encrypt") and context.services.host != context.services.deployment.head:
        raise Refused("--encrypt needs the head's key, so a remote job cannot submit it from here")
    origin = job.remote.origin or job.cwd
    earlier = await _earlier_jobs(job, origin, context)
    root, name = await user_folder(context), job.remote.results.encode()
    await ask(context, root, remote_folders.MakeJobFolder(name, _log_folders(job)))
    changes["cwd"] = os.path.join(root, remote_folders.JOBS, name)
    snapshot = os.path.join(root, remote_folders.SNAPSHOTS, job.remote.snapshot.encode())
    return job.model_copy(update=changes), RemoteFolder(
        snapshot, job.cwd, origin, time.time(), earlier
    )


async def user_folder(context: Context) -> bytes:
    """Returns the folder on the head that has the caller's uploads and their jobs' files.

    Clusters may share home folders, and none must prune what the jobs of another need.
    """
    deployment = context.services.deployment
    settings = await context.store.read(cluster_state.settings)
    home = (await _login_environment(context))["HOME"]
    above = settings.web.remote_folder or os.path.join(home, ".rota", "remote")
    cluster = f"{deployment.head}-{sha256(os.fsencode(deployment.home)).hexdigest()[:6]}"
    return os.fsencode(os.path.join(above, f"{context.caller.user}@{cluster}"))


async def ask(
    context: Context, root: bytes, request: remote_folders.Request, owner: str | None = None
) -> remote_folders.Reply:
    """Has a worker on the head do something with the rights of the caller, or of `owner`."""
    head = context.services.deployment.head
    paths = protocol.AllowedPaths("", root, {}, {}, umask=0o022, is_remote_folder=True)
    gateway = context.services.actors.gateway(head, _TIMEOUT)
    answer = await gateway.stage_files(owner or context.caller.user, paths, protocol.wrap(request))
    reply: remote_folders.Reply = protocol.unwrap(answer, remote_folders.Reply)
    if reply.problem is not None:
        raise Refused(f"on {head}: {reply.problem}")
    return reply


async def prune_now_and_then(context: Context, root: bytes) -> None:
    """Removes the caller's snapshots whose jobs ended longer ago than the site keeps them."""
    pruned_at, user, now = context.services.snapshots_pruned_at, context.caller.user, time.time()
    if now - pruned_at.get(user, 0.0) < _PRUNE_EVERY:
        return
    pruned_at[user] = now
    try:
        kept = (await context.store.read(cluster_state.settings)).retention.snapshots
        before = now - max(kept, _SHORTEST_KEPT)
        in_use = await context.store.read(remote_jobs.folders_in_use, user, before)
        await ask(context, root, remote_folders.Prune(in_use, before))
    except RotaError as error:
        log.warning("the old snapshots of %s are not removed this time: %s", user, error)


async def _earlier_jobs(job: JobFields, origin: bytes, context: Context) -> tuple[EarlierJob, ...]:
    """In a shared folder, a job would find what the jobs that it waits for have written there."""
    ids = (text for kind in DependencyKind for text in job.options.get(kind.value) or ())
    if not (awaited := [parse_id(text)[0] for text in ids]):
        return ()
    user = context.caller.user
    jobs = await context.store.read(remote_jobs.from_folder, awaited, user, origin)
    size_limits.REMOTE_DEPENDENCIES.check(len(jobs), "what the job waits for, directly or not,")
    return tuple(jobs)


async def _login_environment(context: Context) -> dict[str, str]:
    user, deployment = context.caller.user, context.services.deployment
    return await asyncio.to_thread(login_environment, user, deployment)


def _expand_home(path: bytes, home: bytes) -> bytes:
    return os.path.join(home, b"" if path == b"~" else path.removeprefix(b"~/"))


def _log_folders(job: JobFields) -> list[bytes]:
    """The folders that the job's logs go to exist on the client, so they must exist here too."""
    axes = [os.fsdecode(axis) for axis, _ in job.options.get("sweep") or ()]
    names = filter(None, map(job.options.get, ("stdout", "stderr")))
    folders = (os.path.dirname(fixed_start(os.fsdecode(name), axes)) for name in names)
    return list(filter(stays_inside, map(os.fsencode, folders)))
