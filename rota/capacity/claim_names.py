"""Names rota's claims in Ray, so that a later scheduler can tell the node and the size of each."""

import secrets

from rota.model.cluster.ray_capacity import Capacity

_PREFIX = "rota-lease:"


def new_name(node: str, size: Capacity) -> str:
    return f"{_PREFIX}{node}:{size.cpus}:{size.gpus}:{secrets.token_hex(4)}"


def is_claim(name: str) -> bool:
    return name.startswith(_PREFIX)


def node_and_size(name: str) -> tuple[str, Capacity]:
    _, node, cpus, gpus, _ = name.split(":")
    return node, Capacity(int(cpus), int(gpus))
