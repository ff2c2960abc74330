"""Describes what rota has leased from a Ray cluster, and what more it could use."""

from msgspec import Struct, field

from rota.model.units import Bytes


class Lease(Struct, frozen=True):
    """The part of a host that Ray has set aside for rota."""

    cpus: int = 0
    gpus: frozenset[str] = frozenset()


class Capacity(Struct, frozen=True):
    cpus: int = 0
    gpus: int = 0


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
