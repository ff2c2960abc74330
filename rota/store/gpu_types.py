"""Finds the type of the GPUs that an attempt holds, from the stored descriptions of the hosts."""

from sqlite3 import Connection

from msgspec import msgpack

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs.attempts import Attempt

_decode_host = msgpack.Decoder(HostInfo).decode


def gpu_type_of(database: Connection, attempt: Attempt) -> str | None:
    """Several types are joined with `+`. Returns None if there is no GPU with a known type."""
    types = set()
    for grant in attempt.grants:
        if grant.gpus:
            for (body,) in database.execute("SELECT body FROM hosts WHERE name = ?", (grant.host,)):
                types |= set(map(_decode_host(body).gpus.get, grant.gpus))
    return "+".join(sorted(filter(None, types))) or None
