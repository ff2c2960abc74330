"""Creates rota's actors on a Ray cluster, from the node that has the store."""

import json
import logging
import os

import ray
from ray.job_config import JobConfig

import rota
from rota.actors import registry
from rota.actors.node_actors import create_node_actors
from rota.actors.scheduler import Scheduler
from rota.actors.share_tree import ShareTree
from rota.capacity.autoscaler import read_config
from rota.capacity.ray_nodes import own_node
from rota.launch.ray_cluster.join_check import RayHead
from rota.launch.start_options import StartOptions
from rota.model.cluster.ray_capacity import Autoscaling
from rota.node import processes
from rota.protocol.cluster_folder import ClusterFolder, this_host, user_name
from rota.protocol.deployment import Deployment

_NAME_ON_DASHBOARD = "rota: see Overview > Events, or `rota web`"


def deployment_for(
    home: ClusterFolder, plan: StartOptions, autoscaling_config: str | None
) -> Deployment:
    return Deployment(
        version=rota.__version__,
        head=this_host(),
        home=home.path,
        is_personal=home.is_personal,
        starter=user_name(os.getuid()),
        is_shared=plan.is_shared,
        owns_ray=plan.mode != "address",
        autoscaling=read_config(autoscaling_config) if autoscaling_config else Autoscaling(),
    )


def connect(address: str, ip: str | None, folder: str | None = None) -> None:
    ray.init(
        address,
        namespace=registry.NAMESPACE,
        job_config=JobConfig(metadata={"job_name": _NAME_ON_DASHBOARD}),
        log_to_driver=False,
        logging_level=logging.WARNING,
        _node_ip_address=ip,
        _temp_dir=folder,
    )


def create_head_actors(deployment: Deployment, head: RayHead, *, closed: bool) -> None:
    head.publish_deployment(deployment)
    node = own_node()
    registry.create(ShareTree, registry.SHARE_TREE, node.id, deployment.home)
    registry.create(Scheduler, registry.SCHEDULER, node.id, deployment, closed)
    create_node_actors(deployment, deployment.head, node)


def write_facts(home: ClusterFolder, facts: dict[str, object]) -> None:
    """Records the running Ray's address, node and processes, for `rota status` and `rota stop`."""
    with open(f"{home.ray_info_file}.new", "w") as file:
        json.dump(facts | {"supervisor": os.getsid(0), "boot": processes.boot_id()}, file)
    os.replace(file.name, home.ray_info_file)
