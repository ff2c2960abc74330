"""Fetches advance reservations, which are the only kind that Slurm's commands show."""

import math

from rota.dialects.slurm import Fields
from rota.protocol.connection import GatewayClient


def fetch(gateway: GatewayClient, names: list[str] | None = None) -> list[Fields]:
    """Takes names or ids, or None for all. Backfill's reservations have no id, and are left out."""
    found = [
        each | {"cpus": math.ceil(each["cpus"])}
        for each in gateway.query("reservations")
        if each["id"] is not None
    ]
    return [each for each in found if names is None or each["id"] in names or each["name"] in names]


def find_ids(gateway: GatewayClient, names: list[str]) -> set[int] | None:
    """Returns None if there are none to find."""
    return {int(each["id"]) for each in fetch(gateway, names)} if names else None


def hosts_of(reservation: Fields) -> list[str]:
    return list(dict.fromkeys(place.partition("@")[2] for place in reservation["hosts"]))
