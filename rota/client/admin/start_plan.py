"""Combines the options of `rota start` with those of the last start into a plan."""

import os
from typing import Any

from rota.launch import host_address
from rota.launch.start_options import StartOptions
from rota.protocol.cluster_folder import ClusterFolder

ALL = object()  # as a size, it means all that the machine has
_SIZES = ("cpus", "gpus", "memory", "visible_gpus")


def plan_for(home: ClusterFolder, mode: str, **given: Any) -> StartOptions:
    """Resolves the addresses, and takes each option that is not given from the last start."""
    earlier = home.plan
    given = {key: value for key, value in given.items() if value is not None}
    if "ip" in given:
        host_address.require_own_address(given["ip"])
    if "address" in given and (mode == "join" or given["address"] != "auto"):
        given["address"] = host_address.resolve_address(given["address"])

    kept = {key: earlier[key] for key in _SIZES if key in earlier and earlier.get("cpus") != 0}
    if mode == earlier["mode"] and given.get("address") in (None, earlier.get("address")):
        kept = {key: value for key, value in earlier.items() if key != "is_unasked"}
        if "ip" in kept and kept["ip"] not in host_address.own_addresses():
            del kept["ip"]
    if given.get("gpus") is ALL:
        kept.pop("visible_gpus", None)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("HIP_VISIBLE_DEVICES"))
    if visible is not None:
        kept["visible_gpus"] = visible

    fields = {key: value for key, value in (kept | given).items() if value is not ALL}
    if mode == "address":  # The nodes of that Ray cluster have their own sizes.
        fields = {key: value for key, value in fields.items() if key not in _SIZES}
    # A shared cluster stays shared, since it has other users' jobs.
    joins_anew = mode == "join" and "address" in given
    stays_shared = earlier.get("is_shared", False) and not joins_anew
    fields["is_shared"] = given.get("is_shared") or stays_shared
    if "ip" not in fields and mode == "head":
        fields["ip"] = host_address.address_for_others()
    elif "ip" not in fields and mode == "join":
        fields["ip"] = host_address.address_towards(fields["address"])
    return StartOptions.of(fields | {"mode": mode})
