"""Chooses the cores for a task with `--bind`: in one NUMA node, and near its GPUs, if it fits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from rota.model.units import MILLI, Cpus, to_milli
from rota.node.confine.cgroups import parse_cpu_list

Binding = tuple[Cpus, Sequence[int]]  # a task's CPUs, and the cores that were chosen for it


def read_numa_nodes() -> dict[int, int]:
    """Returns the NUMA node of each core. It is empty on a kernel without NUMA."""
    return {
        core: int(path.parent.name.removeprefix("node"))
        for path in Path("/sys/devices/system/node").glob("node*/cpulist")
        for core in parse_cpu_list(path.read_bytes())
    }


def choose_cores(
    cpus: Cpus,
    cores: Collection[int],
    bound: Iterable[Binding],
    node_of: Mapping[int, int],
    near: Collection[int],
) -> list[int]:
    """`bound` has the other tasks, and `near` the GPUs' nodes. A part of a CPU gets the last core.

    Whole cores are shared only if too few are free, as when more CPUs are offered than exist.
    """
    held = _held_of_each_core(bound)
    free = Counter(node_of.get(core, 0) for core in cores if not held[core])

    def node_rank(node: int) -> tuple[bool, bool, int, int]:
        """Of the nodes that fit, the fullest goes first, to keep whole nodes for larger tasks."""
        fits = free[node] >= cpus
        return not fits, node not in near, free[node] if fits else -free[node], node

    ranked = sorted(cores, key=lambda core: (held[core], node_rank(node_of.get(core, 0)), core))
    count, part = divmod(to_milli(cpus), MILLI)
    whole, rest = sorted(ranked[:count]), ranked[count:]
    if not part or not rest:
        return whole
    # The part goes to the fullest core that has room, which keeps the others whole.
    roomy = (core for core in rest if held[core] + part <= MILLI)
    return [*whole, max(roomy, key=held.__getitem__, default=rest[0])]


def _held_of_each_core(bound: Iterable[Binding]) -> Counter[int]:
    """Counts in thousandths of a core."""
    held: Counter[int] = Counter()
    for cpus, cores in bound:
        for position, core in enumerate(cores):
            held[core] += min(to_milli(cpus - position), MILLI)
    return held
