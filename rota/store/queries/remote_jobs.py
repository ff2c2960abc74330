"""Queries the folders that the head keeps for jobs from other machines."""

from sqlite3 import Connection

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
    return sorted(paths)
