"""Describes a host: what it reports about itself, and what a listing shows."""

from msgspec import Struct, field

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.usage import HostLoad
from rota.model.jobs.request import Resources
from rota.model.units import Bytes


class HostInfo(Struct, frozen=True):
    name: str
    cpus: int
    memory: Bytes
    # The type of each GPU, by the id that Ray has for it.
    gpus: dict[str, str] = field(default_factory=dict)
    # A reboot or a new spool changes this. The host then no longer knows what it had started.
    incarnation: str = ""
    arch: str = "lx-amd64"
    labels: dict[str, str] = field(default_factory=dict)  # the labels of its Ray node
    custom: dict[str, float] = field(default_factory=dict)  # Ray's custom resources
    is_elastic: bool = False  # The autoscaler may remove the host, and rota then forgets it.
    address: str = ""  # where other hosts reach it
    capabilities: Capabilities = field(default_factory=dict)
    gpu_uuids: dict[str, str] = field(default_factory=dict)  # of the GPUs that a driver knows
    gpu_memory: dict[str, Bytes] = field(default_factory=dict)  # of those whose size is known

    @property
    def resources(self) -> Resources:
        return Resources(self.cpus, self.memory, len(self.gpus))


class HostView(Struct, frozen=True):
    info: HostInfo
    state: str
    used: Resources
    running: int
    load: HostLoad | None
    reason: str | None = None  # why it is drained
    leased: Resources | None = None  # None if rota holds the whole host
