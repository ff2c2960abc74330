"""The fair-share tree. It maps accounts to leaves, and computes each node's entitlement."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rota.model.priority import ShareRow
from rota.model.settings.ordering import DEFAULT_LEAF, ShareNode, ShareSettings
from rota.model.units import Cpus
from rota.model.users import Account


class Node:
    __slots__ = (
        "children", "default", "is_user", "lineage", "name", "running", "shares", "slots", "usage",
    )  # fmt: skip

    def __init__(self, name: str, settings: ShareNode, above: "tuple[Node, ...] | None") -> None:
        self.name = name
        self.shares = settings.shares
        self.is_user = settings.user
        self.lineage: tuple[Node, ...] = () if above is None else (*above, self)  # from the top
        self.usage = 0.0
        self.running = 0
        self.slots: Cpus = 0
        self.default = settings.children.get(DEFAULT_LEAF)
        self.children = {
            (name, child.user): Node(name, child, self.lineage)
            for name, child in settings.children.items()
            if name != DEFAULT_LEAF
        }

    @property
    def path(self) -> str:
        return "/" + "/".join(node.name for node in self.lineage)

    def walk(self) -> Iterator["Node"]:
        """Yields the nodes below this one, each before its children."""
        for child in self.children.values():
            yield child
            yield from child.walk()

    def leaf_for(self, user: str) -> "Node":
        """A user who is not named in the tree gets the shares of `default`, or else 1."""
        if (user, True) not in self.children:
            shares = 1.0 if self.default is None else self.default.shares
            self.children[user, True] = Node(user, ShareNode(shares, user=True), self.lineage)
        return self.children[user, True]


class Entitlement(NamedTuple):
    long_term: float
    short_term: float


class ShareTree:
    def __init__(self, settings: ShareSettings) -> None:
        self._compensation = settings.compensation_factor
        self._root = Node("", ShareNode(children=settings.tree), None)
        named = sorted(self._root.walk(), key=lambda node: -len(node.lineage))
        self.projects = {node.name: node for node in named if not node.is_user}
        # If several nodes have the same name, the highest one counts.
        self._users = {node.name: node for node in named if node.is_user}
        self.depth = 1 + max((len(node.lineage) for node in named), default=0)
        self._leaves: dict[Account, Node] = {}

    def leaf(self, account: Account) -> Node:
        """Usage goes to the user's own leaf if the project is missing or is not in the tree."""
        if account not in self._leaves:
            user, project = account
            if (node := self.projects.get(project)) is None:
                node = self._users.get(user) or self._root.leaf_for(user)
            elif node.children or node.default is not None:
                node = node.leaf_for(user)
            self._leaves[account] = node
        return self._leaves[account]

    def set_usage(self, usage: Mapping[Account, float]) -> None:
        for node in self._root.walk():
            node.usage = 0.0
        for account, amount in usage.items():
            for node in self.leaf(account).lineage:
                node.usage += amount

    def accounts_under(self, path: str) -> list[Account] | None:
        """Returns None if the tree has no node with this path."""
        nodes = [node for node in self._root.walk() if node.path == path]
        if not nodes and path != "/":
            return None
        under = self._leaves.items()
        return [key for key, leaf in under if path == "/" or any(n in leaf.lineage for n in nodes)]

    def entitlements(self, active: Iterable[Node]) -> dict[Node, Entitlement]:
        """Divides the cluster among the leaves that have work, so unused share goes to siblings."""
        children_of: dict[Node, dict[Node, None]] = {}
        for leaf in active:
            for parent, node in zip((self._root, *leaf.lineage), leaf.lineage, strict=False):
                children_of.setdefault(parent, {})[node] = None

        entitled = {self._root: Entitlement(1.0, 1.0)}
        for parent, siblings in children_of.items():  # A parent always comes before its children.
            parts = self._divide(entitled[parent], list(siblings))
            entitled.update(zip(siblings, parts, strict=True))
        return entitled

    def _divide(self, whole: Entitlement, siblings: list[Node]) -> list[Entitlement]:
        shares = _proportions([node.shares for node in siblings])
        long_terms = [whole.long_term * share for share in shares]
        claims = [
            share**2 / max(node.usage, long_term) if long_term else 0.0
            for node, share, long_term in zip(siblings, shares, long_terms, strict=True)
        ]
        claims = _proportions(claims)
        if self._compensation and whole.short_term:  # The cap is applied only once, so it is soft.
            caps = (self._compensation * long_term / whole.short_term for long_term in long_terms)
            claims = _proportions(list(map(min, claims, caps)))
        return [
            Entitlement(long_term, whole.short_term * claim)
            for long_term, claim in zip(long_terms, claims, strict=True)
        ]

    def rows(self, active: Iterable[Node]) -> list[ShareRow]:
        nodes, entitled = list(self._root.walk()), self.entitlements(active)
        everybody = self.entitlements(node for node in nodes if not node.children)
        total = sum(node.usage for node in self._root.children.values())
        return [
            ShareRow(
                node.path,
                node.shares,
                everybody[node].long_term,
                node.usage,
                node.usage / total if total else 0.0,
                *entitled.get(node, Entitlement(0.0, 0.0)),
                node.slots,
            )
            for node in nodes
        ]


def _proportions(amounts: list[float]) -> list[float]:
    """Scales the amounts to a sum of 1. If all are 0, they get equal parts."""
    total = sum(amounts)
    return [amount / total if total else 1 / len(amounts) for amount in amounts]
