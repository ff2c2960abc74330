"""Claims a node's CPUs and GPUs from Ray, as placement groups in which nothing runs.

The groups are named and detached, so they outlast the scheduler, and its successor finds them.
"""

from contextlib import suppress
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rota.capacity import claim_names
from rota.model.cluster.ray_capacity import Capacity


def create(node: str, size: Capacity) -> PlacementGroup:
    bundle = {name: float(n) for name, n in (("CPU", size.cpus), ("GPU", size.gpus)) if n}
    group: PlacementGroup = ray.util.placement_group(
        [bundle],
        name=claim_names.new_name(node, size),
        lifetime="detached",
        bundle_label_selector=[{"ray.io/node-id": node}],
    )
    return group


def granted() -> dict[str, PlacementGroup]:
    """Returns the groups that Ray has granted, by name, and removes those that still wait."""
    found = {}
    for entry in ray.util.placement_group_table().values():
        if claim_names.is_claim(entry["name"]) and entry["state"] != "REMOVED":
            with suppress(ValueError):  # The group has just been removed.
                group = ray.util.get_placement_group(entry["name"])
                if entry["state"] == "CREATED":
                    found[entry["name"]] = group
                else:
                    ray.util.remove_placement_group(group)
    return found


async def device_of(group: PlacementGroup) -> str:
    """Returns the device in a group of one GPU. Ray tells that only to a task inside the group."""
    probe: Any = _gpu_ids.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group))
    (device,) = await probe.remote()
    return str(device)


@ray.remote(num_cpus=0, num_gpus=1, max_calls=0)
def _gpu_ids() -> list[int] | list[str]:
    return ray.get_gpu_ids()
