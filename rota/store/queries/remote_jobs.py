"""Queries the folders that the head keeps for jobs from other machines."""

import json
from collections.abc import Iterator
from sqlite3 import Connection

from rota.model.jobs.job import JobSpec
from rota.model.jobs.kinds import EarlierJob, RemoteFolder
from rota.model.units import Moment
from rota.store import row_decoding


def folders_in_use(database: Connection, user: str, ended_after: Moment) -> list[bytes]:
    """Lists the snapshots and folders of the user's remote jobs that are unfinished or recent."""
    query = """
        SELECT spec FROM jobs WHERE NOT ended AND user = :user
        UNION ALL SELECT spec FROM jobs WHERE job_ended_at > :after AND user = :user
    """
    paths: set[bytes] = set()
    for (body,) in database.execute(query, {"user": user, "after": ended_after}):
        spec = row_decoding.decode_spec(body)
        if (remote := spec.remote_folder) is not None:
            paths |= {remote.snapshot, row_decoding.read_launch(database, spec.launch).cwd}
            paths.update(job.snapshot for job in remote.earlier_jobs)
    return sorted(paths)


def from_folder(
    database: Connection, jobs: list[int], user: str, origin: bytes
) -> list[EarlierJob]:
    """Lists those jobs that the user sent from this folder, and the jobs that they waited for."""
    found: dict[EarlierJob, None] = {}
    for _, spec, remote in _remote_jobs(database, jobs):
        if (spec.user, remote.origin) == (user, origin):
            own = EarlierJob(row_decoding.read_launch(database, spec.launch).cwd, remote.snapshot)
            found |= dict.fromkeys([*remote.earlier_jobs, own])
    return list(found)


def among(database: Connection, jobs: list[int]) -> list[str]:
    """Lists the ids of those jobs whose folders came from another machine."""
    return [str(job) for job, _, _ in _remote_jobs(database, jobs)]


def _remote_jobs(
    database: Connection, jobs: list[int]
) -> Iterator[tuple[int, JobSpec, RemoteFolder]]:
    query = f"SELECT id, spec FROM jobs WHERE id {row_decoding.IN_JSON_LIST} ORDER BY id"
    for job, body in database.execute(query, (json.dumps(jobs),)):
        spec = row_decoding.decode_spec(body)
        if spec.remote_folder is not None:
            yield job, spec, spec.remote_folder
