"""A host, as it describes itself."""

from msgspec import Struct, field

from rota.model.cluster.capabilities import Capabilities
from rota.model.cluster.usage import Load
from rota.model.jobs.job import Resources
from rota.model.units import Bytes


class HostInfo(Struct, frozen=True):
    name: str
    cpus: int
    memory: Bytes
    # The type of each GPU, by its id as CUDA_VISIBLE_DEVICES takes it.
    gpus: dict[str, str] = field(default_factory=dict)
    # Changes with a reboot or a new spool, after which the host cannot say what it had started.
    incarnation: str = ""
    arch: str = "lx-amd64"  # as Grid Engine names it
    labels: dict[str, str] = field(default_factory=dict)  # of its Ray node
    custom: dict[str, float] = field(default_factory=dict)  # Ray's custom resources
    is_elastic: bool = False  # the autoscaler may take it away, and then it is forgotten
    address: str = ""  # at which the other hosts reach it
    capabilities: Capabilities = field(default_factory=dict)

    @property
    def resources(self) -> Resources:
        return Resources(self.cpus, self.memory, len(self.gpus))


class HostView(Struct, frozen=True):
    info: HostInfo
    state: str
    used: Resources
    running: int
    load: Load | None
    reason: str | None = None  # for which it is drained
    leased: Resources | None = None  # unless all of it is rota's
