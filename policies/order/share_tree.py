"""The share tree: where each account belongs, and what each node is entitled to."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from rota.model.priority import ShareRow
from rota.model.settings.ordering import DEFAULT_LEAF, ShareNode, ShareSettings
from rota.model.users import Account


class Node:
    __slots__ = (
        "children",
        "default",
        "is_user",
        "line",
        "name",
        "running",
        "shares",
        "slots",
        "usage",
    )

    def __init__(self, name: str, settings: ShareNode, above: "tuple[Node, ...] | None") -> None:
        self.name = name
        self.shares = settings.shares
        self.is_user = settings.user
        self.line: tuple[Node, ...] = () if above is None else (*above, self)  # from the top down
        self.usage = 0.0
        self.running = self.slots = 0
        self.default = settings.children.get(DEFAULT_LEAF)
        self.children = {
            (name, child.user): Node(name, child, self.line)
            for name, child in settings.children.items()
            if name != DEFAULT_LEAF
        }

    @property
    def path(self) -> str:
        return "/" + "/".join(node.name for node in self.line)

    def walk(self) -> Iterator["Node"]:
        """The nodes below this one, each before its children."""
        for child in self.children.values():
            yield child
            yield from child.walk()

    def leaf_for(self, user: str) -> "Node":
        """A user who is not named gets the shares of `default`, or else 1."""
        if (user, True) not in self.children:
            shares = 1.0 if self.default is None else self.default.shares
            self.children[user, True] = Node(user, ShareNode(shares, user=True), self.line)
        return self.children[user, True]


class Entitlement(NamedTuple):
    long_term: float
    short_term: float


class ShareTree:
    def __init__(self, settings: ShareSettings) -> None:
        self._compensation = settings.compensation_factor
        self._root = Node("", ShareNode(children=settings.tree), None)
        named = sorted(self._root.walk(), key=lambda node: -len(node.line))
        self.projects = {node.name: node for node in named if not node.is_user}
        # Of several nodes with one name, the highest counts.
        self._users = {node.name: node for node in named if node.is_user}
        self.depth = 1 + max((len(node.line) for node in named), default=0)
        self._leaves: dict[Account, Node] = {}

    def leaf(self, account: Account) -> Node:
        """With a project that the tree does not have, or with none, the usage is the user's."""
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
            for node in self.leaf(account).line:
                node.usage += amount

    def accounts_under(self, path: str) -> list[Account] | None:
        """None if there is no such node."""
        nodes = [node for node in self._root.walk() if node.path == path]
        if not nodes and path != "/":
            return None
        under = self._leaves.items()
        return [key for key, leaf in under if path == "/" or any(n in leaf.line for n in nodes)]

    def entitlements(self, active: Iterable[Node]) -> dict[Node, Entitlement]:
        """Divide the cluster among the leaves that have work, so unused share goes to siblings."""
        families: dict[Node, dict[Node, None]] = {}
        for leaf in active:
            for parent, node in zip((self._root, *leaf.line), leaf.line, strict=False):
                families.setdefault(parent, {})[node] = None

        entitled = {self._root: Entitlement(1.0, 1.0)}
        for parent, siblings in families.items():  # a parent always came in before its children
            entitled.update(
                zip(siblings, self._divide(entitled[parent], list(siblings)), strict=True)
            )
        return entitled

    def _divide(self, whole: Entitlement, siblings: list[Node]) -> list[Entitlement]:
        shares = _proportions([node.shares for node in siblings])
        long_terms = [whole.long_term * share for share in shares]
        claims = _proportions(
            [
                share**2 / max(node.usage, long_term) if long_term else 0.0
                for node, share, long_term in zip(siblings, shares, long_terms, strict=True)
            ]
        )
        if self._compensation and whole.short_term:  # once only, so the cap is soft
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
    """If all are 0, they are equal."""
    total = sum(amounts)
    return [amount / total if total else 1 / len(amounts) for amount in amounts]
