"""Finds and removes rota's claims in Ray, which are placement groups and holder actors."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup

from rota.capacity import claim_names, holder_actors, placement_groups
from rota.capacity.holder_actors import Holder
from rota.model.cluster.ray_capacity import Capacity

Granted = tuple[Capacity, PlacementGroup | Holder]


def existing() -> dict[str, list[Granted]]:
    """Returns the claims that Ray has granted, by node, and removes those that still wait."""
    found: dict[str, list[Granted]] = defaultdict(list)
    for name, handle in (placement_groups.granted() | holder_actors.started()).items():
        node, size = claim_names.node_and_size(name)
        found[node].append((size, handle))
    return found


def remove(handle: PlacementGroup | Holder) -> None:
    with suppress(RayError):
        if isinstance(handle, Holder):
            ray.kill(handle.actor)
        else:
            ray.util.remove_placement_group(handle)


def remove_all(by_node: Mapping[str, list[Granted]]) -> None:
    for granted in by_node.values():
        for _, handle in granted:
            remove(handle)
