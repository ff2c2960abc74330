"""Ray's nodes, and the placing of actors on them."""

import os
from typing import Any

import ray
from msgspec import Struct
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rota.model.units import Bytes


class Node(Struct, frozen=True):
    id: str
    name: str  # what it would like to be called; two nodes may agree
    cpus: int
    memory: Bytes
    gpus: int
    gpu_type: str


def live_nodes() -> list[Node]:
    return [_node(entry) for entry in ray.nodes() if entry["Alive"]]  # type: ignore[no-untyped-call]


def _node(entry: dict[str, Any]) -> Node:
    resources = entry["Resources"]
    was_named = entry["NodeName"] not in ("", entry["NodeManagerAddress"])
    name = entry["NodeName"] if was_named else entry["NodeManagerHostname"]
    return Node(
        id=entry["NodeID"],
        name=name.replace("/", "-"),
        cpus=int(resources.get("CPU", 0)),
        memory=int(resources.get("memory", 0)),
        gpus=int(resources.get("GPU", 0)),
        gpu_type=entry["Labels"].get("ray.io/accelerator-type", ""),
    )


def this_node() -> str:
    return ray.get_runtime_context().get_node_id()


def gpu_devices(node: Node) -> tuple[str, ...]:
    """Call this on the node. Ray numbers its GPUs by the list that its own daemons were given."""
    listed = [each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]
    return tuple(listed[: node.gpus] if listed else map(str, range(node.gpus)))


def pinned_to(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)
