"""Adds up how much the cluster has of each resource that a project is guaranteed."""

from collections import Counter
from collections.abc import Iterable

from rota.model.cluster.queue_flags import DISABLED, DRAINED, ERROR, SUSPENDED
from rota.model.units import MILLI
from rota.policies.placement.host_classes import host_key, queue_key
from rota.policies.placement.host_index import Host
from rota.policies.projects.guarantees import GuaranteePool
from rota.policies.projects.project_tree import ProjectTree
from rota.state.attempts.allocations import Allocations
from rota.state.hosts.host_table import HostTable


def capacity(hosts: HostTable, launchable: Iterable[Host], held: Allocations) -> dict[str, int]:
    """Counts the hosts that take tasks, and those that Ray could add.

    A host that is down or drained counts only for the tasks that are still on it and cannot be
    preempted, so that they take nothing from the other hosts.
    """
    tree, total = hosts.categories.projects, Counter[str]()
    for host in launchable:
        _add_host(total, host, tree)
    for host in hosts:
        if host.up and host.host_class.queues.keys() - _unusable_queues(host):
            _add_host(total, host, tree)
            continue
        for attempt in host.attempts.values():
            for at, part in enumerate(held.of(attempt).allocation):
                taken = (
                    part.charges(part.match.demands, is_first=not at) if part.host is host else ()
                )
                for pool, amount in taken:
                    if isinstance(pool, GuaranteePool):
                        total.update(dict.fromkeys(pool.measures, amount))
    shared = hosts.classes.pools
    return {name: shared[name].capacity if name in shared else total[name] for name in tree.named}


def _unusable_queues(host: Host) -> set[str]:
    """A queue that is closed by its load, its calendar or a superior queue will open by itself."""
    lasting = (DRAINED, DISABLED, SUSPENDED, ERROR, "leaving", "failing")
    return {name for name, causes in host.closed.items() if any(c.code in lasting for c in causes)}


def _add_host(total: Counter[str], host: Host, tree: ProjectTree) -> None:
    total["cpus"] += host.info.cpus * MILLI
    total["memory"] += host.info.memory * MILLI
    unusable = {*host.gpus_out_of_service(), *host.gpus_used_outside()}
    gpu_types = Counter(name for device, name in host.info.gpus.items() if device not in unusable)
    for name, count in gpu_types.items():
        total.update(dict.fromkeys(tree.measures_of_gpu(name), count * MILLI))
    for name in tree.named if host.host_class.capacities else ():
        in_queues = [queue_key(queue, name) for queue in host.host_class.queues]
        keys = [host_key(name)] if host_key(name) in host.pools else in_queues
        total[name] += sum(host.pools[key].capacity for key in keys if key in host.pools)
