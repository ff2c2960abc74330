"""Ray's autoscaler: finding its config, and asking it for nodes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import psutil
import yaml
from ray.autoscaler.sdk import request_resources

from rota.capacity.nodes import TYPE_LABEL, Node, custom_resources
from rota.model.cluster.ray_capacity import Autoscaling, NodeType
from rota.model.errors import Invalid

_RAYS_MOST_WORKERS = 2  # where the config does not say


def config_in_use(address: str) -> str | None:
    """Ray has no call for it, but the autoscaler's command line tells, if it runs here."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            options = dict(word.partition("=")[::2] for word in process.cmdline())
            if options.get("--gcs-address") == address and "--autoscaling-config" in options:
                return options["--autoscaling-config"]
    return None


def read_config(path: str) -> Autoscaling:
    """Types that give no CPUs are left out: no job could be known to fit them."""
    try:
        with open(path, "rb") as file:
            config = yaml.safe_load(file)
        most = int(config.get("max_workers", _RAYS_MOST_WORKERS))
        types = [
            _node_type(name, entry, most)
            for name, entry in config.get("available_node_types", {}).items()
            if name != config.get("head_node_type")
        ]
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())
        raise Invalid(f"{path} is not a config of Ray's autoscaler: {problem}") from None
    usable = sorted((each for each in types if each.cpus), key=lambda each: (each.gpus, each.cpus))
    return Autoscaling(tuple(usable), most)


def _node_type(name: str, entry: Mapping[str, Any], most: int) -> NodeType:
    resources = entry.get("resources") or {}
    marks = (key.partition(":") for key in resources)
    return NodeType(
        name=str(name),
        cpus=int(resources.get("CPU", 0)),
        gpus=int(resources.get("GPU", 0)),
        memory=int(resources.get("memory", 0)) or None,
        gpu_type=next((kind for key, _, kind in marks if key == "accelerator_type"), ""),
        least=int(entry.get("min_workers", 0)),
        most=min(int(entry.get("max_workers", most)), most),
        labels={str(key): str(value) for key, value in (entry.get("labels") or {}).items()},
        custom=custom_resources(resources),
        bundle={k: int(n) for k, n in resources.items() if int(n) and k != "object_store_memory"},
    )


def type_of(node: Node, autoscaling: Autoscaling) -> NodeType | None:
    """Not every provider labels its nodes with their type, so the size may have to tell."""
    size = node.cpus, node.gpus, node.custom
    named = [each for each in autoscaling.types if each.name == node.labels.get(TYPE_LABEL)]
    alike = [each for each in autoscaling.types if (each.cpus, each.gpus, each.custom) == size]
    return next(iter(named if named or node.was_joined else alike), None)


def ask_for(present: Iterable[Node], new: list[NodeType]) -> None:
    """Ray takes a total, so new nodes are asked for on top of those that are there."""
    sizes = ({"CPU": each.cpus, "GPU": each.gpus} for each in present if new and each.cpus)
    kept = [{key: n for key, n in size.items() if n} for size in sizes]
    request_resources(
        bundles=[*kept, *(each.bundle for each in new)],
        bundle_label_selectors=[*({} for _ in kept), *(each.labels for each in new)],
    )
