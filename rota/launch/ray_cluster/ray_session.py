"""Runs this machine's Ray node with rota on it, as the supervisor's child, until Ray has gone."""

import logging
import os
import signal
import sys

from rota.launch.host_address import is_listening
from rota.launch.ray_cluster import create_actors
from rota.launch.ray_cluster.existing_ray import attach
from rota.launch.ray_cluster.join_check import RayHead
from rota.launch.ray_cluster.ray_node import RayNode
from rota.launch.start_options import StartOptions
from rota.launch.supervisor_control import REFUSAL
from rota.model.errors import Refused, RotaError
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder, this_host

log = logging.getLogger(__name__)


def run(home: ClusterFolder, plan: StartOptions, *, closed: bool) -> None:
    spool = Spool(home, this_host())
    spool.prepare()
    if plan.mode == "address":
        attach(home, plan, closed=closed)
        return

    if plan.mode == "join":
        RayHead(plan.address or "").check_can_join(plan)
        node = RayNode(spool.runtime, plan)
    else:
        deployment = create_actors.deployment_for(home, plan, plan.autoscaling_config)
        if plan.mode == "head" and is_listening(f"{plan.ip}:{plan.port}"):
            raise Refused(f"port {plan.port} is in use; choose another with --port")
        node = RayNode(spool.runtime, plan)
        create_actors.connect(node.address, plan.ip, node.folder)
    create_actors.write_facts(home, node.facts())
    if plan.mode != "join":
        create_actors.create_head_actors(deployment, RayHead(node.address), closed=closed)
    log.info("Ray is up")

    while node.is_alive:
        signal.sigtimedwait([signal.SIGCHLD], 1.0)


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
