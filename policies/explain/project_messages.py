"""Words what a task lacks of its project's guarantee, limit or budget."""

from rota.model.jobs.job import Cause
from rota.model.units import MILLI, first_few, format_moment, format_size, plural
from rota.policies.backfill.timeline import UNBOOKED, Pool
from rota.policies.projects.guarantees import GuaranteePool
from rota.policies.projects.project_tree import (
    GPUS,
    BudgetPool,
    ProjectNode,
    ProjectTree,
    gpu_type_of,
)

_MOST_NAMED = 3


def quantity(tree: ProjectTree, measure: str, amount: int) -> str:
    if measure == "memory":
        return f"{format_size(amount / MILLI)} of memory"
    if gpu_type := gpu_type_of(measure):
        return f"{plural(amount / MILLI, 'GPU')} of type {gpu_type}"
    if measure in ("cpus", GPUS):
        return plural(amount / MILLI, measure[:3].upper())
    return f"{measure}={tree.resources[measure].format(amount / MILLI)}"


def shortage(tree: ProjectTree, pool: Pool, needed: int) -> Cause:
    label = pool.label
    if isinstance(pool, BudgetPool):
        budget = f"{pool.hours:,.10g} {label.name[:3].upper()}-hours a {pool.period}"
        until = format_moment(pool.renews_at)
        return Cause(label.code, f"{label.place} has spent its budget of {budget}, until {until}")
    if isinstance(pool, GuaranteePool):
        return Cause(label.code, _guaranteed_to_others(tree, pool, needed))
    asked, most = _needed(tree, label.name, needed), quantity(tree, label.name, pool.capacity)
    held = (
        "" if needed > pool.capacity else f", and holds {label.resource.format(pool.used / MILLI)}"
    )
    return Cause(label.code, f"needs {asked}; {label.place} has a limit of {most}{held}")


def _needed(tree: ProjectTree, measure: str, amount: int) -> str:
    """Until a task with only `--gpu-memory` has a GPU, it counts for a thousandth of one."""
    is_unknown = amount == 1 and measure.partition("/")[0] == GPUS
    return "a part of a GPU" if is_unknown else quantity(tree, measure, amount)


def _guaranteed_to_others(tree: ProjectTree, pool: GuaranteePool, needed: int) -> str:
    measure, node = pool.scarcest_measure(), pool.node
    left = tree.resources[measure].format(pool.available(UNBOOKED, needed) / MILLI)
    owners = [
        other.name
        for other in tree.nodes.values()
        if other not in node.lineage
        and other.whole_guarantee()[measure] > _passed_on(other, measure)
    ]
    message = f"needs {_needed(tree, measure, needed)}, but can have {left} without borrowing"
    if not owners:
        return message
    named = first_few(owners, _MOST_NAMED)
    return f"{message}; only a --preemptible job may borrow from {named}"


def _passed_on(node: ProjectNode, measure: str) -> int:
    return sum(child.whole_guarantee()[measure] for child in node.children)
