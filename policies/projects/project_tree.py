"""The nodes of the share tree that have a guarantee, a limit or a budget.

A *measure* is something that can be guaranteed: `cpus`, `gpus`, `memory`, a consumable, or the GPUs
of one type, such as `gpus/A100`. All amounts are in thousandths.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from rota.model.cluster.resources import Resource, ResourceCatalog
from rota.model.errors import Refused, did_you_mean
from rota.model.settings.ordering import ShareNode, ShareSettings
from rota.model.units import MILLI, to_milli
from rota.model.users import Account
from rota.policies.backfill.timeline import Pool, PoolLabel
from rota.policies.limits.quotas import MEASURES
from rota.policies.order.share_tree import ShareTree
from rota.policies.placement.gpu_selection import is_type

GPUS = "gpus"
UNLIMITED = 1 << 100
PROJECT_POOLS = ("guarantee", "project_limit", "budget")  # the codes in the labels of these pools
# The measures that one amount counts for, such as ("cpus",) or ("gpus", "gpus/A100").
Measures = tuple[str, ...]

_OF_TYPE = "gpus/"
_MIXED = "gpus of several types"
_BUILT_IN = {name: MEASURES[name] for name in ("cpus", GPUS, "memory")}


def read_measure(word: str, catalog: ResourceCatalog) -> tuple[str, Resource]:
    """Returns the measure that a key of `guarantee` or `limit` names, with its kind of value."""
    if word in _BUILT_IN:
        return word, _BUILT_IN[word]
    if word.startswith(_OF_TYPE) and word.removeprefix(_OF_TYPE).strip():
        is_type(word.removeprefix(_OF_TYPE), "")  # This refuses a malformed expression.
        return word, _BUILT_IN[GPUS]
    consumables = {name: each for name, each in catalog.site_defined.items() if each.consumable}
    for name, resource in consumables.items():
        if word == name or word in resource.aliases:
            return name, resource
    hint = did_you_mean(word, [*_BUILT_IN, *consumables])
    raise Refused(f'"{word}" is not cpus, gpus, gpus/TYPE, memory or a consumable resource{hint}')


def gpu_type_of(measure: str) -> str | None:
    return measure.removeprefix(_OF_TYPE) if measure.startswith(_OF_TYPE) else None


class ProjectNode:
    """The root stands for all the jobs that are under no other node."""

    def __init__(
        self, tree: "ProjectTree", path: str, settings: ShareNode, parent: "ProjectNode | None"
    ) -> None:
        self.tree, self.path, self.name = tree, path, path.rpartition("/")[2]
        self.lineage: tuple[ProjectNode, ...] = () if parent is None else (*parent.lineage, self)
        self.children: list[ProjectNode] = []
        self.guarantee = tree.read_amounts(settings.guarantee)
        self.limits = {
            measure: Pool(amount, tree.label("project_limit", measure, self.name))
            for measure, amount in tree.read_amounts(settings.limit).items()
        }
        # Tasks take from these pools too. One is closed by making all of it unavailable.
        self.budget, self.budget_pools = settings.budget, dict[str, Pool]()
        if (budget := settings.budget) is not None:
            for measure, hours in ((GPUS, budget.gpu_hours), ("cpus", budget.cpu_hours)):
                if hours is not None:
                    label = tree.label("budget", measure, self.name)
                    self.budget_pools[measure] = Pool(UNLIMITED, label)
        # What its own tasks hold, without those of its children. The flag means preemptible.
        self.held: dict[tuple[Measures, bool], Pool] = {}

    def walk(self) -> Iterator["ProjectNode"]:
        """Yields this node and all below it, each before its children."""
        yield self
        for child in self.children:
            yield from child.walk()

    def guarantees(self, measure: str) -> bool:
        """Says whether this node or one above it has a guarantee of the measure."""
        return any(node.guarantee.get(measure) for node in self.lineage)

    def guaranteed_within(self) -> Counter[str]:
        """Adds up the guarantees of its children, and those of its own GPU types as GPUs."""
        total: Counter[str] = Counter()
        for child in self.children:
            total += child.whole_guarantee()
        for measure, amount in self.guarantee.items():
            total[GPUS] += max(amount - total[measure], 0) if gpu_type_of(measure) else 0
        return total

    def whole_guarantee(self) -> Counter[str]:
        """Returns its own guarantee, or the sum of those within it where that is more."""
        return self.guaranteed_within() | Counter(self.guarantee)

    @property
    def guarantor(self) -> "ProjectNode | None":
        """Returns the lowest node with a guarantee, among this one and those above it."""
        return next((node for node in reversed(self.lineage) if any(node.guarantee.values())), None)


class ProjectTree:
    def __init__(self, settings: ShareSettings, catalog: ResourceCatalog) -> None:
        self._catalog, self._shares = catalog, ShareTree(settings)
        self._spellings: dict[str, str] = {}  # of GPU types, which may differ in letter case
        self.resources = dict(_BUILT_IN)  # the kind of value of each measure
        self.root = ProjectNode(self, "", ShareNode(), None)
        self._add(self.root, "", settings.tree)
        self.nodes = {node.path: node for node in self.root.walk() if node.path}

        nodes = self.nodes.values()
        guaranteed = {name for node in nodes for name, amount in node.guarantee.items() if amount}
        self.guaranteed = guaranteed | {GPUS for name in guaranteed if gpu_type_of(name)}
        self.named = sorted(self.guaranteed.union(*(node.limits for node in nodes)))
        # The longest name comes first, so that `A100-80GB` takes its GPUs before `A100` does.
        self.gpu_measures = sorted(filter(gpu_type_of, self.named), key=len, reverse=True)
        self.capacity: Mapping[str, int] = {}  # what the usable hosts have of each measure
        self.version = 0  # goes up whenever the capacity changes, or what is held or booked

    def _add(self, parent: ProjectNode, path: str, children: Mapping[str, ShareNode]) -> None:
        for name, settings in children.items():
            node = parent
            if settings.guarantee or settings.limit or settings.budget:
                node = ProjectNode(self, f"{path}/{name}", settings, parent)
                parent.children.append(node)
            self._add(node, f"{path}/{name}", settings.children)

    def read_amounts(self, written: Mapping[str, str]) -> dict[str, int]:
        amounts = {}
        for word, text in written.items():
            measure, resource = read_measure(word, self._catalog)
            if gpu_type_of(measure):
                measure = self._spellings.setdefault(measure.lower(), measure)
            self.resources[measure] = resource
            amounts[measure] = to_milli(float(resource.parse(text)))
        return amounts

    def label(self, code: str, measure: str, project: str) -> PoolLabel:
        return PoolLabel(code, measure, project, self.resources[measure], MILLI)

    def set_capacity(self, capacity: Mapping[str, int]) -> None:
        self.capacity = capacity
        self.version += 1

    def node_of(self, account: Account) -> ProjectNode:
        """Returns the lowest node above an account's leaf of the share tree, or else the root."""
        paths = (node.path for node in reversed(self._shares.leaf(account).lineage))
        return next((self.nodes[path] for path in paths if path in self.nodes), self.root)

    def measures_of_gpu(self, name: str) -> Measures:
        """Returns what a GPU with this name counts for. It has at most one of the named types."""
        for measure in self.gpu_measures:
            if is_type(gpu_type_of(measure), name):
                return GPUS, measure
        return (GPUS,)

    def gpu_groups(self, node: ProjectNode, *, may_mix: bool) -> list[Measures]:
        """Lists the kinds of GPU that count differently, in the order in which a task tries them.

        Its project's own types come first, and those of other projects last. A task that is given
        GPUs of several kinds counts for every named type.
        """
        own = [(GPUS, each) for each in self.gpu_measures if node.guarantees(each)]
        others = [(GPUS, each) for each in self.gpu_measures if not node.guarantees(each)]
        return [*own, (GPUS,), *others, *([self.mixed_gpus] if may_mix else [])]

    @property
    def mixed_gpus(self) -> Measures:
        return GPUS, *self.gpu_measures, _MIXED

    def group_of(self, gpu_names: Iterable[str]) -> Measures | None:
        """Returns the entry of `gpu_groups` for a task that has these GPUs."""
        groups = set(map(self.measures_of_gpu, gpu_names)) if self.gpu_measures else set()
        return self.mixed_gpus if len(groups) > 1 else next(iter(groups), None)

    def is_in_group(self, gpu_name: str, group: Measures) -> bool:
        return _MIXED in group or self.measures_of_gpu(gpu_name) == group
