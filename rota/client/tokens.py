"""Asks the cluster for one of the caller's tokens."""

from __future__ import annotations

import os

from rota.protocol.options.value_types import duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.client.record import Fields
    from rota.protocol.connection import GatewayClient


def get(gateway: GatewayClient, name: str | None, expires: object) -> Fields:
    """A token that expires gets a name of its own, so that the default token stays as it is."""
    lifetime = None if expires is None else duration(expires)
    if name is None and lifetime is not None:
        name = f"temporary-{os.urandom(3).hex()}"
    return dict(gateway.query("token", name=name, lifetime=lifetime))
