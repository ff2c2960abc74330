"""Fetches hosts and queues as Slurm's nodes and partitions."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cache

from rota.dialects.headers.site_resources import FEATURES
from rota.dialects.slurm import Fields
from rota.dialects.slurm.output.units import NULL
from rota.protocol.connection import GatewayClient

_STATES = {"down": "down", "cleaning": "completing", "failing": "fail"}
_CLOSED = ("disabled", "suspended", "error", "calendar_closed", "calendar_suspended")
_IN_SERVICE = ("idle", "mixed", "allocated")


class Node:
    """A host as one partition sees it. `host` has the fields of a `HostRow`."""

    def __init__(
        self, host: Fields, resources: list[Fields], closed_for: str | None = None
    ) -> None:
        self.host, self.name, self._resources = host, str(host["name"]), resources
        self.reason: str | None = host["reason"] or closed_for
        self.load: Fields = host["load"] or {}
        used = math.ceil(host["cpus_used"])
        if host["state"] in _STATES:
            self.state = _STATES[host["state"]]
        elif host["state"] != "up" or closed_for:
            self.state = "draining" if host["running"] else "drained"
        else:
            self.state = "idle" if not used else "mixed" if used < host["cpus"] else "allocated"
        if self.state == "down":
            self.reason = self.reason or "Not responding"

    def closed_for(self, reason: str) -> "Node":
        return Node(self.host, self._resources, reason)

    @property
    def flags(self) -> str:
        """Returns the state as `scontrol` writes it, such as `MIXED+DRAIN`."""
        if self.state == "down":
            return "DOWN+NOT_RESPONDING"
        used, _, _, total = self.cpus
        base = "IDLE" if not used else "MIXED" if used < total else "ALLOCATED"
        flag = "DRAIN" if self.state.startswith("drain") else self.state.upper()
        return base if self.is_in_service else f"{base}+{flag}"

    @property
    def is_in_service(self) -> bool:
        return self.state in _IN_SERVICE

    @property
    def cpus(self) -> tuple[int, int, int, int]:
        """Returns how many are allocated, idle, in another state, and there in all."""
        total = self.host["cpus"]
        used = min(math.ceil(self.host["cpus_used"]), total)
        idle = total - used if self.is_in_service else 0
        return used, idle, total - used - idle, total

    @property
    def cpu_load(self) -> str:
        return f"{self.load['load_averages'][0]:.2f}" if self.load else "N/A"

    @property
    def free_memory(self) -> int | str:
        return self.load["memory_available"] >> 20 if self.load else "N/A"

    @property
    def scratch(self) -> int:
        """Returns the megabytes that are free in the folder for temporary files."""
        return int(self.load.get("scratch_free") or 0) >> 20

    @property
    def features(self) -> str:
        names: list[str] = []
        for each in self._resources:
            if each["resource"] == FEATURES:
                names.append(each["value"])
            elif each["type"] == "flag" and each["value"]:
                names.append(each["resource"])
        return ",".join(names) or NULL

    @property
    def gres(self) -> str:
        """A type of GPU is written so that --gres takes it back."""
        kinds = Counter(kind.replace(" ", "_") for kind in self.host["gpu_types"].values())
        gpus = [":".join(filter(None, ("gpu", kind, str(count)))) for kind, count in kinds.items()]
        return self._with_consumables(gpus, "value")

    @property
    def gres_used(self) -> str:
        gpus = [f"gpu:{self.host['gpus_used']:g}"] if self.host["gpus"] else []
        return self._with_consumables(gpus, "used")

    def _with_consumables(self, gpus: list[str], key: str) -> str:
        counted = (each for each in self._resources if each["used"] is not None)
        others = [
            f"{each['resource']}:{each[key]:.15g}" for each in counted if each["type"] != "flag"
        ]
        return ",".join(gpus + others) or NULL


class Partition:
    """`queue` has the fields of a `QueueView`."""

    def __init__(self, queue: Fields, nodes: dict[str, Node]) -> None:
        self.queue, self.name = queue, str(queue["name"])
        closed = {
            instance["host"]: next(
                (each["message"] for each in instance["states"] if each["code"] in _CLOSED), None
            )
            for instance in queue["instances"]
            if instance["host"] in nodes
        }
        self.is_up = not closed or not all(closed.values())
        self.nodes = [
            nodes[name].closed_for(why) if why and self.is_up else nodes[name]
            for name, why in closed.items()
        ]


def queue_settings(gateway: GatewayClient) -> Callable[[str], Fields]:
    """Returns a function that gives a queue's settings. It asks the cluster once, if at all."""
    queues = cache(lambda: gateway.query("settings")["values"]["queues"])
    return lambda name: dict(queues()[name])


def fetch(gateway: GatewayClient) -> tuple[list[Node], list[Partition]]:
    resources: dict[str, list[Fields]] = {}
    for each in gateway.query("resources"):
        if each["level"] == "host":
            resources.setdefault(each["place"], []).append(each)
    hosts = gateway.query("hosts")
    nodes = {host["name"]: Node(host, resources.get(host["name"], [])) for host in hosts}
    return list(nodes.values()), [Partition(queue, nodes) for queue in gateway.query("queues")]
