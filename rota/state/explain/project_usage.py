"""Lists what each node of the share tree is guaranteed, holds, borrows, lends and has spent."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from rota.model.priority import BudgetUse, ShareRow
from rota.model.units import MILLI, Moment, from_milli, to_milli
from rota.model.users import Account
from rota.policies.placement.resource_demand import consumed
from rota.policies.projects.lending import Amounts, Lending
from rota.policies.projects.project_tree import GPUS, ProjectTree, gpu_type_of
from rota.state.attempts.allocations import HeldAllocation
from rota.state.tables import Tables

_ALWAYS_SHOWN = ("cpus", GPUS, "memory")


def share_rows(tables: Tables, now: Moment) -> list[ShareRow]:
    tree, rows = tables.hosts.categories.projects, tables.jobs.backlog.share_rows()
    if tree.nodes:
        tables.review(now)
    used = used_by_path(tables, (row.path for row in rows))
    lending = Lending(tree, used)

    def shown(amounts: Amounts, measures: Iterable[str]) -> dict[str, float]:
        return {measure: from_milli(amounts[measure]) for measure in sorted(measures)}

    def completed(row: ShareRow) -> ShareRow:
        node, guarantee = tree.nodes.get(row.path), lending.guarantee[row.path]
        limits = Counter({key: pool.capacity for key, pool in node.limits.items()} if node else {})
        meters = (
            tables.budgets.meters[row.path, key] for key in (node.budget_pools if node else ())
        )
        return replace(
            row,
            guarantee=shown(guarantee, guarantee),
            limit=shown(limits, limits),
            used=shown(used[row.path], {*_ALWAYS_SHOWN, *tree.named}),
            borrowed=shown(lending.borrowed[row.path], tree.guaranteed),
            lent=shown(lending.lent[row.path], tree.guaranteed),
            budget={
                m.measure: BudgetUse(m.hours, m.spent_hours(now), m.period, m.end) for m in meters
            },
        )

    return list(map(completed, rows))


def used_by_path(tables: Tables, paths: Iterable[str]) -> dict[str, Amounts]:
    """Adds up what the running tasks hold, for these nodes of the share tree."""
    tree, alike = tables.hosts.categories.projects, Counter[object]()
    examples: dict[object, HeldAllocation] = {}
    for held in tables.allocations:
        attempt = held.attempt
        if attempt.started_at is not None:
            is_plain = len(attempt.grants) == 1 and not attempt.grants[0].gpus
            key = (attempt.job, attempt.grants[0].resources) if is_plain else attempt.id
            alike[key] += 1
            examples[key] = held

    by_account: dict[Account, Amounts] = {}
    for key, held in examples.items():
        total = by_account.setdefault(tables.jobs[held.attempt.job].spec.account, Counter())
        total.update({name: amount * alike[key] for name, amount in amounts_of(held, tree).items()})
    used: dict[str, Amounts] = {path: Counter() for path in paths}
    for account, total in by_account.items():
        for node in tables.jobs.backlog.owners.tree.leaf(account).lineage:
            used[node.path].update(total)
    return used


def amounts_of(held: HeldAllocation, tree: ProjectTree) -> Amounts:
    total = held.attempt.total
    amounts = Counter(cpus=total.millicpus, gpus=to_milli(total.gpus), memory=total.memory * MILLI)
    for part in held.allocation if tree.gpu_measures else ():
        for device in part.gpus:
            for measure in tree.measures_of_gpu(part.host.info.gpus.get(device, ""))[1:]:
                amounts[measure] += part.gpu_share
    resolved = held.allocation[0].match.resolved
    for name in tree.named:
        if name not in _ALWAYS_SHOWN and not gpu_type_of(name):
            each = consumed(resolved.classes.catalog[name], resolved.requested.get(name, 0))
            amounts[name] = each.total(held.attempt.slots, len(held.allocation))
    return amounts
