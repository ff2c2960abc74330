"""Lists the GPUs that each project holds now, with its guarantee and its limit."""

from collections import defaultdict
from collections.abc import Iterator
from sqlite3 import Connection

from rota.model.priority import ShareRow
from rota.model.views.dashboard import TeamGpus
from rota.policies.order.share_tree import ShareTree
from rota.policies.projects.project_tree import GPUS, gpu_type_of
from rota.store.queries import cluster_state

_HELD = (
    "SELECT user, coalesce(project, ''), total(gpus) FROM attempts JOIN jobs ON jobs.id = job "
    "WHERE started_at IS NOT NULL AND gpus > 0 GROUP BY 1, 2"
)


def teams(database: Connection, shares: list[ShareRow]) -> list[TeamGpus]:
    """The teams of the share tree come first, with the scheduler's figures from `shares`.

    The tree counts every other job under its user. Here, those are added up by their project.
    """
    tree = ShareTree(cluster_state.settings(database).shares)
    projects = {node.path for node in tree.projects.values()}
    in_tree = [row for row in shares if row.path in projects or _has_gpu_terms(row)]
    paths = {row.path for row in in_tree}

    others: dict[str, float] = defaultdict(float)
    for user, project, gpus in database.execute(_HELD):
        if paths.isdisjoint(node.path for node in tree.leaf((user, project)).lineage):
            others[project] += gpus

    rows = [each for row in in_tree for each in _rows_of(row)]
    is_any_guaranteed = any(row["guarantee"] for row in rows)
    for project in sorted(others, key=lambda name: (not name, name)):
        used = round(others[project], 3)
        borrowed = used if is_any_guaranteed else None
        rows.append(
            TeamGpus(
                team=project or None,
                gpu_type=None,
                used=used,
                guarantee=None,
                borrowed=borrowed,
                lent=None,
                limit=None,
            )
        )
    return rows


def _gpu_types_named(row: ShareRow) -> list[str]:
    return sorted(measure for measure in {*row.guarantee, *row.limit} if gpu_type_of(measure))


def _has_gpu_terms(row: ShareRow) -> bool:
    return GPUS in row.guarantee or GPUS in row.limit or bool(_gpu_types_named(row))


def _rows_of(row: ShareRow) -> Iterator[TeamGpus]:
    """Gives a row for all GPUs, and one for each type that the guarantee or the limit names."""
    if not (row.used.get(GPUS) or _has_gpu_terms(row)):
        return
    for measure in (GPUS, *_gpu_types_named(row)):
        yield TeamGpus(
            team=row.path.removeprefix("/"),
            gpu_type=gpu_type_of(measure),
            used=row.used.get(measure, 0),
            guarantee=row.guarantee.get(measure),
            borrowed=row.borrowed.get(measure),
            lent=row.lent.get(measure) if measure in row.guarantee else None,
            limit=row.limit.get(measure),
        )
