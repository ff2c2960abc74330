"""Defines what a task asks for: its resources, and all else that decides where it can run."""

import math

from msgspec import Struct, field

from rota.model.cluster.resources import RequestedResources
from rota.model.units import (
    Bytes,
    Cpus,
    Seconds,
    format_gpus,
    format_size,
    from_milli,
    plural,
    to_milli,
)


class Resources(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """What one task holds on its host."""

    cpus: Cpus = 1
    memory: Bytes = 0
    gpus: float = 0  # a whole number, or a fraction of one GPU
    gpu_type: str | None = None  # such as `A100`, or `A100,H100` for either
    # With `gpus`, each GPU must be this large. Without, the task gets this much of one GPU, and
    # its grant has the resulting fraction in `gpus`.
    gpu_memory: Bytes = 0

    def __str__(self) -> str:
        parts = [plural(self.cpus, "CPU")]
        if self.memory:
            parts.append(f"{format_size(self.memory)} of memory")
        if self.gpu_count:
            parts.append(self.gpus_in_words)
        return ", ".join(parts)

    @property
    def millicpus(self) -> int:
        """Returns the CPUs in thousandths. Use this to add or compare amounts exactly."""
        return to_milli(self.cpus)

    @property
    def slots(self) -> int:
        """Returns the CPUs rounded up, for what comes only whole, such as threads and ranks."""
        return math.ceil(self.cpus)

    @property
    def has_part_of_cpu(self) -> bool:
        return self.cpus != self.slots

    @property
    def gpu_count(self) -> int:
        """Returns how many GPUs the task uses, wholly or in part."""
        return math.ceil(self.gpus) or (1 if self.gpu_memory else 0)

    @property
    def gpus_in_words(self) -> str:
        return format_gpus(self.gpus, self.gpu_type, self.gpu_memory)


class Ranks(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a task's CPUs are divided among the processes that a step starts by default."""

    count: int
    cpus: int = 1  # for each rank
    # If this is set, they go to as many hosts as they need, and `resources.cpus` is their total.
    is_spread: bool = False


class ResourceRequest(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """Everything that decides where a task can run. Jobs with equal requests form a category."""

    resources: Resources = Resources()
    time_limit: Seconds | None = None
    queue: str = ""  # such as `short,long@node01`; empty until admission fills in the default
    wants: RequestedResources = ()  # the named resources that a host must have
    prefers: RequestedResources = ()  # those that it should have if possible
    hosts: tuple[str, ...] = ()
    excluded_hosts: tuple[str, ...] = ()
    host_count: int = 1
    # In a parallel environment, `resources.cpus` is the minimum of slots on all hosts together.
    parallel_environment: str | None = field(default=None, name="environment")
    most_slots: int | None = None
    slot_memory: Bytes = 0
    reservation: int | None = None
    capabilities: RequestedResources = field(default=(), name="needs")  # what its kinds require
    ranks: Ranks | None = None
    whole_hosts: bool = False  # It gets every CPU of each of its hosts.
    preemptible: bool = False  # It may borrow what is guaranteed to other projects.

    @property
    def is_parallel(self) -> bool:
        """Says whether a task has a list of hosts, because it may get several or runs MPI."""
        has_ranks = self.ranks is not None and self.ranks.count > 1
        return self.parallel_environment is not None or self.host_count > 1 or has_ranks

    @property
    def slots(self) -> int:
        return math.ceil(self.resources.cpus) * self.host_count

    @property
    def cpus(self) -> Cpus:
        """Returns the CPUs on all its hosts. Unlike `slots`, they are not rounded up."""
        return from_milli(self.resources.millicpus * self.host_count)

    def memory_with(self, cpus: Cpus) -> Bytes:
        """Returns the memory that a task holds on a host where it has this many CPUs."""
        return self.resources.memory + round(self.slot_memory * cpus)
