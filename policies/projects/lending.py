"""Works out how much each node of the share tree borrows and lends, for people to read.

A node borrows what it holds beyond its guarantee. Borrowers use the part of the cluster that nobody
is guaranteed first. The rest is lent by the nodes with an idle guarantee, in proportion to it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rota.policies.projects.project_tree import ProjectNode, ProjectTree

Amounts = Counter[str]  # in thousandths, by measure


class Lending:
    def __init__(self, tree: ProjectTree, used: Mapping[str, Amounts]) -> None:
        """`used` has an entry for the path of every node of the share tree, the top ones first."""
        self._used = used
        self._children: dict[str, list[str]] = defaultdict(list)
        for path in used:
            self._children[path.rpartition("/")[0]].append(path)
        self.guarantee: dict[str, Amounts] = defaultdict(Counter)
        self.borrowed: dict[str, Amounts] = defaultdict(Counter)
        self.lent: dict[str, Amounts] = defaultdict(Counter)
        self._add_up_guarantees("", tree.nodes)
        for measure in tree.guaranteed:
            self._divide("", measure, tree.capacity.get(measure, 0), is_under_guarantee=False)

    def _add_up_guarantees(self, path: str, nodes: Mapping[str, ProjectNode]) -> None:
        for child in self._children[path]:
            self._add_up_guarantees(child, nodes)
            self.guarantee[path] += self.guarantee[child]
        if path in nodes:
            self.guarantee[path] = nodes[path].whole_guarantee()

    def _divide(self, path: str, measure: str, room: int, *, is_under_guarantee: bool) -> None:
        """Divides the room of a node among its children."""
        children = self._children[path]
        used = {child: self._used[child][measure] for child in children}
        promised = {child: self.guarantee[child][measure] for child in children}
        idle = {child: max(promised[child] - used[child], 0) for child in children}
        beyond = {child: max(used[child] - promised[child], 0) for child in children}
        overbooked = sum(used.values()) + sum(idle.values()) - room
        lent = max(min(overbooked, sum(beyond.values()) + self.lent[path][measure]), 0)
        lent = min(lent, sum(idle.values()))
        for child in children:
            if promised[child] or not is_under_guarantee:  # A member borrows nothing by itself.
                self.borrowed[child][measure] = beyond[child]
            self.lent[child][measure] = lent and round(lent * idle[child] / sum(idle.values()))
            own_room = max(used[child], promised[child] - self.lent[child][measure])
            is_under = is_under_guarantee or bool(promised[child])
            self._divide(child, measure, own_room, is_under_guarantee=is_under)
