"""Claims a node's CPUs and GPUs from Ray, as placement groups in which nothing runs.

The groups are named and detached, so they outlast the scheduler, and its successor finds them.
"""

import secrets
from collections import defaultdict
from contextlib import suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rota.model.cluster.ray_capacity import Capacity

_PREFIX = "rota-lease"

Granted = tuple[Capacity, PlacementGroup]


def create(node: str, size: Capacity) -> PlacementGroup:
    bundle = {name: float(n) for name, n in (("CPU", size.cpus), ("GPU", size.gpus)) if n}
    group: PlacementGroup = ray.util.placement_group(
        [bundle],
        name=f"{_PREFIX}:{node}:{size.cpus}:{size.gpus}:{secrets.token_hex(4)}",
        lifetime="detached",
        bundle_label_selector=[{"ray.io/node-id": node}],
    )
    return group


def existing() -> dict[str, list[Granted]]:
    """Returns the groups that Ray has granted, by node, and removes those that still wait."""
    found = defaultdict(list)
    for entry in ray.util.placement_group_table().values():
        if entry["name"].startswith(f"{_PREFIX}:") and entry["state"] != "REMOVED":
            _, node, cpus, gpus, _ = entry["name"].split(":")
            with suppress(ValueError):  # The group has just been removed.
                group = ray.util.get_placement_group(entry["name"])
                if entry["state"] == "CREATED":
                    found[node].append((Capacity(int(cpus), int(gpus)), group))
                else:
                    ray.util.remove_placement_group(group)
    return found


def remove_all() -> None:
    for groups in existing().values():
        for _, group in groups:
            ray.util.remove_placement_group(group)


async def device_of(group: PlacementGroup) -> str:
    """Returns the device in a group of one GPU. Ray tells that only to a task inside the group."""
    probe: Any = _gpu_ids.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))
    (device,) = await probe.remote()
    return str(device)


@ray.remote(num_cpus=0, num_gpus=1, max_calls=0)
def _gpu_ids() -> list[int] | list[str]:
    return ray.get_gpu_ids()
