"""A host, as it describes itself."""

from msgspec import Struct

from rota.model.jobs import Resources
from rota.model.units import Bytes


class HostInfo(Struct, frozen=True):
    name: str
    cpus: int
    memory: Bytes
    gpus: tuple[str, ...] = ()  # device ids, as CUDA_VISIBLE_DEVICES takes them
    # Changes with a reboot or a new spool, after which the host cannot say what it had started.
    incarnation: str = ""

    @property
    def resources(self) -> Resources:
        return Resources(self.cpus, self.memory, len(self.gpus))


class HostView(Struct, frozen=True):
    info: HostInfo
    state: str
    used: Resources
    running: int
