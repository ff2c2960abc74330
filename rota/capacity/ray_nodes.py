"""Lists Ray's nodes and their resources, and pins actors to them."""

import re
from typing import Any

import ray
from msgspec import Struct, field
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rota.capacity import private_ray_api
from rota.model.cluster.ray_capacity import Capacity
from rota.model.units import Bytes, Moment

JOINED_LABEL = "rota.io/joined"  # `rota start --join` sets this, once it has checked the node.
TYPE_LABEL = "ray.io/node-group"
ID_LABEL = "ray.io/node-id"
ACCELERATOR_LABEL, ACCELERATOR_RESOURCE = "ray.io/accelerator-type", "accelerator_type:"

_BUILT_IN = re.compile(
    r"CPU|GPU|memory|object_store_memory|bundle|(node|accelerator_type):.*|.*_group_[0-9a-f_]+"
)


class Node(Struct, frozen=True):
    id: str
    name: str  # Two nodes may have the same name.
    cpus: int
    memory: Bytes
    gpus: int
    gpu_type: str
    labels: dict[str, str] = field(default_factory=dict)
    custom: dict[str, float] = field(default_factory=dict)
    was_joined: bool = False
    address: str = ""


def live_nodes() -> list[Node]:
    return [_node(entry) for entry in ray.nodes() if entry["Alive"]]  # type: ignore[no-untyped-call]


def _node(entry: dict[str, Any]) -> Node:
    resources, labels = entry["Resources"], entry["Labels"]
    for key in (key for key in resources if key.startswith(ACCELERATOR_RESOURCE)):
        if not labels.get(ACCELERATOR_LABEL):  # Ray sets it only for a type that it found itself.
            labels = labels | {ACCELERATOR_LABEL: key.removeprefix(ACCELERATOR_RESOURCE)}
    was_named = entry["NodeName"] not in ("", entry["NodeManagerAddress"])
    name = entry["NodeName"] if was_named else entry["NodeManagerHostname"]
    return Node(
        id=entry["NodeID"],
        name=name.replace("/", "-"),
        cpus=int(resources.get("CPU", 0)),
        memory=int(resources.get("memory", 0)),
        gpus=int(resources.get("GPU", 0)),
        gpu_type=labels.get(ACCELERATOR_LABEL, ""),
        labels={k: v for k, v in labels.items() if k not in (ID_LABEL, JOINED_LABEL)},
        custom=custom_resources(resources),
        was_joined=JOINED_LABEL in labels,
        address=entry["NodeManagerAddress"],
    )


def custom_resources(resources: dict[str, float]) -> dict[str, float]:
    return {name: float(n) for name, n in resources.items() if not _BUILT_IN.fullmatch(name)}


def draining_nodes() -> dict[str, Moment | None]:
    """Returns the deadline of each node that Ray is draining, or None if it has none."""
    return {node: at / 1000 or None for node, at in private_ray_api.drain_deadlines().items()}


def free_in_ray() -> dict[str, Capacity]:
    """Returns what is free on each node. It lags behind by a tenth of a second or so."""
    return {
        node: Capacity(int(free.get("CPU", 0)), int(free.get("GPU", 0)))
        for node, free in private_ray_api.free_resources().items()
    }


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def own_address() -> str:
    """Returns the IP address at which Ray's other nodes reach this one."""
    return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]


def own_node() -> Node:
    (node,) = (each for each in live_nodes() if each.id == this_node())
    return node


def pinned_to(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)
