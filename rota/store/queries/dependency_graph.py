"""Finds the jobs that a job waits for, and those that wait for it, over several levels.

The scheduler forgets a dependency once it is met, so the graph is read from the stored jobs.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from sqlite3 import Connection

from msgspec import Struct, msgpack

from rota.model.jobs.job import Dependency, Target
from rota.model.jobs.states import State, overall_state
from rota.model.views.dashboard import DependencyEdge, DependencyGraph, DependencyNode
from rota.store import row_decoding
from rota.store.queries.one_at_a_time import SameNameOrder

LEVELS = 3  # in each direction
MOST_ON_A_LEVEL = 8

_ONE_AT_A_TIME = "one_at_a_time"
# Where a level has too many jobs, those in the earlier of these states are shown.
_SHOWN_FIRST = (
    State.FAILED,
    State.ERROR,
    State.HELD,
    State.SUSPENDED,
    State.RUNNING,
    State.PENDING,
    State.WAITING,
    State.CANCELLED,
    State.SUCCEEDED,
)

_Neighbours = dict[int, set[int]]  # by job


class _Conditions(Struct, gc=False):
    """The part of a `JobSpec` that is needed here, which is faster to decode than all of it."""

    dependencies: tuple[Dependency, ...] = ()


_decode_conditions = msgpack.Decoder(_Conditions).decode


def structure(database: Connection, job: int) -> DependencyGraph:
    """Returns the graph around a job. It scans all jobs, so callers keep its result for a while."""
    row_decoding.read_owner(database, job)  # It raises NotFound.
    reader = _GraphReader(database)
    shown = {job}
    awaited = reader.explore(job, reader.awaited_by, shown)
    dependants = reader.explore(job, reader.dependants_of, shown)
    nodes = [
        DependencyNode(
            id=each,
            name=None,
            user=None,
            state=None,
            more_awaited=len(awaited.get(each, set()) - shown),
            more_dependants=len(dependants.get(each, set()) - shown),
        )
        for each in sorted(shown)
    ]
    query = f"SELECT count(*) FROM jobs WHERE NOT ended AND id {row_decoding.IN_JSON_LIST}"
    (unfinished,) = database.execute(query, (json.dumps(list(dependants[job])),)).fetchone()
    edges = [edge for each in sorted(shown) for edge in reader.edges_to(each, shown)]
    return DependencyGraph(job=job, nodes=nodes, edges=edges, unfinished_dependants=unfinished)


def with_states(database: Connection, graph: DependencyGraph) -> DependencyGraph:
    """Returns a copy with the present name, owner and state of each job that is still kept."""
    nodes = {node["id"]: node.copy() for node in graph["nodes"]}
    query = f"SELECT id, name, user, counts FROM jobs WHERE id {row_decoding.IN_JSON_LIST}"
    for job, name, user, counts in database.execute(query, (json.dumps(list(nodes)),)):
        nodes[job].update({"name": name, "user": user, "state": _state(counts).label})
    return {**graph, "nodes": list(nodes.values())}


def _state(counts: bytes) -> State:
    return overall_state(row_decoding.decode_counts(counts))


class _GraphReader:
    """Serves one transaction."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        self._same_name = SameNameOrder(database)
        self._dependencies = cache(self._read_dependencies)

    def explore(
        self, start: int, find: Callable[[list[int]], _Neighbours], shown: set[int]
    ) -> _Neighbours:
        """Adds to `shown` level by level in one direction. Returns the neighbours of those jobs."""
        level, neighbours = [start], find([start])
        for _ in range(LEVELS):
            level = self._choose({other for job in level for other in neighbours[job]} - shown)
            if not level:
                break
            shown.update(level)
            neighbours |= find(level)
        return neighbours

    def awaited_by(self, jobs: list[int]) -> _Neighbours:
        return {
            job: {each.target.job for each in self._dependencies(job)}.union(
                self._same_name.awaited_by(job)
            )
            for job in jobs
        }

    def dependants_of(self, jobs: list[int]) -> _Neighbours:
        """No index leads from a job to its dependants, and `rota alter` lets any job be one.

        So SQLite looks through all specs for the bytes with which a `Target` names these jobs.
        Decoding then rules out a spec that has those bytes elsewhere, such as in its name.
        """
        found = {job: set(self._same_name.dependants_of(job)) for job in jobs}
        patterns = [msgpack.encode(Target(job))[1:] for job in jobs]  # without the map's length
        names_one = " OR ".join(["instr(spec, ?)"] * len(jobs))
        for dependant, spec in self._database.execute(
            "SELECT id, spec FROM jobs "
            f"WHERE instr(spec, CAST('dependencies' AS BLOB)) AND ({names_one})",
            patterns,
        ):
            for each in _decode_conditions(spec).dependencies:
                if each.target.job in found:
                    found[each.target.job].add(dependant)
        return found

    def edges_to(self, job: int, shown: set[int]) -> list[DependencyEdge]:
        """Several dependencies of one kind on tasks of the same array make one edge."""
        targets: dict[tuple[int, str], set[Target]] = defaultdict(set)
        for each in self._dependencies(job):
            if each.target.job in shown:
                targets[each.target.job, each.kind.value].add(each.target)
        for other in shown.intersection(self._same_name.awaited_by(job)):
            targets[other, _ONE_AT_A_TIME].add(Target(other))
        return [
            DependencyEdge(awaited=other, dependant=job, kind=kind, tasks=_tasks(named))
            for (other, kind), named in targets.items()
        ]

    def _choose(self, jobs: set[int]) -> list[int]:
        """Returns as many as a level can show. Jobs that have been pruned come last."""
        query = f"SELECT id, counts FROM jobs WHERE id {row_decoding.IN_JSON_LIST}"
        rank_of = cache(lambda counts: _SHOWN_FIRST.index(_state(counts)))
        rows = self._database.execute(query, (json.dumps(list(jobs)),))
        ranks = {job: rank_of(counts) for job, counts in rows}
        ordered = sorted(jobs, key=lambda job: (ranks.get(job, len(_SHOWN_FIRST)), job))
        return ordered[:MOST_ON_A_LEVEL]

    def _read_dependencies(self, job: int) -> tuple[Dependency, ...]:
        row = self._database.execute("SELECT spec FROM jobs WHERE id = ?", (job,)).fetchone()
        return _decode_conditions(row[0]).dependencies if row else ()


def _tasks(targets: Iterable[Target]) -> str | None:
    first, *others = sorted(targets, key=lambda target: target.tasks or (-1, -1))
    if first.tasks is None:
        return None
    return f"{first} and {len(others):,} more" if others else str(first)
