"""Describes a host's GPUs as their driver reports them, whoever made them."""

from typing import Literal

from msgspec import Struct

from rota.model.units import Bytes

Vendor = Literal["nvidia", "amd"]

_LARGEST_CONTEXT: Bytes = 1 << 30


class Gpu(Struct, frozen=True, kw_only=True):
    """A whole card, or one MIG instance. What the driver cannot tell is None."""

    vendor: Vendor
    number: int  # of its card, as the driver counts them now
    uuid: str
    has_own_uuid: bool = True  # If not, rota made it up, and programs can select it only by number.
    type: str
    device_files: tuple[str, ...]  # Instances of one card share some of them.
    numa_node: int | None = None
    percent: float | None = None
    memory_used: Bytes | None = None
    memory: Bytes | None = None
    memory_by_pid: dict[int, Bytes] | None = None  # every process that has a context on it
    percent_by_pid: dict[int, float] = {}  # those that the driver saw computing lately
    fault: str | None = None

    @property
    def is_mig_instance(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def context_allowance(self) -> Bytes:
        """Returns the memory that a process may take just by opening the GPU."""
        return min(_LARGEST_CONTEXT, (self.memory or 0) // 10) or _LARGEST_CONTEXT


class Reading(Struct, frozen=True):
    """The state of all GPUs at one moment."""

    gpus: list[Gpu] = []
    unreadable: dict[int, str] = {}  # the error of each card that does not even give its UUID
    failure: str | None = None  # why a driver that is installed gave no answer at all

    @property
    def has_no_driver(self) -> bool:
        return not (self.gpus or self.unreadable or self.failure)

    @property
    def is_amd(self) -> bool:
        return any(gpu.vendor == "amd" for gpu in self.gpus)

    def named(self, name: str) -> list[Gpu]:
        """Looks up an entry of CUDA_VISIBLE_DEVICES: a card's number, or the start of a UUID."""
        name = name.strip().lower()
        if name.isdecimal():
            return [gpu for gpu in self.gpus if gpu.number == int(name)]
        return [gpu for gpu in self.gpus if name and gpu.uuid.lower().startswith(name)]
