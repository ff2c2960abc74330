"""Fails the Ray tasks and actors that need more than any node of the job's Ray has.

Ray lets them wait for the autoscaler, unless that reports them as infeasible. A job's Ray cannot
grow and has no autoscaler, so its head makes the report.
"""

import time
from contextlib import suppress
from itertools import count
from typing import Any

_TIMEOUT = 5.0
_POLL_INTERVAL = 2.0


def watch(node: Any) -> None:
    from ray.exceptions import RayError

    gcs = node.get_gcs_client()
    if not hasattr(gcs, "report_autoscaling_state"):
        return  # It is private, and the job's version of Ray lacks it.
    for version in count(1):
        time.sleep(_POLL_INTERVAL)
        with suppress(RayError):  # Ray is busy, or is shutting down.
            _report(gcs, version)


def _report(gcs: Any, version: int) -> None:
    from ray.core.generated import autoscaler_pb2

    messages: Any = autoscaler_pb2
    reply = gcs.get_cluster_resource_state(timeout_s=_TIMEOUT)
    state = messages.GetClusterResourceStateReply.FromString(reply).cluster_resource_state
    infeasible = [
        pending.request
        for pending in state.pending_resource_requests
        if not any(_could_fit(pending.request, node) for node in state.node_states)
    ]
    if infeasible:
        report = messages.AutoscalingState(
            autoscaler_state_version=version, infeasible_resource_requests=infeasible
        )
        gcs.report_autoscaling_state(report.SerializeToString(), timeout_s=_TIMEOUT)


def _could_fit(request: Any, node: Any) -> bool:
    """The resources of a placement group appear only once the group has been placed."""
    return all(
        "_group_" in name or amount <= node.total_resources.get(name, 0)
        for name, amount in request.resources_bundle.items()
        if not name.startswith("node:__internal_implicit")  # Every node has these, unlisted.
    )
