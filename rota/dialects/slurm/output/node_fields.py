"""Defines the fields that `sinfo` can print for a group of nodes that are alike."""

from __future__ import annotations

import math

from rota.dialects.slurm import CLUSTER_NAME, VERSION, host_lists
from rota.dialects.slurm.output.format_strings import Field, natural_key
from rota.dialects.slurm.output.units import NULL, short_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from rota.dialects.slurm import Fields
    from rota.dialects.slurm.output.nodes import Node, Partition

# These are in the order in which `sinfo` lists them.
SHORT_STATES = {
    "down": "down", "fail": "fail", "completing": "comp", "draining": "drng", "drained": "drain",
    "mixed": "mix", "allocated": "alloc", "idle": "idle",
}  # fmt: skip
# Nodes share a line even if they differ in these. The first are sums, and the others are ranges.
SUMMED = ("A", "C", "D", "F", "N")
RANGED = ("c", "m", "X", "z", "d", "e", "O")


class NodeGroup:
    def __init__(self, partition: Partition, nodes: list[Node]) -> None:
        self.partition, self.queue, self.nodes = partition, partition.queue, nodes


def _of_first(
    value: Callable[[Node], object], missing: str = "n/a"
) -> Callable[[NodeGroup], object]:
    return lambda group: value(group.nodes[0]) if group.nodes else missing


def _least(value: Callable[[Node], int]) -> Callable[[NodeGroup], str]:
    """Writes the smallest value, with a plus sign if some node has more."""

    def write(group: NodeGroup) -> str:
        values = {value(node) for node in group.nodes} or {0}
        return f"{min(values)}{'+' * (len(values) > 1)}"

    return write


def _span(value: Callable[[Node], object]) -> Callable[[NodeGroup], str]:
    def write(group: NodeGroup) -> str:
        values = sorted({str(value(node)) for node in group.nodes} or {"N/A"}, key=natural_key)
        return "-".join(dict.fromkeys([values[0], values[-1]]))

    return write


def _node_counts(group: NodeGroup) -> list[int]:
    """Returns how many nodes are allocated, idle, in another state, and there in all."""
    states = [node.state for node in group.nodes]
    busy = sum(state in ("mixed", "allocated", "draining", "completing") for state in states)
    return [busy, states.count("idle"), len(states) - busy - states.count("idle"), len(states)]


def _cpu_counts(group: NodeGroup) -> str:
    return "/".join(str(sum(node.cpus[at] for node in group.nodes)) for at in range(4))


def _node_list(group: NodeGroup) -> str:
    return host_lists.fold(sorted({node.name for node in group.nodes}, key=natural_key))


def _state_rank(group: NodeGroup) -> int:
    return list(SHORT_STATES).index(group.nodes[0].state) if group.nodes else -1


def _starred(node: Node, state: str) -> str:
    return state + "*" * (node.state == "down")


def node_fields(settings: Callable[[str], Fields]) -> list[Field]:
    """`settings` gives those of a queue, which only a few fields need."""
    cpus = _least(lambda node: node.host["cpus"])
    # fmt: off
    return [
        Field("a available", "AVAIL", lambda group: "up" if group.partition.is_up else "down"),
        Field("b features_act", "ACTIVE_FEATURES", _of_first(lambda node: node.features, NULL)),
        Field("c cpus", "CPUS", cpus),
        Field("d disk", "TMP_DISK", _least(lambda node: node.scratch)),
        Field("e freemem", "FREE_MEM", _span(lambda node: node.free_memory)),
        Field("f features", "AVAIL_FEATURES", _of_first(lambda node: node.features, NULL)),
        Field("g groups", "GROUPS",
              lambda group: allowed(settings(group.partition.name)["users"]) or "all"),
        Field("h oversubscribe", "OVERSUBSCRIBE", lambda group: "NO"),
        Field("l time", "TIMELIMIT",
              lambda group: short_duration(group.queue["max_time"], "infinite"),
              lambda group: group.queue["max_time"] or math.inf),
        Field("m memory", "MEMORY", _least(lambda node: node.host["memory"] >> 20)),
        Field("n nodehost", "HOSTNAMES", _of_first(lambda node: node.name)),
        Field("o nodeaddr", "NODE_ADDR", _of_first(lambda node: node.host["address"])),
        Field("p prioritytier priority", "PRIO_TIER", lambda group: group.queue["priority"],
              lambda group: group.queue["priority"]),
        Field("r root", "ROOT", lambda group: "no"),
        Field("s size", "JOB_SIZE", lambda group: "1-infinite"),
        Field("t statecompact", "STATE",
              _of_first(lambda node: _starred(node, SHORT_STATES[node.state])), _state_rank),
        Field("u user", "USER", lambda group: "Unknown"),
        Field("v version", "VERSION", lambda group: VERSION),
        Field("w weight", "WEIGHT", lambda group: 1),
        Field("z socketcorethread", "S:C:T", lambda group: f"{cpus(group)}:1:1"),
        Field("A nodeai", "NODES(A/I)", lambda group: "{}/{}".format(*_node_counts(group))),
        Field("B maxcpuspernode", "MAX_CPUS_PER_NODE",
              lambda group: settings(group.partition.name)["slots"] or "UNLIMITED"),
        Field("C cpusstate", "CPUS(A/I/O/T)", _cpu_counts),
        Field("D nodes", "NODES", lambda group: len(group.nodes)),
        Field("E reason", "REASON", _of_first(lambda node: node.reason or "none", "none")),
        Field("F nodeaiot", "NODES(A/I/O/T)",
              lambda group: "{}/{}/{}/{}".format(*_node_counts(group))),
        Field("G gres", "GRES", _of_first(lambda node: node.gres, NULL)),
        Field("H timestamp", "TIMESTAMP", lambda group: "Unknown"),
        Field("L defaulttime", "DEFAULTTIME",
              lambda group: short_duration(settings(group.partition.name)["default_time"], "n/a")),
        Field("N nodelist", "NODELIST", _node_list),
        Field("O cpusload", "CPU_LOAD", _span(lambda node: node.cpu_load)),
        Field("P partition", "PARTITION",
              lambda group: group.partition.name + "*" * group.queue["default"]),
        Field("R partitionname", "PARTITION", lambda group: group.partition.name),
        Field("S allocnodes", "ALLOCNODES", lambda group: "all"),
        Field("T statelong", "STATE",
              _of_first(lambda node: _starred(node, node.state)), _state_rank),
        Field("U userlong", "USER", lambda group: "Unknown"),
        Field("V cluster", "CLUSTER", lambda group: CLUSTER_NAME),
        Field("X sockets", "SOCKETS", cpus),
        Field("Y cores", "CORES", lambda group: 1),
        Field("Z threads", "THREADS", lambda group: 1),
        Field("allocmem", "ALLOCMEM", _of_first(lambda node: node.host["memory_used"] >> 20, "0")),
        Field("gresused", "GRES_USED", _of_first(lambda node: node.gres_used, NULL)),
        Field("statecomplete", "STATECOMPLETE", _of_first(lambda node: node.flags.lower())),
    ]
    # fmt: on


def allowed(patterns: list[str] | None) -> str | None:
    """Writes a queue's list of users or projects, or gives None if it admits all."""
    return None if not patterns or patterns == ["*"] else ",".join(patterns)
