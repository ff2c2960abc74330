"""Computes what a task takes from the pools of its project: guarantees, limits and budgets."""

from collections.abc import Iterator

from rota.policies.placement.eligibility import Candidate
from rota.policies.placement.resource_demand import PoolDemand, amount_of
from rota.policies.projects.guarantees import pool_for
from rota.policies.projects.project_tree import GPUS, Measures, gpu_type_of


def demands(candidate: Candidate, gpu_group: Measures | None) -> Iterator[tuple[str, PoolDemand]]:
    """Yields each demand with the resource that it is for."""
    if (node := candidate.access.project) is None:
        return
    tree, is_preemptible = node.tree, candidate.request.preemptible
    others = (each for each in tree.named if not gpu_type_of(each))
    for resource in dict.fromkeys(("cpus", GPUS, *others)):
        if not (amount := amount_of(candidate, resource)):
            continue
        measures = gpu_group if resource == GPUS and gpu_group else (resource,)
        pools = [each.budget_pools.get(resource) for each in node.lineage]
        pools += [each.limits.get(measure) for each in node.lineage for measure in measures]
        if resource in tree.guaranteed:
            pools.append(pool_for(node, measures, is_preemptible=is_preemptible))
        for pool in filter(None, pools):
            yield resource, PoolDemand(None, amount, shared=pool)
