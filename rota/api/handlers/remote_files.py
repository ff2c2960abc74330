"""Handles the requests by which another machine sends a job's folder, and fetches what it wrote."""

import os
from io import BytesIO

from rota.api import remote_jobs
from rota.api.context import Context
from rota.engine.background_tasks import in_background
from rota.model import size_limits
from rota.model.errors import Invalid, Refused
from rota.model.jobs.job import Target
from rota.node.staging import remote_folders
from rota.protocol import replies, requests
from rota.store import row_decoding


@requests.MakeSnapshot.handler
async def make_snapshot(request: requests.MakeSnapshot, context: Context) -> replies.Snapshot:
    files = {
        file.name: remote_folders.SnapshotFile(file.digest, file.mode, file.modified_ns)
        for file in request.files
    }
    root = await remote_jobs.user_folder(context)
    reply = await remote_jobs.ask(context, root, remote_folders.Snapshot(files, request.folders))
    if reply.snapshot is not None:
        in_background(remote_jobs.prune_now_and_then(context, root))
    return replies.Snapshot(reply.snapshot, reply.missing)


@requests.Upload.handler
async def upload(request: requests.Upload, context: Context) -> None:
    size_limits.UPLOAD.check(len(context.payload), "the upload")
    if sum(part.size for part in request.parts) != len(context.payload):
        raise Invalid("parts: their sizes must add up to the size of the payload")
    payload, parts = BytesIO(context.payload), []
    for part in request.parts:
        size_limits.REMOTE_FOLDER.check(part.offset + part.size, "a file")
        content = payload.read(part.size)
        parts.append(remote_folders.Part(part.digest, part.offset, content, part.is_last))
    root = await remote_jobs.user_folder(context)
    await remote_jobs.ask(context, root, remote_folders.Upload(parts))


@requests.ListJobFiles.handler
async def list_job_files(request: requests.ListJobFiles, context: Context) -> list[replies.JobFile]:
    owner, folder = await _owner_and_folder(request.id, context)
    reply = await remote_jobs.ask(context, folder, remote_folders.ListJobFiles(folder), owner)
    return [
        replies.JobFile(
            os.fsdecode(file.name), file.size, file.modified, file.mode & 0o777, file.inode
        )
        for file in reply.files
    ]


@requests.ReadJobFile.handler
async def read_job_file(
    request: requests.ReadJobFile, context: Context
) -> replies.WithPayload[None]:
    owner, folder = await _owner_and_folder(request.id, context)
    read = remote_folders.ReadJobFile(folder, request.name, request.inode, request.offset)
    return replies.WithPayload(None, (await remote_jobs.ask(context, folder, read, owner)).content)


async def _owner_and_folder(job: Target, context: Context) -> tuple[str, bytes]:
    spec, launch = await context.store.read(row_decoding.read_spec_and_launch, job.job)
    if spec.remote_folder is None:
        raise Refused(
            f"job {job.job} came with no folder from another machine, so there is nothing to "
            f"fetch; it runs in {launch.cwd.decode(errors='replace')} on the cluster"
        )
    return spec.user, launch.cwd
