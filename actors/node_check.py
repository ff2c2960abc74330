"""Checks whether a node that joined Ray without `rota start` can run rota's actors."""

import pickle
import sys
from typing import Any, cast

import ray

from rota.actors import registry
from rota.capacity.ray_nodes import Node, pinned_to
from rota.protocol.deployment import Deployment

_TIMEOUT = 120.0


async def find_problem(node: Node, deployment: Deployment) -> str | None:
    version, pickled = deployment.version, pickle.dumps(deployment)

    def check() -> str | None:
        """Runs on the node, which may have another rota or none, so it must not refer to any."""
        try:
            import rota
        except ImportError:
            return f"rota is not installed there, for {sys.executable}"
        if rota.__version__ != version:
            return f"it has rota {rota.__version__}, and the head has {version}"
        from rota.protocol.cluster_folder import this_host

        cluster: Deployment = pickle.loads(pickled)
        home = cluster.home_of("")
        if this_host() != cluster.head and home.path != cluster.home and home.is_running:
            return f"another cluster runs there in {home.path}; stop that one"
        return cluster.join_error(version)

    task: Any = ray.remote(check)
    call = task.options(num_cpus=0, scheduling_strategy=pinned_to(node.id)).remote()
    try:
        return cast(str | None, await registry.answer(call, _TIMEOUT))
    except registry.NoAnswer as failure:
        return f"rota cannot run a Ray task there: {failure}"
