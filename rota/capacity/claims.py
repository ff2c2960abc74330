"""Claims on a node's CPUs and GPUs: placement groups that hold them, and in which nothing runs.

They are named and detached, so they outlast the scheduler, and its successor finds them.
"""

import secrets
from collections import defaultdict
from contextlib import suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rota.model.cluster.ray_capacity import Room

_PREFIX = "rota-lease"

Filed = tuple[Room, PlacementGroup]


def file(node: str, room: Room) -> PlacementGroup:
    bundle = {name: float(n) for name, n in (("CPU", room.cpus), ("GPU", room.gpus)) if n}
    group: PlacementGroup = ray.util.placement_group(
        [bundle],
        name=f"{_PREFIX}:{node}:{room.cpus}:{room.gpus}:{secrets.token_hex(4)}",
        lifetime="detached",
        bundle_label_selector=[{"ray.io/node-id": node}],
    )
    return group


def withdraw(group: PlacementGroup) -> None:
    ray.util.remove_placement_group(group)


def existing() -> dict[str, list[Filed]]:
    """The granted ones, by node. Those that still wait are withdrawn."""
    found = defaultdict(list)
    for entry in ray.util.placement_group_table().values():
        if entry["name"].startswith(f"{_PREFIX}:") and entry["state"] != "REMOVED":
            _, node, cpus, gpus, _ = entry["name"].split(":")
            with suppress(ValueError):  # it has just gone
                group = ray.util.get_placement_group(entry["name"])
                if entry["state"] == "CREATED":
                    found[node].append((Room(int(cpus), int(gpus)), group))
                else:
                    withdraw(group)
    return found


async def device_of(group: PlacementGroup) -> str:
    """Only a task inside a claim of one GPU is told which that is."""
    probe: Any = _gpu_ids.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))
    (device,) = await probe.remote()
    return str(device)


@ray.remote(num_cpus=0, num_gpus=1, max_calls=0)
def _gpu_ids() -> list[int] | list[str]:
    return ray.get_gpu_ids()
