"""Checks the guarantees, limits and budgets in the share tree of `rota.yaml`."""

from collections.abc import Iterator, Mapping

from rota.config.error_messages import Mistakes
from rota.config.yaml_document import Path
from rota.model.cluster.resources import ResourceCatalog
from rota.model.errors import RotaError
from rota.model.periods import LONGEST_IN_DAYS
from rota.model.settings.ordering import DEFAULT_LEAF, ShareNode
from rota.model.settings.site import Settings
from rota.model.units import MILLI
from rota.policies.projects.project_tree import (
    ProjectNode,
    ProjectTree,
    read_measure,
)

_DAY = 86400


def mistakes(settings: Settings) -> Mistakes:
    catalog = ResourceCatalog(settings.resources)
    nodes = dict(_nodes(("shares", "tree"), settings.shares.tree))
    found = [each for path, node in nodes.items() for each in _check(path, node, catalog, settings)]
    yield from found
    if found:
        return
    tree = ProjectTree(settings.shares, catalog)
    paths = {"".join(f"/{name}" for name in path[2::2]): path for path in nodes}
    for node in tree.nodes.values():
        for problem in _impossible_guarantees(node):
            key = "guarantee" if node.guarantee else "limit"
            yield (*paths[node.path], key), problem
    if tree.guaranteed and settings.backfill.keep:
        problem = "conservative backfill promises start times, which a guarantee could not respect"
        yield ("backfill", "keep"), problem


def _nodes(path: Path, children: Mapping[str, ShareNode]) -> Iterator[tuple[Path, ShareNode]]:
    for name, node in children.items():
        yield (*path, name), node
        yield from _nodes((*path, name, "children"), node.children)


def _check(path: Path, node: ShareNode, catalog: ResourceCatalog, settings: Settings) -> Mistakes:
    if path[-1] == DEFAULT_LEAF and (node.guarantee or node.limit or node.budget):
        yield path, "only a named project or user can have a guarantee, a limit or a budget"
    for key, amounts in (("guarantee", node.guarantee), ("limit", node.limit)):
        seen = set()
        for word, text in amounts.items():
            try:
                measure, resource = read_measure(word, catalog)
                resource.parse(text)
            except RotaError as error:
                yield (*path, key, word), str(error)
                continue
            if measure.lower() in seen:
                yield (*path, key, word), "this resource is given twice"
            seen.add(measure.lower())
    kept = settings.retention.history
    if node.budget and kept is not None and kept < LONGEST_IN_DAYS[node.budget.per] * _DAY:
        problem = f"retention.history must keep a whole {node.budget.per}, or usage would be lost"
        yield (*path, "budget"), problem


def _impossible_guarantees(node: ProjectNode) -> Iterator[str]:
    def shown(measure: str, amount: int) -> str:
        return node.tree.resources[measure].format(amount / MILLI)

    parts = node.guaranteed_within()
    for measure, amount in node.guarantee.items():
        if parts[measure] > amount:
            needed = shown(measure, parts[measure])
            yield f"the guarantees within this one add up to {measure}: {needed}, which is more"
    for measure, pool in node.limits.items():
        if (amount := max(parts[measure], node.guarantee.get(measure, 0))) > pool.capacity:
            yield f"the limit of {measure} is below the {shown(measure, amount)} that are guaranteed"
