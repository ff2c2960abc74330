"""Whether a node that joined Ray by itself can take rota's actors."""

from typing import Any

import ray
from msgspec import msgpack

from rota.actors import registry
from rota.capacity.nodes import Node, pinned_to
from rota.protocol.cluster_folder import this_host
from rota.protocol.deployment import Deployment

_TIMEOUT = 120.0


async def objection(node: Node, deployment: Deployment) -> str | None:
    version, encoded = deployment.version, msgpack.encode(deployment)

    def look() -> str | None:
        """It travels by value, since the node may have another rota, or none."""
        import sys

        try:
            import rota
        except ImportError:
            return f"rota is not installed there, for {sys.executable}"
        if rota.__version__ != version:
            return f"it has rota {rota.__version__}, and the head has {version}"
        from rota.actors.node_check import look_closer

        return look_closer(encoded)

    task: Any = ray.remote(look)
    call = task.options(num_cpus=0, scheduling_strategy=pinned_to(node.id)).remote()
    try:
        found: str | None = await registry.answer(call, _TIMEOUT)
    except registry.NoAnswer as failure:
        return f"it runs no task of rota's: {failure}"
    return found


def look_closer(encoded: bytes) -> str | None:
    deployment = msgpack.decode(encoded, type=Deployment)
    home = deployment.home_of("")
    if this_host() != deployment.head and home.path != deployment.home and home.is_running:
        return f"another cluster runs there in {home.path}; stop that one"
    return deployment.objection(deployment.version)
