"""Flags jobs that waste or exceed their resources."""

from typing import Self

from msgspec import Struct

from rota.model.cluster.usage import Usage
from rota.model.jobs.request import Resources
from rota.model.units import Bytes, Seconds

SHORTEST_JUDGED: Seconds = 1.0  # A shorter task spends most of its time starting up.


class Thresholds(Struct, frozen=True):
    below: float = 0.5
    above: float = 1.05


class UsageTotals(Struct):
    """Sums over attempts. Ratios of sums weigh each attempt by what it held, and for how long."""

    run_seconds: Seconds = 0.0
    slot_seconds: Seconds = 0.0
    cpu_seconds: Seconds = 0.0
    memory_asked: float = 0.0  # in byte seconds, like the next
    memory_peaked: float = 0.0  # only of attempts that asked for memory
    gpu_watched_seconds: Seconds = 0.0
    gpu_busy_seconds: Seconds = 0.0
    max_rss: Bytes = 0
    attempts: float = 0.0

    @classmethod
    def of(cls, held: Resources, run_seconds: Seconds, usage: Usage, part: float = 1.0) -> Self:
        """Returns the totals of one attempt, or of the fraction of it that lies in some period."""
        run_seconds *= part
        return cls(
            run_seconds,
            run_seconds * held.cpus,
            part * usage.cpu_seconds,
            run_seconds * held.memory,
            run_seconds * usage.max_rss if held.memory else 0.0,
            part * usage.gpu_watched_seconds,
            part * usage.gpu_busy_seconds,
            usage.max_rss,
            part,
        )

    def add(self, other: "UsageTotals") -> None:
        for name in self.__struct_fields__:
            ours, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, max(ours, theirs) if name.startswith("max_") else ours + theirs)

    @property
    def waste(self) -> float:
        """A sort key, in slot seconds. A GPU counts as 8 slots, and 4G of memory as one."""
        idle_gpus = max(self.gpu_watched_seconds - self.gpu_busy_seconds, 0)
        unused_memory = max(self.memory_asked - self.memory_peaked, 0)
        return abs(self.slot_seconds - self.cpu_seconds) + 8 * idle_gpus + unused_memory / (4 << 30)

    @property
    def cpu(self) -> float:
        return self.cpu_seconds / self.slot_seconds

    @property
    def memory(self) -> float | None:
        return self.memory_peaked / self.memory_asked if self.memory_asked else None

    @property
    def gpu(self) -> float | None:
        watched = self.gpu_watched_seconds
        return self.gpu_busy_seconds / watched if watched else None


def flags(totals: UsageTotals, thresholds: Thresholds) -> list[str]:
    memory, gpu = totals.memory, totals.gpu
    if totals.run_seconds < SHORTEST_JUDGED * totals.attempts:
        return ["memory_over"] if memory is not None and memory > thresholds.above else []
    conditions = {
        "cpu_over": totals.cpu > thresholds.above,
        "cpu_idle": totals.cpu < thresholds.below,
        "memory_over": memory is not None and memory > thresholds.above,
        "memory_unused": memory is not None and memory < thresholds.below,
        "gpu_idle": gpu is not None and gpu < thresholds.below,
    }
    return [flag for flag, is_met in conditions.items() if is_met]
