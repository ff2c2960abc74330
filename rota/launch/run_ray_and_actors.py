"""Starts or joins Ray, creates rota's actors on it if this is the head, and waits for its end."""

import asyncio
import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import ray
from ray.job_config import JobConfig

import rota
from rota.actors import node_check, registry
from rota.actors.node_actors import create_node_actors
from rota.actors.registry import Handle
from rota.actors.scheduler import Scheduler
from rota.actors.share_tree import ShareTree
from rota.capacity import autoscaler, private_ray_api
from rota.capacity.ray_nodes import live_nodes, own_node, this_node
from rota.launch import tls_check, token_check
from rota.launch.host_address import is_listening, resolve_address
from rota.launch.join_check import RayHead
from rota.launch.ray_node import RayNode
from rota.launch.start_options import StartOptions
from rota.launch.supervisor_control import REFUSAL
from rota.model.cluster.ray_capacity import Autoscaling
from rota.model.errors import Refused, RotaError, Unreachable
from rota.node import processes
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder, this_host, this_user
from rota.protocol.deployment import Deployment

_NAME_ON_DASHBOARD = "rota: see Overview > Events, or `rota web`"
_POLL_INTERVAL = 2.0

log = logging.getLogger(__name__)


def run(home: ClusterFolder, plan: StartOptions, *, closed: bool) -> None:
    spool = Spool(home, this_host())
    spool.prepare()
    if plan.mode == "address":
        _run_on_existing_ray(home, plan, closed=closed)
        return

    if plan.mode == "join":
        tls_check.check_head(plan.address or "", os.environ, is_rotas=True)
        RayHead(plan.address or "").check_can_join(plan)
        node = RayNode(spool.runtime, plan)
    else:
        deployment = _deployment_for(home, plan, plan.autoscaling_config)
        if plan.mode == "head" and is_listening(f"{plan.ip}:{plan.port}"):
            raise Refused(f"port {plan.port} is in use; choose another with --port")
        node = RayNode(spool.runtime, plan)
        connect(node.address, plan.ip, node.folder)
    _write_facts(home, node.facts())
    actors = []
    if plan.mode != "join":
        actors = _create_head_actors(deployment, RayHead(node.address), closed=closed)
    log.info("Ray is up")

    # A head with a dashboard keeps its driver, which the dashboard lists as rota's Ray job.
    if plan.mode == "join" or not plan.runs_dashboard:
        starting = [actor.__ray_ready__.remote() for actor in actors]
        while starting and node.is_alive:  # Ray drops an actor whose creator leaves too early.
            _, starting = ray.wait(starting, timeout=1.0)
        ray.shutdown()
        node.wait_for_daemons_and_exit()
    while node.is_alive:
        signal.sigtimedwait([signal.SIGCHLD], 1.0)


def _run_on_existing_ray(home: ClusterFolder, plan: StartOptions, *, closed: bool) -> None:
    """Creates rota's actors on a Ray that somebody else has started, and waits for its end."""
    address = _resolve_ray_address(plan.address or "auto")
    tls_check.check_head(address, os.environ, is_rotas=False)
    head, config = RayHead(address), plan.autoscaling_config
    config_in_use = config or autoscaler.config_in_use(address)
    deployment = _deployment_for(home, plan, config_in_use)
    if config is not None and not deployment.autoscaling.types:
        missing = "worker in available_node_types that gives its resources.CPU"
        raise Refused(f"{config} has no {missing}")
    if deployment.runs_as_submitters:
        token_check.require_token_authentication(address)
    try:
        dashboard = connect(address, plan.ip)
    except (ConnectionError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise Unreachable(f"this machine is not in the Ray at {address}: {reason}") from None

    node = own_node()
    if (problem := asyncio.run(node_check.find_problem(node, deployment))) is not None:
        raise Refused(f"this machine's Ray node cannot take rota: {problem}")
    other = head.read_deployment()
    has_scheduler = registry.SCHEDULER in registry.existing()
    if other and has_scheduler and (other.head, other.home) != (deployment.head, deployment.home):
        raise Refused(f"rota already runs on this Ray, in {other.home} on {other.head}")
    url = f"http://{dashboard}" if dashboard else None
    _write_facts(home, {"node": this_node(), "address": address, "dashboard_url": url})
    _create_head_actors(deployment, head, closed=closed)
    while is_listening(address) and this_node() in {node.id for node in live_nodes()}:
        time.sleep(_POLL_INTERVAL)


def _resolve_ray_address(address: str) -> str:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS", "auto")
    if address != "auto":
        return resolve_address(address)
    known = set()
    for each in private_ray_api.local_head_addresses():
        with suppress(Refused):
            known.add(resolve_address(each))
    if len(live := sorted(filter(is_listening, known))) > 1:
        raise Refused(f"several Rays run on this machine; name one: {', '.join(live)}")
    if not live:
        raise Unreachable("no Ray runs on this machine; `rota start --head` starts one")
    return live[0]


def _deployment_for(home: ClusterFolder, plan: StartOptions, autoscaling: str | None) -> Deployment:
    return Deployment(
        version=rota.__version__,
        head=this_host(),
        home=home.path,
        is_personal=home.is_personal,
        starter=this_user(),
        is_shared=plan.is_shared,
        owns_ray=plan.mode != "address",
        has_ray_agents=plan.runs_dashboard,
        autoscaling=autoscaler.read_config(autoscaling) if autoscaling else Autoscaling(),
    )


def connect(address: str, ip: str | None, folder: str | None = None) -> str | None:
    """Returns the host and port of Ray's dashboard, if it has one."""
    context = ray.init(
        address,
        namespace=registry.NAMESPACE,
        job_config=JobConfig(metadata={"job_name": _NAME_ON_DASHBOARD}),
        log_to_driver=False,
        logging_level=logging.WARNING,
        _node_ip_address=ip,
        _temp_dir=folder,
    )
    return context.dashboard_url


def _create_head_actors(deployment: Deployment, head: RayHead, *, closed: bool) -> list[Handle]:
    head.publish_deployment(deployment)
    node = own_node()
    create = partial(
        registry.create, node_id=node.id, needs_nice_override=deployment.has_ray_agents
    )
    return [
        create(Scheduler, registry.SCHEDULER, deployment, closed),
        *create_node_actors(deployment, deployment.head, node),
        create(ShareTree, registry.SHARE_TREE, deployment),
    ]


def _write_facts(home: ClusterFolder, facts: dict[str, object]) -> None:
    """Records the running Ray's address, node and processes, for `rota status` and `rota stop`."""
    with open(f"{home.ray_info_file}.new", "w") as file:
        json.dump(facts | {"supervisor": os.getsid(0), "boot": processes.boot_id()}, file)
    os.replace(file.name, home.ray_info_file)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    home, status = ClusterFolder(sys.argv[1]), 0
    try:
        run(home, StartOptions.of(home.plan), closed="closed" in sys.argv[2:])
    except RotaError as error:
        print(f"{REFUSAL}{error}", flush=True)
        status = 1
    os._exit(status)  # Ray's exit handlers would wait for a Ray that has gone.


if __name__ == "__main__":
    main()
