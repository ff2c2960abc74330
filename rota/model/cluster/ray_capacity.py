"""Describes what rota has leased from a Ray cluster, and what more it could use."""

from collections.abc import Iterable

from msgspec import Struct, field

from rota.model.units import Bytes


class Lease(Struct, frozen=True):
    """The part of a host that Ray has set aside for rota."""

    cpus: int = 0
    gpus: frozenset[str] = frozenset()


class Capacity(Struct, frozen=True):
    cpus: int = 0
    gpus: int = 0

    def __add__(self, other: "Capacity") -> "Capacity":
        return Capacity(self.cpus + other.cpus, self.gpus + other.gpus)

    def __sub__(self, other: "Capacity") -> "Capacity":
        """Stops at zero."""
        return Capacity(max(self.cpus - other.cpus, 0), max(self.gpus - other.gpus, 0))

    def at_most(self, other: "Capacity") -> "Capacity":
        return Capacity(min(self.cpus, other.cpus), min(self.gpus, other.gpus))

    def at_least(self, other: "Capacity") -> "Capacity":
        return Capacity(max(self.cpus, other.cpus), max(self.gpus, other.gpus))

    @staticmethod
    def sum(amounts: Iterable["Capacity"]) -> "Capacity":
        return sum(amounts, Capacity())


class GuaranteeView(Struct, frozen=True):
    """What rota is guaranteed and what it holds, out of the total of the hosts that are up."""

    guaranteed: Capacity
    leased: Capacity
    total: Capacity


class HostSupply(Struct, frozen=True):
    """How large rota's lease of a host could become. None stands for the whole host."""

    available: Capacity = Capacity()  # what rota holds, plus what Ray could give at once
    likely: Capacity | None = None  # less than the host if Ray has lately freed nothing there
    possible: Capacity | None = None  # less than the host while rota lets Ray's work go first
    is_awaited: bool = False  # whether rota already waits here for a part of its entitlement


class HostDemand(Struct, frozen=True):
    """What a host's running tasks hold, plus what waiting tasks could use there."""

    cpus: int = 0
    gpus: int = 0
    devices: frozenset[str] = frozenset()  # the GPUs in use

    def __bool__(self) -> bool:
        return bool(self.cpus or self.gpus)


class Demand(Struct, frozen=True):
    by_host: dict[str, HostDemand]
    launchable_hosts: list[str]  # hosts that would have to be launched for waiting tasks to start
    entitled: dict[str, Capacity]  # the part of `by_host` for which rota competes with Ray's tasks
    in_use: dict[str, Capacity]  # the part of that which running tasks hold


class NodeType(Struct, frozen=True):
    """A type of node that Ray's autoscaler can add."""

    name: str
    cpus: int
    gpus: int = 0
    memory: Bytes | None = None
    gpu_type: str = ""
    min_workers: int = 0
    max_workers: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    custom: dict[str, float] = field(default_factory=dict)
    bundle: dict[str, int] = field(default_factory=dict)  # the resources to request for one node


class Autoscaling(Struct, frozen=True):
    types: tuple[NodeType, ...] = ()
    max_workers: int = 0  # of all types together
