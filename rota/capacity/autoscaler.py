"""Reads the config of Ray's autoscaler, and requests nodes from it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import psutil
import yaml
from ray.autoscaler.sdk import request_resources

from rota.capacity.ray_nodes import TYPE_LABEL, Node, custom_resources
from rota.model.cluster.ray_capacity import Autoscaling, NodeType
from rota.model.errors import Invalid

_DEFAULT_MAX_WORKERS = 2  # Ray's own default


def config_in_use(address: str) -> str | None:
    """Finds the config on the command line of an autoscaler on this machine. Ray has no API."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            options = dict(word.partition("=")[::2] for word in process.cmdline())
            if options.get("--gcs-address") == address and "--autoscaling-config" in options:
                return options["--autoscaling-config"]
    return None


def read_config(path: str) -> Autoscaling:
    """Leaves out node types that list no CPUs, since no job could be known to fit them."""
    try:
        with open(path, "rb") as file:
            config = yaml.safe_load(file)
        max_workers = int(config.get("max_workers", _DEFAULT_MAX_WORKERS))
        types = [
            _node_type(name, entry, max_workers)
            for name, entry in config.get("available_node_types", {}).items()
            if name != config.get("head_node_type")
        ]
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())
        raise Invalid(f"{path} is not a config of Ray's autoscaler: {problem}") from None
    usable = sorted((each for each in types if each.cpus), key=lambda each: (each.gpus, each.cpus))
    return Autoscaling(tuple(usable), max_workers)


def _node_type(name: str, entry: Mapping[str, Any], max_workers: int) -> NodeType:
    resources = entry.get("resources") or {}
    pairs = (key.partition(":") for key in resources)
    return NodeType(
        name=str(name),
        cpus=int(resources.get("CPU", 0)),
        gpus=int(resources.get("GPU", 0)),
        memory=int(resources.get("memory", 0)) or None,
        gpu_type=next((kind for key, _, kind in pairs if key == "accelerator_type"), ""),
        min_workers=int(entry.get("min_workers", 0)),
        max_workers=min(int(entry.get("max_workers", max_workers)), max_workers),
        labels={str(key): str(value) for key, value in (entry.get("labels") or {}).items()},
        custom=custom_resources(resources),
        bundle={k: int(n) for k, n in resources.items() if int(n) and k != "object_store_memory"},
    )


def type_of(node: Node, autoscaling: Autoscaling) -> NodeType | None:
    """Not every provider labels its nodes with their type, so their size may have to show it."""
    size = node.cpus, node.gpus, node.custom
    named = [each for each in autoscaling.types if each.name == node.labels.get(TYPE_LABEL)]
    alike = [each for each in autoscaling.types if (each.cpus, each.gpus, each.custom) == size]
    return next(iter(named if named or node.was_joined else alike), None)


def request_nodes(present: Iterable[Node], new: list[NodeType]) -> None:
    """Ray takes a total, so the request has the present nodes as well as the new ones."""
    sizes = ({"CPU": each.cpus, "GPU": each.gpus} for each in present if new and each.cpus)
    kept = [{key: n for key, n in size.items() if n} for size in sizes]
    request_resources(
        bundles=[*kept, *(each.bundle for each in new)],
        bundle_label_selectors=[*({} for _ in kept), *(each.labels for each in new)],
    )
