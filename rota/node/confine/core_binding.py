"""Chooses the cores for a task with `--bind`: in one NUMA node, and near its GPUs, if it fits."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from rota.node.confine.cgroups import parse_cpu_list


def read_numa_nodes() -> dict[int, int]:
    """Returns the NUMA node of each core. It is empty on a kernel without NUMA."""
    return {
        core: int(path.parent.name.removeprefix("node"))
        for path in Path("/sys/devices/system/node").glob("node*/cpulist")
        for core in parse_cpu_list(path.read_bytes())
    }


def choose_cores(
    count: int,
    cores: Collection[int],
    holders: Counter[int],
    node_of: Mapping[int, int],
    near: Collection[int],
) -> list[int]:
    """`holders` counts the tasks that are bound to each core, and `near` has the GPUs' nodes.

    Cores are shared only if too few are free, as when more CPUs are offered than exist.
    """
    free = Counter(node_of.get(core, 0) for core in cores if not holders[core])

    def node_rank(node: int) -> tuple[bool, bool, int, int]:
        """Of the nodes that fit, the fullest goes first, to keep whole nodes for larger tasks."""
        fits = free[node] >= count
        return not fits, node not in near, free[node] if fits else -free[node], node

    ranked = sorted(cores, key=lambda core: (holders[core], node_rank(node_of.get(core, 0)), core))
    return sorted(ranked[:count])
