"""Runs rota on a Ray cluster that somebody else has started."""

import asyncio
import os
import time
from contextlib import suppress

from ray._private.services import find_gcs_addresses, get_webui_url_from_internal_kv
from ray._raylet import AuthenticationMode, get_authentication_mode  # type: ignore[attr-defined]

from rota.actors import node_check, registry
from rota.capacity import autoscaler
from rota.capacity.ray_nodes import live_nodes, own_node, this_node
from rota.launch import host_address
from rota.launch.ray_cluster import create_actors
from rota.launch.ray_cluster.join_check import RayHead
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused, Unreachable
from rota.protocol.cluster_folder import ClusterFolder

_POLL_INTERVAL = 2.0


def attach(home: ClusterFolder, plan: StartOptions, *, closed: bool) -> None:
    """Creates rota's actors, and returns when this machine's Ray node has gone."""
    address = _resolve_ray_address(plan.address or "auto")
    head, config = RayHead(address), plan.autoscaling_config
    config_in_use = config or autoscaler.config_in_use(address)
    deployment = create_actors.deployment_for(home, plan, config_in_use)
    if config is not None and not deployment.autoscaling.types:
        raise Refused(
            f"{config} has no worker in available_node_types that gives its resources.CPU"
        )
    if deployment.runs_as_submitters and get_authentication_mode() != AuthenticationMode.TOKEN:
        raise Refused("this Ray takes work from anybody, so --shared needs RAY_AUTH_MODE=token")
    try:
        create_actors.connect(address, plan.ip)
    except (ConnectionError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise Unreachable(f"this machine is no node of the Ray at {address}: {reason}") from None

    node = own_node()
    if (problem := asyncio.run(node_check.find_problem(node, deployment))) is not None:
        raise Refused(f"this machine's Ray node cannot take rota: {problem}")
    other = head.read_deployment()
    has_scheduler = registry.SCHEDULER in registry.existing()
    if other and has_scheduler and (other.head, other.home) != (deployment.head, deployment.home):
        raise Refused(f"this Ray has a rota already, in {other.home} on {other.head}")
    dashboard = get_webui_url_from_internal_kv()  # type: ignore[no-untyped-call]
    url = f"http://{dashboard}" if dashboard else None
    create_actors.write_facts(home, {"node": this_node(), "address": address, "dashboard_url": url})
    create_actors.create_head_actors(deployment, head, closed=closed)
    while host_address.is_listening(address) and this_node() in {node.id for node in live_nodes()}:
        time.sleep(_POLL_INTERVAL)


def _resolve_ray_address(address: str) -> str:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS", "auto")
    if address != "auto":
        return host_address.resolve_address(address)
    known = set()
    for each in find_gcs_addresses():  # type: ignore[no-untyped-call]
        with suppress(Refused):
            known.add(host_address.resolve_address(each))
    if len(live := sorted(filter(host_address.is_listening, known))) > 1:
        raise Refused(f"several Rays run on this machine; name one: {', '.join(live)}")
    if not live:
        raise Unreachable("no Ray runs on this machine; `rota start --head` starts one")
    return live[0]
